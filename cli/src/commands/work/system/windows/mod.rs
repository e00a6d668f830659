//! Windows, where a program cannot be asked to end, and a stream cannot be examined.

mod children;
mod signals;
pub(crate) mod stdout;

use std::ffi::OsStr;
use std::io;

use storage_core::worker::Failure;

pub(crate) use self::children::{Child, Children};
pub(crate) use self::signals::{listen, was_signalled};

/// `bytes` as the value of an environment variable, which here must be text.
pub(crate) fn variable(bytes: &[u8]) -> Result<&OsStr, Failure> {
    let refuse = |_| Failure::permanent("the snapshot is not UTF-8, so no variable can hold it");
    str::from_utf8(bytes).map(OsStr::new).map_err(refuse)
}

/// Whether a command did not start because a variable has a NUL.
pub(crate) fn is_bad_environment(error: &io::Error) -> bool {
    error.raw_os_error().is_none() && error.kind() == io::ErrorKind::InvalidInput
}

/// Whether a command did not start for want of something that may soon be there.
pub(crate) fn is_shortage(error: &io::Error) -> bool {
    const TOO_MANY_OPEN_FILES: i32 = 4;
    const SHARING_VIOLATION: i32 = 32;
    const NO_SYSTEM_RESOURCES: i32 = 1450;
    const COMMITMENT_LIMIT: i32 = 1455;
    error.kind() == io::ErrorKind::OutOfMemory
        || matches!(
            error.raw_os_error(),
            Some(TOO_MANY_OPEN_FILES | SHARING_VIOLATION | NO_SYSTEM_RESOURCES | COMMITMENT_LIMIT)
        )
}
