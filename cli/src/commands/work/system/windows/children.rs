//! Starting child processes, and ending them.

use std::cell::RefCell;
use std::io;
use std::os::windows::process::CommandExt;
use std::process::{self, Command, ExitStatus, Stdio};
use std::sync::Arc;
use std::time::Duration;

use wait_timeout::ChildExt;

const CREATE_NEW_PROCESS_GROUP: u32 = 0x200;
const TASKKILL_WAIT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Children {
    /// Each child holds a clone.
    running: Arc<()>,
}

pub(crate) struct Child {
    process: RefCell<process::Child>,
    _running: Arc<()>,
}

impl Children {
    pub(crate) fn watch() -> io::Result<Arc<Self>> {
        Ok(Arc::default())
    }

    /// Its own group keeps a Ctrl-C, which is meant for the worker, from reaching the command.
    pub(crate) fn start(&self, command: &mut Command) -> io::Result<Child> {
        Ok(Child {
            process: RefCell::new(command.creation_flags(CREATE_NEW_PROCESS_GROUP).spawn()?),
            _running: Arc::clone(&self.running),
        })
    }

    pub(crate) fn has_running_command(&self) -> bool {
        Arc::strong_count(&self.running) > 1
    }
}

/// Killing fails if nobody is left to kill, which is as good.
impl Child {
    pub(crate) fn id(&self) -> u32 {
        self.process.borrow().id()
    }

    /// Its status, if it exits within `limit`.
    pub(crate) fn wait(&self, limit: Duration) -> Option<ExitStatus> {
        self.process.borrow_mut().wait_timeout(limit).ok().flatten()
    }

    /// There is no asking here, so it is killed at once.
    pub(crate) fn ask_group_to_end(&self) {
        self.kill_group();
    }

    /// Its id is given to no new process while this holds its handle.
    pub(crate) fn kill_group(&self) {
        let mut taskkill = Command::new("taskkill");
        taskkill.args(["/F", "/T", "/PID", &self.id().to_string()]);
        if let Ok(mut started) = taskkill.stdout(Stdio::null()).stderr(Stdio::null()).spawn() {
            started.wait_timeout(TASKKILL_WAIT).ok();
        }
    }

    pub(crate) fn kill(&self) {
        self.process.borrow_mut().kill().ok();
    }
}
