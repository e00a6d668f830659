//! One of the store's own connections, on which every statement of the store has a deadline.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::time::{Duration, Instant};

use diesel::connection::{AnsiTransactionManager, SimpleConnection, TransactionManager};
use diesel::pg::Pg;
use diesel::result::{DatabaseErrorKind, Error as DieselError};
use diesel::{PgConnection, QueryResult, QueryableByName, RunQueryDsl};
use storage_core::{Error, ErrorKind, LeaseTtl, Owner, Result};

use super::connector::{Connector, Greeting, NoFirstAnswer};
use super::limits::{Limits, Patience};
use super::recorder;
use super::sessions::{self, Activity, Commented, Orphan, Tag};
use super::thread::{Pending, StatementThread};
use super::url::{Target, is_refusal};
use crate::calls::Query;

/// An answer that left the server just before it was asked about has this long to arrive.
const LAST_WAIT: Duration = Duration::from_secs(1);

pub(crate) struct OwnConnection {
    /// `None` while a statement has it.
    connection: Option<PgConnection>,
    abandoned: Option<Abandoned>,
    thread: StatementThread,
    connector: Connector,
    target: Target,
    pub(super) greeting: Greeting,
    tag: Tag,
    limits: Limits,
    after_next: Option<FollowUp>,
    last_statement_at: Instant,
}

/// The connection, and what its statement returned or panicked with.
type Reply<T> = (PgConnection, std::thread::Result<T>);

type FollowUp = Box<dyn FnOnce(&mut PgConnection) + Send>;

/// A statement that was given up. Its connection runs no other of ours.
struct Abandoned {
    reason: String,
    wait: Box<dyn Fn(Duration) -> Option<PgConnection> + Send>,
}

impl OwnConnection {
    pub(super) fn new(
        connection: PgConnection,
        thread: StatementThread,
        connector: Connector,
        target: Target,
        greeting: Greeting,
    ) -> Result<Self> {
        Ok(Self {
            connection: Some(connection),
            abandoned: None,
            thread,
            connector,
            target,
            greeting,
            tag: Tag::random()?,
            limits: Limits::APPLICATION,
            after_next: None,
            last_statement_at: Instant::now(),
        })
    }

    /// Diesel's connection, whose statements have no deadline. If one of ours was given up, this
    /// waits for it to return, as the caller's next statement would.
    pub(crate) fn lend(&mut self) -> &mut PgConnection {
        let mut connection = self.connection.take();
        loop {
            if let Some(connection) = connection {
                return self.connection.insert(connection);
            }
            tracing::warn!("a transaction goes on using a connection that gives no answer");
            let abandoned = self.abandoned.as_ref().expect("nothing else keeps it");
            connection = (abandoned.wait)(self.connector.call_timeout);
        }
    }

    /// Diesel's connection, unless it was given up.
    fn usable(&mut self) -> Option<&mut PgConnection> {
        match self.abandoned {
            None => self.connection.as_mut(),
            Some(_) => None,
        }
    }

    pub(super) fn is_abandoned(&self) -> bool {
        self.abandoned.is_some()
    }

    pub(crate) fn is_standby(&self) -> bool {
        self.greeting.is_standby
    }

    /// How many transactions and savepoints Diesel knows to be open.
    pub(crate) fn depth(&mut self) -> QueryResult<u32> {
        let Some(connection) = self.usable() else {
            return Err(self.closed());
        };
        let status = AnsiTransactionManager::transaction_manager_status_mut(connection);
        Ok(status.transaction_depth()?.map_or(0, u32::from))
    }

    /// Reads, with no round trip, what the server has sent: its farewell, then the stream's end.
    pub(super) fn is_open(&mut self) -> bool {
        self.usable().is_some_and(|connection| {
            (0..2).all(|_| connection.notifications_iter().all(|read| read.is_ok()))
        })
    }

    pub(crate) fn last_failure(&mut self) -> Option<Error> {
        match self.usable() {
            Some(connection) => recorder::last_failure(connection),
            None => Some(crate::classify(self.closed())),
        }
    }

    /// Puts the statements that follow under the limits of `owner`.
    pub(super) fn use_as(&mut self, owner: Owner) {
        self.limits = Limits::of(owner, self.connector.call_timeout);
    }

    /// Runs `begin`, gives the transaction its owner's limits, and runs `then`; in one round trip.
    pub(crate) fn begin(&mut self, begin: &str, then: &str) -> QueryResult<()> {
        let settings = self.limits.settings(self.greeting.limits());
        let sql = format!("{}{begin};{settings}{then}", self.comment());
        self.run(Patience::None, move |connection| {
            AnsiTransactionManager::begin_transaction_sql(connection, &sql)
        })
    }

    pub(crate) fn expect_commit(&mut self, lease: LeaseTtl) -> QueryResult<()> {
        let limits = Limits::before_commit(lease, self.connector.call_timeout);
        match &*limits.settings(self.greeting.limits()) {
            "" => Ok(()),
            settings => self.execute(settings),
        }
    }

    pub(crate) fn execute(&mut self, sql: &str) -> QueryResult<()> {
        let sql = self.comment() + sql;
        self.run(Patience::None, move |connection| {
            connection.batch_execute(&sql)
        })
    }

