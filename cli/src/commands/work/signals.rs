//! The signals that end a worker.

use std::ffi::c_int;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use nix::sys::signal::{SigSet, Signal};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGXFSZ};
use signal_hook::iterator::Signals;
use storage_core::worker::Control;

use super::children::Children;
use crate::lock::lock;
use crate::output::stderr;

const ENDING_SIGNALS: [c_int; 4] = [SIGINT, SIGTERM, SIGHUP, SIGQUIT];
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
        // The probe for nohup may need to hear of a child's exit.
        SigSet::from(Signal::SIGCHLD).thread_unblock()?;
        let is_under_nohup = ignores_hangup(children);
        let wanted = |signal: &c_int| *signal != SIGHUP || !is_under_nohup;
        let mut signals = Signals::new(ENDING_SIGNALS.into_iter().filter(wanted))?;
        // A write past `ulimit -f` then fails, instead of killing the worker.
        signal_hook::flag::register(SIGXFSZ, Arc::new(AtomicBool::new(false)))?;
        // Whatever started the worker may have left signals blocked.
        SigSet::empty().thread_set_mask()?;

        let shutdown = Arc::clone(self);
        thread::Builder::new().spawn(move || {
            for signal in signals.forever() {
                shutdown.obey(signal, &worker);
            }
        })?;
        Ok(())
    }

    fn obey(&self, signal: c_int, worker: &Control) {
        let mut stage = lock(&self.stage);
        match *stage {
            // It never counts as one of the two signals. A closing terminal sends it twice, and
            // systemd can send it together with SIGTERM.
            Stage::Working if signal == SIGHUP => {
                worker.drain();
                *stage = Stage::HungUp;
                tracing::info!("draining after a hangup");
            }
            _ if signal == SIGHUP => {}
            Stage::Working | Stage::HungUp => {
                worker.drain();
                *stage = Stage::Draining;
                tracing::info!("draining; a second signal kills the running commands");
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
        // A shell, and many other programs, exit with 128 plus the signal that ended them.
        let signal = status.signal().or(status.code().map(|code| code - 128));
        if !signal.is_some_and(|signal| ENDING_SIGNALS.contains(&signal)) {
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

/// Whether SIGHUP was inherited as ignored. The system call that tells has no safe binding.
fn ignores_hangup(children: &Children) -> bool {
    if let Some(ignored) = ignored_signals() {
        return ignored & (1 << (SIGHUP - 1)) != 0;
    }
    // Without Linux's /proc: a child inherits "ignore" too, and then survives the signal.
    let probe = children.start(Command::new("/bin/sh").args(["-c", "kill -HUP $$"]));
    let status = probe.map(|probe| probe.exit.recv_timeout(Duration::from_secs(5)));
    matches!(status, Ok(Ok(status)) if status.success())
}

/// A bit for each ignored signal, from 1.
fn ignored_signals() -> Option<u128> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let mask = status.lines().find_map(|it| it.strip_prefix("SigIgn:"))?;
    u128::from_str_radix(mask.trim(), 16).ok()
}
