//! Making the store's connections.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use diesel::sql_types::{BigInt, Bool, Integer};
use diesel::{PgConnection, QueryResult, QueryableByName, RunQueryDsl, sql_query};
use storage_core::{Error, ErrorKind, Result};

use super::limits::SessionLimits;
use super::lock;
use super::own::OwnConnection;
use super::recorder::record_failures;
use super::sessions::{self, Orphan};
use super::thread::StatementThread;
use super::url::{Target, Url};
use crate::classify;

const YEAR: Duration = Duration::from_secs(365 * 86_400);
/// How long a new connection has to answer a simple question, if the call timeout is no shorter.
const FIRST_ANSWER: Duration = Duration::from_secs(10);

const MOST_ORPHANS: usize = 100;

/// libpq has logged in, and the first statements got no answer: a pooler may be queueing them.
#[derive(Debug, thiserror::Error)]
#[error("a new connection gave no answer for {0:?}")]
pub(super) struct NoFirstAnswer(Duration);

#[derive(Clone, Debug)]
pub(crate) struct Connector {
    url: Arc<Url>,
    pub(super) call_timeout: Duration,
    /// Those that the next new connection is to end.
    orphans: Arc<Mutex<Vec<Orphan>>>,
}

/// What a session is like when it starts.
#[derive(Clone, Copy, Debug, QueryableByName)]
pub(super) struct Greeting {
    #[diesel(sql_type = Bool)]
    pub(super) is_standby: bool,
    #[diesel(sql_type = Bool)]
    is_read_only: bool,
    #[diesel(sql_type = Integer)]
    pub(super) pid: i32,
    #[diesel(sql_type = BigInt)]
    pub(super) started: i64,
    #[diesel(sql_type = BigInt)]
    idle_millis: i64,
    #[diesel(sql_type = BigInt)]
    lock_millis: i64,
}

impl Greeting {
    const QUERY: &str = "SELECT pg_is_in_recovery() AS is_standby,
        current_setting('transaction_read_only')::boolean AS is_read_only,
        pg_backend_pid() AS pid,
        coalesce((SELECT 1000000 * extract(epoch FROM backend_start)
                  FROM pg_stat_get_activity(pg_backend_pid())), 0)::bigint AS started,
        (1000 * extract(epoch FROM idle::interval))::bigint AS idle_millis,
        (1000 * extract(epoch FROM lock::interval))::bigint AS lock_millis
        FROM current_setting('idle_in_transaction_session_timeout') idle,
            current_setting('lock_timeout') lock";

    pub(super) fn limits(self) -> SessionLimits {
        let limit =
            |millis: i64| (millis > 0).then(|| Duration::from_millis(millis.unsigned_abs()));
        SessionLimits {
            idle: limit(self.idle_millis),
            lock: limit(self.lock_millis),
        }
    }
}

impl Connector {
    pub(crate) fn new(url: Url, call_timeout: Duration) -> Result<Self> {
        if call_timeout < Duration::from_millis(100) {
            let message = format!("the call timeout is {call_timeout:?}; give 100ms or more");
            return Err(Error::new(ErrorKind::Invalid, message));
        }
        Ok(Self {
            url: Arc::new(url),
            call_timeout: call_timeout.min(YEAR),
            orphans: Arc::default(),
        })
    }

    /// Connects to a server that takes writes, or failing that to any: a standby can still be read.
    pub(super) fn connect(&self) -> Result<OwnConnection> {
        let first = self.connect_to(Target::Any)?;
        if first.greeting.is_read_only
            && let Ok(primary) = self.connect_to(Target::Writable)
        {
            return Ok(primary);
        }
        Ok(first)
    }

    fn connect_to(&self, target: Target) -> Result<OwnConnection> {
        let (thread, orphans) = (StatementThread::spawn()?, Arc::clone(&self.orphans));
        let call_timeout = self.call_timeout;
        let (mut connection, greeting) = self.ask_on(&thread, target, move |connection| {
            let greeting: Greeting = sql_query(Greeting::QUERY).get_result(connection)?;
            // Orphans on a standby hold no locks, and most likely these are the primary's.
            if !greeting.is_read_only {
                let orphans = std::mem::take(&mut *lock(&orphans));
                for orphan in orphans {
                    if let Err(error) = sessions::end_orphan(connection, orphan, call_timeout) {
                        tracing::warn!(%error, "cannot end a session that was left behind");
                    }
                }
            }
            Ok(greeting)
        })?;
        record_failures(&mut connection);
        OwnConnection::new(connection, thread, self.clone(), target, greeting)
    }

    pub(super) fn end_later(&self, orphan: Orphan) {
        let mut orphans = lock(&self.orphans);
        if orphans.len() < MOST_ORPHANS {
            orphans.push(orphan);
        }
    }

    /// Runs a quick `question` on a connection of its own.
    pub(super) fn ask<T: Send + 'static>(
        &self,
        target: Target,
        question: impl FnOnce(&mut PgConnection) -> QueryResult<T> + Send + 'static,
    ) -> Result<T> {
        Ok(self.ask_on(&StatementThread::spawn()?, target, question)?.1)
    }

    fn ask_on<T: Send + 'static>(
        &self,
        thread: &StatementThread,
        target: Target,
        question: impl FnOnce(&mut PgConnection) -> QueryResult<T> + Send + 'static,
    ) -> Result<(PgConnection, T)> {
        let answer_time = self.call_timeout.min(FIRST_ANSWER);
        let connect_time = self.url.connect_time();
        // Diesel runs statements of its own as it connects, which libpq's timeout does not cover.
        let url = Arc::clone(&self.url);
        let pending = thread.start(move || {
            catch_unwind(AssertUnwindSafe(|| {
                let mut connection = url.connect(target)?;
                let answer = question(&mut connection).map_err(classify)?;
                Ok((connection, answer))
            }))
        });
        let mut answer = pending.wait(answer_time);
        if answer.is_none() {
            tracing::warn!(waited = ?answer_time, "still waiting for a new connection");
            answer = pending.wait(connect_time);
        }
        match answer {
            Some(result) => result.unwrap_or_else(|panic| resume_unwind(panic)),
            None => Err(Error::classified(
                ErrorKind::Unavailable,
                NoFirstAnswer(answer_time.saturating_add(connect_time)),
            )),
        }
    }
}
