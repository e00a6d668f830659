//! The files that have connections of ours, so that a forked child keeps away from them.
//!
//! SQLite remembers its file locks per process, and a fork copies that memory but not the locks.
//! Even on a new connection the child then takes none, so its parent can delete the WAL under it,
//! and with it the child's commits.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::sync::Mutex;

use storage_core::{Error, ErrorKind, Result};

use crate::database::lock;

/// By SQLite's name for each file: the process that opened it, and how many times.
static OPEN: Mutex<BTreeMap<CString, (u32, usize)>> = Mutex::new(BTreeMap::new());

/// Counts one connection. It must outlive it.
pub(super) struct OpenFile(CString);

impl OpenFile {
    /// Fails if the file was open when this process was forked.
    pub(super) fn register(name: CString) -> Result<Self> {
        let (mut open, here) = (lock(&OPEN), std::process::id());
        let (process, connections) = open.entry(name.clone()).or_insert((here, 0));
        if *process != here {
            return Err(inherited());
        }
        *connections += 1;
        Ok(Self(name))
    }
}

pub(in crate::database) fn inherited() -> Error {
    let message = "this process was forked while the database had connections open, and cannot \
                   use it safely; close it before the fork and open it again after, or set \
                   `max_idle(0)` and fork outside transactions";
    Error::new(ErrorKind::Misuse, message)
}

impl Drop for OpenFile {
    fn drop(&mut self) {
        let mut open = lock(&OPEN);
        match open.get_mut(&self.0) {
            Some((_, connections @ 2..)) => *connections -= 1,
            _ => drop(open.remove(&self.0)),
        }
    }
}
