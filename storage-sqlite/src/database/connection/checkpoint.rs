//! Keeps the WAL bounded.
//!
//! SQLite's automatic checkpoint never waits, so readers that overlap keep the log from ever
//! starting over. Ours takes its place, at the same `wal_autocheckpoint` size, and may hold the
//! writers back for a moment to let such readers finish.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

use diesel::prelude::*;
use diesel::sql_types::BigInt;

use super::{raw, statements};

/// How long readers get, for each time that the log has passed its size.
const WAIT_PER_MULTIPLE: Duration = Duration::from_millis(250);
const LONGEST_WAIT: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_millis(1);

pub(super) struct Checkpointer {
    /// The size, in pages, at which the log should start over.
    limit: u32,
    /// The log's size after this connection's latest commit.
    frames: Arc<AtomicU32>,
}

impl Checkpointer {
    /// Does nothing if the user switched automatic checkpoints off or has a WAL hook of their own.
    pub(super) fn install(conn: &mut SqliteConnection) -> QueryResult<Option<Self>> {
        let limit = statements::integer(conn, "PRAGMA wal_autocheckpoint")?;
        let Ok(limit @ 1..) = u32::try_from(limit) else {
            return Ok(None);
        };
        let frames = Arc::new(AtomicU32::new(0));
        let latest = Arc::clone(&frames);
        // For all schemas: attached ones lose their automatic checkpoint to this hook too.
        conn.on_wal(move |_, _, frames| {
            latest.fetch_max(frames, Relaxed);
        });
        Ok(Some(Self { limit, frames }))
    }

    pub(super) fn due(&self, conn: &mut SqliteConnection) -> Option<Due> {
        let frames = self.frames.swap(0, Relaxed);
        let before = frames.saturating_sub(raw::take_pages_written(conn));
        let multiples = frames / self.limit;
        // Only the commit that doubles the log waits, so that all processes together wait seldom.
        let has_doubled = multiples.checked_ilog2() > (before / self.limit).checked_ilog2();
        let reader_wait = (WAIT_PER_MULTIPLE * multiples).min(LONGEST_WAIT);
        (multiples > 0).then_some(Due {
            reader_wait: has_doubled.then_some(reader_wait),
        })
    }
}

pub(super) struct Due {
    /// How long to wait for readers, if at all.
    reader_wait: Option<Duration>,
}

impl Due {
    /// `conn` must have no busy timeout: SQLite's own wait can stick to a reader slot that new
    /// readers keep taking.
    pub(super) fn run(self, conn: &mut SqliteConnection, time_left: Duration) -> QueryResult<()> {
        let (_, frames, copied) = checkpoint(conn, "wal_checkpoint(PASSIVE)")?;
        // A reader that is older than half of the log is unlikely to end in the next moment.
        if let Some(reader_wait) = self.reader_wait
            && copied > frames / 2
        {
            let (start, reader_wait) = (Instant::now(), reader_wait.min(time_left));
            while checkpoint(conn, "wal_checkpoint(RESTART)")?.0 != 0
                && start.elapsed() < reader_wait
            {
                std::thread::sleep(POLL);
            }
        }
        Ok(())
    }
}

/// Gives whether it was blocked, the frames in the log, and those now in the database file.
pub(super) fn checkpoint(conn: &mut SqliteConnection, call: &str) -> QueryResult<(i64, i64, i64)> {
    let pragma = format!("PRAGMA {call}");
    diesel::dsl::sql::<(BigInt, BigInt, BigInt)>(&pragma).get_result(conn)
}
