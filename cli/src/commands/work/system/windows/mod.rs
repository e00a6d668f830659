//! Windows, where a program cannot be asked to end, and a stream cannot be examined.

mod children;
mod signals;
pub(crate) mod stdout;

use std::ffi::{OsStr, OsString};
use std::io;
use std::path::PathBuf;

use storage_core::worker::Failure;

pub(crate) use self::children::{Child, Children};
pub(crate) use self::signals::{listen, was_signalled};

/// What names the folder for temporary files.
pub(crate) const TEMP_VARIABLE: &str = "TMP";

/// What to start. Given `npm`, the standard library would look for `npm.exe` and miss `npm.cmd`.
pub(crate) fn program(_given: OsString, found: PathBuf) -> OsString {
    found.into()
}

/// `bytes` as the value of an environment variable, which here must be text.
pub(crate) fn variable(bytes: &[u8]) -> Result<&OsStr, Failure> {
    let text = str::from_utf8(bytes)
        .ok()
        .filter(|text| !text.contains('\0'));
    let problem = "the snapshot is not UTF-8 or has a NUL, so no variable can hold it";
    text.map(OsStr::new)
        .ok_or_else(|| Failure::permanent(problem))
}

/// Never: the environment has no limit here, and [`variable`] has refused any NUL.
pub(crate) fn is_bad_environment(_: &io::Error) -> bool {
    false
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
