//! Finding the store's sessions on the server, and ending those that have fallen silent.
//!
//! Behind a pooler a connection has no process id of its own. So each statement starts with a
//! comment that names its connection, and `pg_stat_activity` shows that.

use std::time::{Duration, Instant};

use diesel::pg::Pg;
use diesel::query_builder::{AstPass, Query, QueryFragment, QueryId};
use diesel::sql_types::{BigInt, Bool, Integer, Nullable, Text, Untyped};
use diesel::{PgConnection, QueryResult, QueryableByName, RunQueryDsl, sql_query};

/// What tells the statements of one connection from all others.
#[derive(Clone, Copy, Debug)]
pub(super) struct Tag(u64);

impl Tag {
    pub(super) fn random() -> storage_core::Result<Self> {
        Ok(Self(
            storage_core::Token::random()?.as_i64().cast_unsigned(),
        ))
    }

    fn opening(self) -> String {
        format!("/* outbox {:016x} ", self.0)
    }

    /// With a `limit`, it allows [`end_stalled`] to end the session after that time.
    pub(super) fn comment(self, limit: Option<Duration>) -> String {
        match limit {
            Some(limit) => format!("{}limit {} */ ", self.opening(), limit.as_millis()),
            None => format!("{}*/ ", self.opening()),
        }
    }
}

/// A query behind a comment. The server shows only the start of a long statement.
pub(super) struct Commented<Q>(pub(super) String, pub(super) Q);

impl<Q: QueryFragment<Pg>> QueryFragment<Pg> for Commented<Q> {
    fn walk_ast<'b>(&'b self, mut out: AstPass<'_, 'b, Pg>) -> QueryResult<()> {
        out.push_sql(&self.0);
        self.1.walk_ast(out)
    }
}

impl<Q> QueryId for Commented<Q> {
    type QueryId = ();
    const HAS_STATIC_QUERY_ID: bool = false;
}

impl<Q> Query for Commented<Q> {
    type SqlType = Untyped;
}

impl<Q> RunQueryDsl<PgConnection> for Commented<Q> {}

/// What the server is doing with a statement that it has not answered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Activity {
    /// The statement or its answer was lost on the way, or the server cannot be reached either.
    Nothing,
    Running,
    WaitingForTransaction,
    /// The server or its pooler is there, but has no session to spare or does not show them.
    Hidden,
}

#[derive(QueryableByName)]
struct States {
    #[diesel(sql_type = Nullable<Text>)]
    asking: Option<String>,
    /// `None` if no session runs the statement.
    #[diesel(sql_type = Nullable<Bool>)]
    is_blocked: Option<bool>,
}

/// A session's `wait_event` would not tell that it is blocked: it is null whenever the session
/// wakes, as for a deadlock check. All but the first in line for a row wait for a tuple lock.
pub(super) fn activity(connection: &mut PgConnection, tag: Tag) -> QueryResult<Activity> {
    let sql = "SELECT
        (SELECT state FROM pg_stat_activity WHERE pid = pg_backend_pid()) AS asking,
        (SELECT pid IN (SELECT pid FROM pg_locks WHERE NOT granted AND pid IS NOT NULL
                        AND locktype IN ('transactionid', 'tuple'))
         FROM pg_stat_activity
         WHERE state = 'active' AND starts_with(query, $1) LIMIT 1) AS is_blocked";
    let query = sql_query(sql).bind::<Text, _>(tag.opening());
    let states: States = query.get_result(connection)?;
    if states.asking.as_deref() != Some("active") {
        return Ok(Activity::Hidden);
    }
    Ok(match states.is_blocked {
        None => Activity::Nothing,
        Some(true) => Activity::WaitingForTransaction,
        Some(false) => Activity::Running,
    })
}

/// The session behind a connection that the store has closed or given up, without the server
/// having heard of that.
#[derive(Clone, Copy, Debug)]
pub(super) struct Orphan {
    pub(super) tag: Tag,
    /// With its start, in microseconds, this tells the session that greeted the connection.
    pub(super) pid: i32,
    pub(super) started: i64,
    pub(super) silent_since: Instant,
}

/// Ends it, to free its locks and its place among the server's connections. Behind a pooler the
/// first session may serve others by now. So outside our transaction it is ended only if it has
/// been idle all along, and for about `least_idle`.
pub(super) fn end_orphan(
    connection: &mut PgConnection,
    orphan: Orphan,
    least_idle: Duration,
) -> QueryResult<()> {
    let sql = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity
        WHERE xact_start IS NOT NULL AND starts_with(query, $1)
            OR pid = $2 AND (1000000 * extract(epoch FROM backend_start))::bigint = $3
                AND state = 'idle' AND clock_timestamp() - state_change >= $4 * interval '0.9 ms'";
    sql_query(sql)
        .bind::<Text, _>(orphan.tag.opening())
        .bind::<Integer, _>(orphan.pid)
        .bind::<BigInt, _>(orphan.started)
        .bind::<BigInt, _>(orphan.silent_since.elapsed().max(least_idle).as_millis() as i64)
        .execute(connection)
        .map(drop)
}

#[derive(QueryableByName)]
struct Count {
    #[diesel(sql_type = BigInt)]
    count: i64,
}

/// Ends this role's transactions that have waited for their clients past the limit in their
/// comment, and counts them. No timeout of the server covers a client that falls silent halfway
/// through sending a statement or reading its result.
pub(super) fn end_stalled(connection: &mut PgConnection) -> QueryResult<i64> {
    let sql = r"SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity
        WHERE datname = current_database() AND usename = session_user
            AND xact_start IS NOT NULL AND wait_event IN ('ClientRead', 'ClientWrite')
            AND clock_timestamp() - state_change > interval '1 ms'
                * substring(query FROM '^/\* outbox [0-9a-f]{16} limit ([0-9]{1,10}) \*/')::bigint";
    let ended: Count = sql_query(sql).get_result(connection)?;
    Ok(ended.count)
}
