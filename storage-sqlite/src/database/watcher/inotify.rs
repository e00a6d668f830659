//! Sleeping until the file is written, on Linux. It never opens the file, so SQLite's locks on it
//! are safe.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

use super::{Sleeper, WokenBy};
use crate::database::lock;

pub(super) struct Inotify {
    file: PathBuf,
    events: OwnedFd,
    watch: Mutex<Option<i32>>,
    stop: OwnedFd,
}

impl Inotify {
    pub(super) fn new(file: &Path) -> rustix::io::Result<Self> {
        Ok(Self {
            file: file.to_owned(),
            events: inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?,
            watch: Mutex::new(None),
            stop: eventfd(0, EventfdFlags::CLOEXEC)?,
        })
    }

    /// What the events say does not matter, only that there were some.
    fn drain(&self) {
        let _ = rustix::io::read(&self.events, &mut [0; 1024]);
    }
}

impl Sleeper for Inotify {
    fn listen(&self, on: bool) -> bool {
        let mut watch = lock(&self.watch);
        if on {
            *watch = inotify::add_watch(&self.events, &self.file, WatchFlags::MODIFY).ok();
        } else if let Some(watch) = watch.take() {
            // It fails only if the file is gone, and the watch with it.
            let _ = inotify::remove_watch(&self.events, watch);
            self.drain();
        }
        watch.is_some()
    }

    fn sleep(&self, time: Duration) -> WokenBy {
        let mut sources = [&self.stop, &self.events].map(|fd| PollFd::new(fd, PollFlags::IN));
        // A signal only makes this an early wake-up.
        let _ = poll(&mut sources, Timespec::try_from(time).ok().as_ref());
        match sources.map(|source| !source.revents().is_empty()) {
            [true, _] => WokenBy::Stop,
            [_, true] => {
                self.drain();
                WokenBy::Write
            }
            _ => WokenBy::Time,
        }
    }

    fn stop(&self) {
        // Adding 1 to a fresh counter cannot fail.
        let _ = rustix::io::write(&self.stop, &1_u64.to_ne_bytes());
    }
}
