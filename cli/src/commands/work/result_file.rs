//! How a command leaves a result.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::PathBuf;

use storage_core::limits::RESULT_BYTES;
use storage_core::worker::{Context, Failure, HandlerResult};
use tempfile::TempDir;

/// A path that one run of the command may write to. It is in a folder of its own, so that no other
/// user can put a file there first, and so that an empty result differs from none.
pub(super) struct ResultFile(TempDir);

impl ResultFile {
    pub(super) fn new() -> io::Result<Self> {
        let mut folder = tempfile::Builder::new();
        #[cfg(unix)]
        folder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
        folder.prefix("outbox-").tempdir().map(Self)
    }

    pub(super) fn path(&self) -> PathBuf {
        self.0.path().join("result")
    }

    /// Makes what the command has written the result of `attempt`.
    pub(super) fn collect(&self, attempt: &Context) -> HandlerResult {
        let unreadable = |error| Failure::from(format!("cannot read OUTBOX_RESULT_FILE: {error}"));
        let metadata = match fs::metadata(self.path()) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            other => other.map_err(unreadable)?,
        };
        // To read a pipe or a device could take for ever.
        if !metadata.is_file() {
            return Err(Failure::permanent(
                "OUTBOX_RESULT_FILE is not a regular file",
            ));
        }
        if metadata.len() > RESULT_BYTES as u64 {
            return Err(Failure::permanent(format!(
                "the result has {} bytes; the limit is {RESULT_BYTES}, \
                 so store it elsewhere and leave a reference to it",
                metadata.len()
            )));
        }
        // A process that the command has left behind may still be adding to it.
        let mut result = Vec::new();
        File::open(self.path())
            .and_then(|file| file.take(RESULT_BYTES as u64 + 1).read_to_end(&mut result))
            .map_err(unreadable)?;
        attempt.set_result(result);
        Ok(())
    }
}
