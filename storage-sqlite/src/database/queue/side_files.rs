//! The two files beside a database on whose locks processes queue.
//!
//! Whoever holds `-turn` may write. Whoever holds `-next` is first in line for it, so a writer that
//! comes straight back finds `-next` taken and cannot overtake while the other is still waking.

use std::fs::{File, TryLockError};
use std::io::{self, Read, Seek, Write};
use std::path::Path;

#[derive(Debug)]
pub(super) struct SideFiles {
    pub(super) next: Lock,
    pub(super) turn: Lock,
}

impl SideFiles {
    pub(super) fn open(database: &Path) -> io::Result<Self> {
        Ok(Self {
            next: Lock::open(database, "-next")?,
            turn: Lock::open(database, "-turn")?,
        })
    }

    /// Shows the waiters that the line has moved.
    pub(super) fn stamp(&self) {
        let mut file = &self.turn.0;
        let stamp = fastrand::u32(..) ^ std::process::id();
        // Without the stamp, waiters only ask SQLite sooner whether its lock is free.
        let _ = file
            .rewind()
            .and_then(|()| file.write_all(&stamp.to_le_bytes()));
    }

    pub(super) fn read_stamp(&self) -> Option<[u8; 4]> {
        let (mut file, mut stamp) = (&self.turn.0, [0; 4]);
        file.rewind()
            .and_then(|()| file.read_exact(&mut stamp))
            .ok()?;
        Some(stamp)
    }
}

#[derive(Debug)]
pub(super) struct Lock(File);

impl Lock {
    fn open(database: &Path, suffix: &str) -> io::Result<Self> {
        let mut path = database.as_os_str().to_owned();
        path.push(suffix);
        let path = Path::new(&path);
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
        // If the lock stays, the others see that the line stands still and go round it.
        let _ = self.0.unlock();
    }
}
