//! Starting child processes, and collecting their exit statuses.
//!
//! As PID 1 or as a subreaper, the worker also becomes the parent of whatever its commands leave
//! behind. So one thread waits for every child, and passes on the statuses that belong to commands.
//! Nothing else may wait for a child.

use std::collections::HashMap;
use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, RwLock};
use std::thread;
use std::time::Duration;

use rustix::process::{Pid, Signal, WaitOptions, kill_process, kill_process_group, wait};
use signal_hook::consts::SIGCHLD;
use signal_hook::iterator::Signals;
use storage_core::__private::lock;

#[derive(Default)]
pub(crate) struct Children {
    /// Held for reading until a new child is in `commands`, so that its status cannot be missed.
    starting: RwLock<()>,
    commands: Mutex<HashMap<Pid, Sender<ExitStatus>>>,
}

pub(crate) struct Child {
    pid: Pid,
    exit: Receiver<ExitStatus>,
}

/// A signal fails if nobody is left to get it, which is as good.
impl Child {
    pub(crate) fn id(&self) -> u32 {
        self.pid.as_raw_nonzero().get().unsigned_abs()
    }

    /// Its status, if it exits within `limit`. That is given only once.
    pub(crate) fn wait(&self, limit: Duration) -> Option<ExitStatus> {
        self.exit.recv_timeout(limit).ok()
    }

    pub(crate) fn ask_group_to_end(&self) {
        kill_process_group(self.pid, Signal::TERM).ok();
    }

    /// A group's id is given to no new process while any of its members is left.
    pub(crate) fn kill_group(&self) {
        kill_process_group(self.pid, Signal::KILL).ok();
    }

    pub(crate) fn kill(&self) {
        kill_process(self.pid, Signal::KILL).ok();
    }
}

impl Children {
    pub(crate) fn watch() -> io::Result<Arc<Self>> {
        // This also replaces an inherited "ignore", under which the system discards exit statuses.
        let mut exits = Signals::new([SIGCHLD])?;
        let children = Arc::new(Self::default());
        let watched = Arc::clone(&children);
        thread::Builder::new().spawn(move || {
            // A script that ends with `exec outbox work` hands its own children on.
            watched.collect();
            exits.forever().for_each(|_| watched.collect());
        })?;
        Ok(children)
    }

    /// Its own group keeps a Ctrl-C, which is meant for the worker, from reaching the command.
    pub(crate) fn start(&self, command: &mut Command) -> io::Result<Child> {
        let _starting = self.starting.read();
        let pid = Pid::from_child(&command.process_group(0).spawn()?);
        let (sender, exit) = mpsc::channel();
        lock(&self.commands).insert(pid, sender);
        Ok(Child { pid, exit })
    }

    pub(crate) fn has_running_command(&self) -> bool {
        !lock(&self.commands).is_empty()
    }

    fn collect(&self) {
        let _none_starting = self.starting.write();
        while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG) {
            if let Some(exit) = lock(&self.commands).remove(&pid) {
                exit.send(ExitStatus::from_raw(status.as_raw())).ok();
            }
        }
    }
}
