//! What a store that claims does on the side, every few seconds.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use diesel::sql_types::BigInt;
use diesel::{QueryResult, QueryableByName, sql_query};
use storage_core::{ErrorKind, Prefix};

use crate::connection::{OwnConnection, Patience, lock};

const INTERVAL: Duration = Duration::from_secs(5);
/// The row of a long transaction can appear behind the last one pruned, so every so many runs start
/// from the front.
const RUNS_PER_FULL_PRUNE: u64 = 100;

#[derive(Debug, Default)]
pub(crate) struct Upkeep(Mutex<State>);

#[derive(Clone, Copy, Debug, Default)]
struct State {
    last_run: Option<Instant>,
    runs: u64,
    /// The time of the last arrival that was pruned.
    pruned_through: i64,
}

impl Upkeep {
    /// Call it outside any transaction. Nothing depends on its success.
    pub(crate) fn run_if_due(&self, connection: &mut OwnConnection, prefix: &Prefix, format: i64) {
        let mut state = lock(&self.0);
        if state.last_run.is_some_and(|run| run.elapsed() < INTERVAL) {
            return;
        }
        let from = match state.runs % RUNS_PER_FULL_PRUNE {
            0 => 0,
            _ => state.pruned_through,
        };
        (state.last_run, state.runs) = (Some(Instant::now()), state.runs + 1);
        drop(state);

        match connection.end_stalled_sessions() {
            Ok(0) => {}
            Ok(sessions) => tracing::warn!(sessions, "ended transactions whose clients are silent"),
            Err(error) => log_failure("look for stalled sessions", error),
        }
        if format >= 2 {
            match prune_arrivals(connection, prefix, from) {
                Ok(through) => lock(&self.0).pruned_through = through,
                Err(error) => log_failure("prune the record of arrivals", error),
            }
        }
    }
}

/// A role that lacks a privilege would be warned every few seconds.
fn log_failure(task: &str, error: diesel::result::Error) {
    let error = crate::classify(error);
    if error.kind() == ErrorKind::ReadOnly {
        tracing::debug!(%error, "cannot {task}");
    } else {
        tracing::warn!(%error, "cannot {task}");
    }
}

fn prune_arrivals(connection: &mut OwnConnection, prefix: &Prefix, from: i64) -> QueryResult<i64> {
    #[derive(QueryableByName)]
    struct Pruned {
        #[diesel(sql_type = BigInt)]
        through: i64,
    }
    let sql = prefix.apply("SELECT outbox_prune_arrivals($1) AS through");
    let query = sql_query(sql).into_boxed().bind::<BigInt, _>(from);
    let rows: Vec<Pruned> = connection.load(query, Patience::None)?;
    Ok(rows.first().map_or(from, |row| row.through))
}
