//! Noticing, at open, that the `-wal` was removed while another process kept the `-shm` in use.
//!
//! SQLite would make an empty `-wal`, trust the old index, and append after a hole. Recovery throws
//! such a log away, and a checkpoint copies the hole into the database.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use diesel::{QueryResult, SqliteConnection};

use super::checkpoint::checkpoint;
use super::raw;
use super::statements::integer;

/// SQLite before this version takes `NOOP` for a real checkpoint.
const HAS_NOOP: i32 = 3_051_000;
const HEADER_BYTES: u64 = 32;

/// Whether the index lists frames while `log` has no header. `conn` must be in no transaction.
pub(super) fn is_missing(conn: &mut SqliteConnection, log: &Path) -> QueryResult<bool> {
    if raw::library_version() < HAS_NOOP || !is_blank(log) {
        return Ok(false);
    }
    let mut state = || -> QueryResult<_> {
        let (_, frames, _) = checkpoint(conn, "main.wal_checkpoint(NOOP)")?;
        Ok((frames, integer(conn, "PRAGMA data_version")?))
    };
    // Others may start or truncate the log at any time, so it must be blank between equal states.
    let before = state()?;
    Ok(before.0 > 0 && is_blank(log) && state()? == before)
}

/// SQLite holds no lock on the log, so closing it again drops none.
fn is_blank(log: &Path) -> bool {
    let mut header = Vec::new();
    let read = File::open(log).and_then(|file| file.take(HEADER_BYTES).read_to_end(&mut header));
    read.is_ok() && header.iter().all(|&byte| byte == 0)
}
