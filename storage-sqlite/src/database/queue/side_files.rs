//! The two files beside a database on whose locks processes queue.
//!
//! Whoever holds `-turn` may write. Whoever holds `-next` is first in the queue for it, so a writer
//! that comes straight back finds `-next` taken and cannot overtake while the other is still
//! waking.

use std::fs::{File, TryLockError};
use std::io::{self, Seek, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::database::beside;

#[derive(Debug)]
pub(super) struct SideFiles {
    pub(super) next: Lock,
    pub(super) turn: Lock,
    turn_path: PathBuf,
}

impl SideFiles {
    pub(super) fn open(database: &Path) -> io::Result<Self> {
        let turn_path = beside(database, "-turn");
        Ok(Self {
            next: Lock::open(&beside(database, "-next"))?,
            turn: Lock::open(&turn_path)?,
            turn_path,
        })
    }

    /// Shows the waiters that the queue has moved.
    pub(super) fn stamp(&self) {
        let mut file = &self.turn.0;
        // Without the stamp, waiters only ask SQLite sooner whether its lock is free.
        let _ = file.rewind().and_then(|()| file.write_all(&[0]));
    }

    /// By name: on Windows a locked file cannot be read, and a call on a handle waits for any other
    /// call on it, such as the helper's for the lock.
    pub(super) fn read_stamp(&self) -> Option<SystemTime> {
        self.turn_path.metadata().ok()?.modified().ok()
    }
}

#[derive(Debug)]
pub(super) struct Lock(File);

impl Lock {
    fn open(path: &Path) -> io::Result<Self> {
        // A link would aim our stamp at some other file, and a pipe would block.
        if path.symlink_metadata().is_ok_and(|found| !found.is_file()) {
            return Err(io::Error::other(format!("{path:?} is not a plain file")));
        }
        let mut options = File::options();
        options.read(true).write(true).create(true).truncate(false);
        // Another user's file can still be locked.
        options.open(path).or_else(|_| File::open(path)).map(Self)
    }

    pub(super) fn try_take(&self) -> io::Result<bool> {
        match self.0.try_lock() {
            Ok(()) => Ok(true),
            Err(TryLockError::WouldBlock) => Ok(false),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    pub(super) fn take(&self) -> io::Result<()> {
        loop {
            match self.0.lock() {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                outcome => return outcome,
            }
        }
    }

    pub(super) fn release(&self) {
        // If the lock stays, the others see that the queue has stopped, and bypass it.
        let _ = self.0.unlock();
    }
}
