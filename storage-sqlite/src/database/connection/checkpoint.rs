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
const WAIT_PER_LAP: Duration = Duration::from_millis(250);
const LONGEST_WAIT: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_millis(1);

pub(super) struct Checkpointer {
    /// The size, in pages, at which the log should start over.
    lap: u32,
    /// The log's size after this connection's latest commit.
    frames: Arc<AtomicU32>,
}

impl Checkpointer {
    /// Does nothing if the user switched automatic checkpoints off or has a WAL hook of their own.
    pub(super) fn install(conn: &mut SqliteConnection) -> QueryResult<Option<Self>> {
        let lap = statements::integer(conn, "PRAGMA wal_autocheckpoint")?;
        let Ok(lap @ 1..) = u32::try_from(lap) else {
            return Ok(None);
        };
        let frames = Arc::new(AtomicU32::new(0));
        let latest = Arc::clone(&frames);
        // For all schemas: attached ones lose their automatic checkpoint to this hook too.
        conn.on_wal(move |_, _, frames| {
            latest.fetch_max(frames, Relaxed);
        });
        Ok(Some(Self { lap, frames }))
    }

    pub(super) fn due(&self, conn: &mut SqliteConnection) -> Option<Due> {
        let frames = self.frames.swap(0, Relaxed);
        let before = frames.saturating_sub(raw::take_pages_written(conn));
        let laps = frames / self.lap;
        // Only the commit that doubles the log waits, so that all processes together wait seldom.
        let has_doubled = laps.checked_ilog2() > (before / self.lap).checked_ilog2();
        let patience = (WAIT_PER_LAP * laps).min(LONGEST_WAIT);
        (laps > 0).then_some(Due {
            patience: has_doubled.then_some(patience),
        })
    }
}

pub(super) struct Due {
    patience: Option<Duration>,
}

impl Due {
    /// `conn` must have no busy timeout: SQLite's own wait can stick to a reader slot that new
    /// readers keep taking.
    pub(super) fn run(self, conn: &mut SqliteConnection, time_left: Duration) -> QueryResult<()> {
        let (_, frames, copied) = checkpoint(conn, "PASSIVE")?;
        // A reader that is older than half of the log is unlikely to end in the next moment.
        if let Some(patience) = self.patience.filter(|_| copied > frames / 2) {
            let (start, patience) = (Instant::now(), patience.min(time_left));
            while checkpoint(conn, "RESTART")?.0 != 0 && start.elapsed() < patience {
                std::thread::sleep(POLL);
            }
        }
        Ok(())
    }
}

/// Gives whether it was blocked, the frames in the log, and those now in the database file.
fn checkpoint(conn: &mut SqliteConnection, mode: &str) -> QueryResult<(i64, i64, i64)> {
    let pragma = format!("PRAGMA wal_checkpoint({mode})");
    diesel::dsl::sql::<(BigInt, BigInt, BigInt)>(&pragma).get_result(conn)
}
