//! Linux, macOS and the other kinds of Unix.

mod children;
mod signals;
pub(crate) mod stdout;

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use rustix::io::Errno;
use storage_core::worker::Failure;

pub(crate) use self::children::{Child, Children};
pub(crate) use self::signals::{listen, was_signalled};

/// What names the folder for temporary files.
pub(crate) const TEMP_VARIABLE: &str = "TMPDIR";

/// What to start. The name stays as it was given, because the command sees it as its own.
pub(crate) fn program(given: OsString, _found: PathBuf) -> OsString {
    given
}

/// `bytes` as the value of an environment variable.
pub(crate) fn variable(bytes: &[u8]) -> Result<&OsStr, Failure> {
    Ok(OsStr::from_bytes(bytes))
}

/// Whether a command did not start because its variables are too large, or have a NUL.
pub(crate) fn is_bad_environment(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::TOOBIG) | None)
}

/// Whether a command did not start for want of something that may soon be there.
pub(crate) fn is_shortage(error: &io::Error) -> bool {
    matches!(
        Errno::from_io_error(error),
        Some(Errno::AGAIN | Errno::NOMEM | Errno::MFILE | Errno::NFILE | Errno::TXTBSY)
    )
}
