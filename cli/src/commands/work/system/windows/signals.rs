//! Ctrl-C and Ctrl-Break.

use std::process::ExitStatus;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{io, thread};

use signal_hook::consts::{SIGBREAK, SIGINT};

use super::Children;
use crate::commands::work::system::Signal;

/// Here a signal can only set a flag, which is read this often.
const POLL: Duration = Duration::from_millis(50);
const STATUS_CONTROL_C_EXIT: i32 = 0xC000_013A_u32.cast_signed();

pub(crate) fn listen(_: &Children, obey: impl Fn(Signal) + Send + 'static) -> io::Result<()> {
    let is_signalled = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGBREAK] {
        signal_hook::flag::register(signal, Arc::clone(&is_signalled))?;
    }
    thread::Builder::new().spawn(move || {
        loop {
            thread::sleep(POLL);
            if is_signalled.swap(false, Ordering::Relaxed) {
                obey(Signal::End);
            }
        }
    })?;
    Ok(())
}

/// Whether a command was ended by Ctrl-Break, which reaches every program of a console.
pub(crate) fn was_signalled(status: ExitStatus) -> bool {
    status.code() == Some(STATUS_CONTROL_C_EXIT)
}
