//! Whether the disk has room for a write that can be done without.
//!
//! A commit needs room only in the log. If its pages then do not fit in the file, the log can never
//! start over, and soon nothing commits, not even a delete. So the refusal must come before that.

use std::path::Path;

use diesel::SqliteConnection;
use storage_core::{Error, ErrorKind, Result};

use super::classify;
use super::connection::statements;

/// With this much free, the sizes of the files are not looked at.
const AMPLE: u64 = 1 << 30;
/// For the writes that cannot be done without, in the file and in the log.
const SPARE: u64 = 1 << 20;

/// Fails as `Full` unless `bytes` more fit in `file`, with its log at its usual size.
pub(crate) fn require_room(conn: &mut SqliteConnection, file: &Path, bytes: u64) -> Result<()> {
    // Some file systems give no size.
    let disk = fs4::statvfs(file).ok().filter(|it| it.total_space() > 0);
    let Some(free) = disk
        .map(|it| it.available_space())
        .filter(|&it| it < AMPLE + 2 * bytes)
    else {
        return Ok(());
    };
    let mut pragma = |name: &str| {
        let value = statements::integer(conn, &format!("PRAGMA {name}"));
        let value = value.map_err(|error| classify(conn, error))?;
        Result::<_>::Ok(u64::try_from(value).unwrap_or(0))
    };
    let size = |path: &Path| path.metadata().map_or(0, |it| it.len());
    let mut log = file.as_os_str().to_owned();
    log.push("-wal");

    let page = pragma("page_size")?;
    let unwritten = (pragma("page_count")? * page).saturating_sub(size(file));
    let growth = bytes.saturating_sub(pragma("freelist_count")? * page);
    let log_size = pragma("wal_autocheckpoint")? * page + bytes + SPARE;
    let needed = unwritten + growth + SPARE + log_size.saturating_sub(size(log.as_ref()));
    if free < needed {
        let cause = format!("its disk has {free} bytes free, and more history would need {needed}");
        return Err(Error::classified(ErrorKind::Full, cause));
    }
    Ok(())
}