    /// Operators know the listener by its statement, so that has no comment.
    pub(super) fn listen(&mut self, sql: String) -> QueryResult<()> {
        self.use_as(Owner::Call);
        self.run(Patience::None, move |connection| {
            connection.batch_execute(&sql)
        })
    }

    /// The transaction's owner [decides](Limits::patience_for) whether it gets `patience`.
    pub(crate) fn load<R: QueryableByName<Pg> + Send + 'static>(
        &mut self,
        query: Query,
        patience: Patience,
    ) -> QueryResult<Vec<R>> {
        let query = Commented(self.comment(), query);
        self.run(patience, move |connection| query.load(connection))
    }

    /// Runs `work` straight after the next statement, if that succeeds, and under its deadline.
    /// That saves two switches of thread.
    pub(crate) fn after_next(&mut self, work: impl FnOnce(&mut PgConnection) + Send + 'static) {
        self.after_next = Some(Box::new(work));
    }

    /// See [`sessions::end_stalled`].
    pub(crate) fn end_stalled_sessions(&mut self) -> QueryResult<i64> {
        self.run(Patience::None, sessions::end_stalled)
    }

    fn comment(&self) -> String {
        self.tag.comment(self.limits.transfer)
    }

    fn closed(&self) -> DieselError {
        let reason = self.abandoned.as_ref().map(|it| it.reason.clone());
        let kind = DatabaseErrorKind::ClosedConnection;
        DieselError::DatabaseError(kind, Box::new(reason.unwrap_or_default()))
    }

    fn run<T: Send + 'static>(
        &mut self,
        patience: Patience,
        work: impl FnOnce(&mut PgConnection) -> QueryResult<T> + Send + 'static,
    ) -> QueryResult<T> {
        let is_usable = self.abandoned.is_none();
        let Some(mut connection) = self.connection.take_if(|_| is_usable) else {
            return Err(self.closed());
        };
        self.last_statement_at = Instant::now();
        let follow_up = self.after_next.take();
        let pending = self.thread.start(move || {
            let result = catch_unwind(AssertUnwindSafe(|| {
                let value = work(&mut connection)?;
                if let Some(follow_up) = follow_up {
                    follow_up(&mut connection);
                }
                Ok(value)
            }));
            (connection, result)
        });
        match self.wait_for(&pending, self.limits.patience_for(patience)) {
            Ok((connection, result)) => {
                self.connection = Some(connection);
                result.unwrap_or_else(|panic| resume_unwind(panic))
            }
            Err(reason) => {
                self.abandon(pending, reason);
                Err(self.closed())
            }
        }
    }

    /// The reply, or why it is not waited for any longer.
    fn wait_for<T>(&self, pending: &Pending<T>, patience: Patience) -> Result<T, String> {
        let (began, timeout) = (Instant::now(), self.connector.call_timeout);
        loop {
            if let Some(reply) = pending.wait(timeout) {
                return Ok(reply);
            }
            let waited = Duration::from_millis(began.elapsed().as_millis() as u64);
            let reason =
                format!("a statement got no answer in {waited:.1?}, past the call timeout");
            if patience == Patience::None {
                return Err(reason);
            }
            let activity = self.activity();
            let is_worth_waiting = match activity {
                Activity::Nothing => false,
                Activity::Running => patience == Patience::WhileActive,
                Activity::WaitingForTransaction | Activity::Hidden => true,
            };
            if !is_worth_waiting {
                return pending.wait(LAST_WAIT.min(timeout)).ok_or(reason);
            }
            tracing::warn!(?waited, ?activity, "still waiting for a statement");
        }
    }

    fn activity(&self) -> Activity {
        let tag = self.tag;
        let question = move |connection: &mut _| sessions::activity(connection, tag);
        match self.connector.ask(self.target, question) {
            Ok(activity) => activity,
            Err(error) if is_refusal(&error) || error.kind() == ErrorKind::ReadOnly => {
                Activity::Hidden
            }
            Err(error) if error.find_source::<NoFirstAnswer>().is_some() => Activity::Hidden,
            Err(_) => Activity::Nothing,
        }
    }

    /// Ends the transaction too, or the caller's next try would wait for its locks.
    fn abandon<T: Send + 'static>(&mut self, pending: Pending<Reply<T>>, reason: String) {
        tracing::warn!(reason, "gave a connection up");
        let wait = Box::new(move |timeout| Some(pending.wait(timeout)?.0));
        self.abandoned = Some(Abandoned { reason, wait });

        let (orphan, call_timeout) = (self.orphan(), self.connector.call_timeout);
        let end = move |connection: &mut _| sessions::end_orphan(connection, orphan, call_timeout);
        if self.connector.ask(self.target, end).is_err() {
            self.connector.end_later(orphan);
        }
    }

    /// Closes a connection that has failed. Its session may not have noticed.
    pub(super) fn discard(self) {
        if !self.is_abandoned() {
            self.connector.end_later(self.orphan());
        }
    }

    fn orphan(&self) -> Orphan {
        Orphan {
            tag: self.tag,
            pid: self.greeting.pid,
            started: self.greeting.started,
            silent_since: self.last_statement_at,
        }
    }
}
