//! The signals that end a worker.

use std::ffi::c_int;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;
use std::{io, thread};

use nix::sys::signal::{self as masks, SigSet};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGXFSZ};
use signal_hook::iterator::Signals;

use super::Children;
use crate::commands::work::system::Signal;

const ENDING_SIGNALS: [c_int; 4] = [SIGINT, SIGTERM, SIGHUP, SIGQUIT];

/// Call it on the thread that will run the worker: threads and commands inherit its mask.
pub(crate) fn listen(
    children: &Children,
    obey: impl Fn(Signal) + Send + 'static,
) -> io::Result<()> {
    // The probe for nohup may need to hear of a child's exit.
    SigSet::from(masks::SIGCHLD).thread_unblock()?;
    let is_under_nohup = ignores_hangup(children);
    let wanted = |signal: &c_int| *signal != SIGHUP || !is_under_nohup;
    let mut signals = Signals::new(ENDING_SIGNALS.into_iter().filter(wanted))?;
    // A write past `ulimit -f` then fails, instead of killing the worker.
    signal_hook::flag::register(SIGXFSZ, Arc::new(AtomicBool::new(false)))?;
    // Whatever started the worker may have left signals blocked.
    SigSet::empty().thread_set_mask()?;

    thread::Builder::new().spawn(move || {
        for signal in signals.forever() {
            obey(match signal {
                SIGHUP => Signal::Hangup,
                _ => Signal::End,
            });
        }
    })?;
    Ok(())
}

/// Whether a command was ended by a signal of the kind that ends a worker.
pub(crate) fn was_signalled(status: ExitStatus) -> bool {
    // A shell, and many other programs, exit with 128 plus the signal that ended them.
    let signal = status.signal().or(status.code().map(|code| code - 128));
    signal.is_some_and(|signal| ENDING_SIGNALS.contains(&signal))
}

/// Whether SIGHUP was inherited as ignored. The system call that tells has no safe binding.
fn ignores_hangup(children: &Children) -> bool {
    if let Some(ignored) = ignored_signals() {
        return ignored & (1 << (SIGHUP - 1)) != 0;
    }
    // Without Linux's /proc: a child inherits "ignore" too, and then survives the signal.
    let probe = children.start(Command::new("/bin/sh").args(["-c", "kill -HUP $$"]));
    let status = probe.map(|probe| probe.wait(Duration::from_secs(5)));
    matches!(status, Ok(Some(status)) if status.success())
}

/// A bit for each ignored signal, from 1.
fn ignored_signals() -> Option<u128> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let mask = status.lines().find_map(|it| it.strip_prefix("SigIgn:"))?;
    u128::from_str_radix(mask.trim(), 16).ok()
}
