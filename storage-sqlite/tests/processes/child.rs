//! A child process's side of the stage.

use std::fmt::Display;
use std::io::Write;
use std::sync::mpsc::{Receiver, channel};
use std::sync::{Arc, Mutex};

use storage_core::worker::Observer;
use storage_core::{Clock, Error, SystemClock, Timestamp};

use crate::stage::{ChildId, Role};
use crate::support::HOUR;

/// The outbox, in the stage's folder, where every child runs.
pub(crate) const FILE: &str = "outbox.db";
pub(crate) const ROLE: &str = "OUTBOX_TEST_ROLE";
pub(crate) const FAILED: &str = "failed";

#[derive(Clone, Debug)]
pub(crate) struct Child {
    pub(crate) id: ChildId,
    cues: Arc<Mutex<Receiver<()>>>,
}

/// Returns only in the parent.
pub(crate) fn play_if_asked(roles: &[Role]) {
    let Ok(asked) = std::env::var(ROLE) else {
        return;
    };
    let (name, id) = asked.split_once(' ').expect("a role and a number");
    let (_, role) = roles.iter().find(|it| it.0 == name).expect("a known role");
    let (cue, cues) = channel();
    std::thread::spawn(move || {
        std::io::stdin()
            .lines()
            .for_each(|_| cue.send(()).unwrap_or(()));
        // The parent is gone, and nobody else would end this process.
        std::process::exit(1);
    });
    let child = Child {
        id: id.parse().expect("a number"),
        cues: Arc::new(Mutex::new(cues)),
    };
    let panicking = child.clone();
    std::panic::set_hook(Box::new(move |panic| panicking.fail(panic)));
    match role(child.clone()) {
        Ok(()) => std::process::exit(0),
        Err(error) => child.fail(format!("{error:#}")),
    }
}

impl Child {
    pub(crate) fn note(&self, word: &str, detail: impl Display) {
        let line = format!("@{} {word} {detail}", self.id).replace('\n', " ") + "\n";
        // In one write, which a pipe keeps whole.
        std::io::stderr().write_all(line.as_bytes()).ok();
    }

    fn fail(&self, why: impl Display) -> ! {
        self.note(FAILED, why);
        std::process::exit(1)
    }

    pub(crate) fn wait_for_cue(&self) {
        let cues = self.cues.lock().expect("a panic ends the process");
        cues.recv().expect("the sender outlives the process");
    }

    pub(crate) fn wait_for_death(&self) -> ! {
        loop {
            std::thread::park();
        }
    }
}

/// An hour later for each child, so that its forerunners' leases have lapsed without a wait.
impl Clock for Child {
    fn now(&self) -> Timestamp {
        SystemClock.now().saturating_add(HOUR * self.id as u32)
    }
}

/// No store error is acceptable, whatever happens to the other processes.
impl Observer for Child {
    fn store_error(&self, error: &Error) {
        self.fail(error)
    }
}
