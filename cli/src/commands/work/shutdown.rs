//! What signals do to a worker.

use std::io;
use std::process::ExitStatus;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use storage_core::__private::lock;
use storage_core::worker::Control;

use super::system::{self, Children, Signal};
use crate::output::stderr;

/// After the second signal, how long the store has to take the jobs back.
const HAND_BACK: Duration = Duration::from_secs(3);
/// How much later than its commands the worker may hear a signal that was sent to them all.
const SIGNAL_SPREAD: Duration = Duration::from_millis(500);

/// How far signals have taken the worker.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Stage {
    #[default]
    Working,
    HungUp,
    Draining,
    Killing,
}

#[derive(Default)]
pub(super) struct Shutdown {
    stage: Mutex<Stage>,
    changed: Condvar,
}

impl Shutdown {
    /// Call it on the thread that will run the worker: threads and commands inherit its mask.
    pub(super) fn listen(self: &Arc<Self>, worker: Control, children: &Children) -> io::Result<()> {
        let shutdown = Arc::clone(self);
        system::listen(children, move |signal| shutdown.obey(signal, &worker))
    }

    fn obey(&self, signal: Signal, worker: &Control) {
        let mut stage = lock(&self.stage);
        match *stage {
            // It never counts as one of the two signals. A closing terminal sends it twice, and
            // systemd can send it together with SIGTERM.
            Stage::Working if signal == Signal::Hangup => {
                worker.drain();
                *stage = Stage::HungUp;
                tracing::info!("draining after a hangup");
            }
            _ if signal == Signal::Hangup => {}
            Stage::Working | Stage::HungUp => {
                worker.drain();
                *stage = Stage::Draining;
                tracing::info!("draining; a second signal stops what still runs");
            }
            Stage::Draining => {
                worker.drain_within(HAND_BACK);
                *stage = Stage::Killing;
            }
            Stage::Killing => worker.stop(),
        }
        stderr::hurry();
        self.changed.notify_all();
    }

    /// Whether running commands must be killed.
    pub(super) fn is_killing(&self) -> bool {
        *lock(&self.stage) == Stage::Killing
    }

    /// Whether a command that ended with `status` got the same signal as the worker, as every
    /// process of a systemd unit does by default.
    pub(super) fn explains(&self, status: ExitStatus) -> bool {
        if !system::was_signalled(status) {
            return false;
        }
        let stage = lock(&self.stage);
        let is_working = |stage: &mut Stage| *stage == Stage::Working;
        let waited = self
            .changed
            .wait_timeout_while(stage, SIGNAL_SPREAD, is_working);
        !waited.unwrap_or_else(PoisonError::into_inner).1.timed_out()
    }
}

/// Gives signals the same meaning for `worker`, which starts no commands, as for `work`.
#[cfg(feature = "relay")]
pub(crate) fn obey_signals(worker: Control) -> anyhow::Result<()> {
    use anyhow::Context;

    let shutdown = Arc::new(Shutdown::default());
    let listening = Children::watch().and_then(|children| shutdown.listen(worker, &children));
    listening.context("cannot listen for signals")
}
