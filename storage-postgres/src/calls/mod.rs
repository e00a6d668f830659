//! The store's calls, as SQL on one connection. Their other halves are in `migrations/`.

mod atomic;
mod claim;
mod editor;
mod groups;
mod history;
mod inspect;
mod kinds;
mod lease;
mod next_due;
pub(crate) mod put;
mod records;
mod row;
mod steer;

use std::fmt;
use std::time::Duration;

use diesel::connection::{AnsiTransactionManager, SimpleConnection, TransactionManager};
use diesel::deserialize::{self, FromSql};
use diesel::pg::Pg;
use diesel::query_builder::{BoxedSqlQuery, SqlQuery};
use diesel::row::NamedRow;
use diesel::sql_types::{self, Array, BigInt, Bool, Nullable, Text};
use diesel::{PgConnection, QueryResult, QueryableByName, RunQueryDsl};
use storage_core::backend::check_format;
use storage_core::{Clock, Error, ErrorKind, JobId, Kind, Prefix, Result, Timestamp};
use uuid::Uuid;

use crate::connection::{OwnConnection, Patience};
use crate::error::Context;
use crate::ledger::Format;
use crate::places::Places;

pub(crate) use history::Recording;
pub(crate) use steer::Disposal;

/// The due time of a stopped job: just past the last time that there is.
const STOPPED: i64 = 253_402_300_800_000;

/// It owns its values, as the thread that runs it may outlive its caller.
pub(crate) type Query = BoxedSqlQuery<'static, Pg, SqlQuery>;

#[derive(Debug)]
pub(crate) struct Settings {
    pub(crate) prefix: Prefix,
    pub(crate) clock: Option<Box<dyn Clock>>,
    pub(crate) notifications: bool,
}

impl Settings {
    /// An unnamed statement, which any pooler can pass on. The functions keep their own plans.
    fn query(&self, sql: &str) -> Query {
        diesel::sql_query(self.prefix.apply(sql)).into_boxed()
    }

    /// A statement whose `$1` is the injected time, or null for the server's.
    fn timed_query(&self, sql: &str) -> Query {
        self.bind_clock(self.query(sql))
    }

    fn bind_clock(&self, query: Query) -> Query {
        query.bind::<Nullable<BigInt>, _>(self.injected_time().map(Timestamp::as_millis))
    }

    fn injected_time(&self) -> Option<Timestamp> {
        self.clock.as_ref().map(|clock| clock.now())
    }
}

enum Connection<'a> {
    Pooled(&'a mut OwnConnection),
    Borrowed(&'a mut PgConnection),
}

/// One outbox on one connection.
pub(crate) struct Session<'a> {
    settings: &'a Settings,
    connection: Connection<'a>,
    places: Option<&'a mut Places>,
    format: Format,
    wakes: bool,
    pub(crate) recording: Recording,
}

impl<'a> Session<'a> {
    pub(crate) fn pooled(
        settings: &'a Settings,
        connection: &'a mut OwnConnection,
        places: Option<&'a mut Places>,
        format: Format,
    ) -> Self {
        Self {
            settings,
            connection: Connection::Pooled(connection),
            places,
            format,
            wakes: false,
            recording: Recording::On,
        }
    }

    pub(crate) fn borrowed(
        settings: &'a Settings,
        connection: &'a mut PgConnection,
        format: Format,
    ) -> Self {
        Self {
            settings,
            connection: Connection::Borrowed(connection),
            places: None,
            format,
            wakes: false,
            recording: Recording::On,
        }
    }

    /// Whether a call may have made a job claimable.
    pub(crate) fn wakes(&self) -> bool {
        self.wakes
    }

    /// We never see the application commit, so there the statement itself must notify.
    fn notifies(&self) -> bool {
        self.settings.notifications && matches!(self.connection, Connection::Borrowed(_))
    }

    /// Runs `call`, and then a `NOTIFY` if that has made work and nothing else will send one.
    pub(crate) fn then_notify<T>(
        &mut self,
        call: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        self.wakes = false;
        let value = call(self)?;
        if self.wakes && self.notifies() {
            let (context, sql) = (
                self.context(),
                self.settings.prefix.apply("NOTIFY outbox_new_work"),
            );
            self.execute(&sql)
                .map_err(|error| context.classify(error))?;
        }
        Ok(value)
    }

    /// A statement that named what format 1 lacks would fail the whole transaction.
    fn require_format_2(&mut self) -> Result<()> {
        if self.has_format_2()? {
            Ok(())
        } else {
            check_format(2..=2, 1, 1)
        }
    }

    fn has_format_2(&mut self) -> Result<bool> {
        if self.format == Format::MayBeFirst {
            let sql = "SELECT to_regclass('outbox_records') IS NOT NULL AS value";
            if only(self.values::<Bool, bool>(self.settings.query(sql))?)? {
                self.format = Format::Second;
            }
        }
        Ok(self.format == Format::Second)
    }

    fn context(&mut self) -> Context {
        match &mut self.connection {
            Connection::Pooled(connection) => Context {
                pooled: true,
                commits: connection.depth() == Ok(0),
            },
            Connection::Borrowed(connection) => {
                let status = AnsiTransactionManager::transaction_manager_status_mut(*connection);
                Context {
                    pooled: false,
                    commits: matches!(status.transaction_depth(), Ok(None)),
                }
            }
        }
    }

    fn execute(&mut self, sql: &str) -> QueryResult<()> {
        match &mut self.connection {
            Connection::Pooled(connection) => connection.execute(sql),
            Connection::Borrowed(connection) => connection.batch_execute(sql),
        }
    }

    fn rows<R: QueryableByName<Pg> + Send + 'static>(&mut self, query: Query) -> Result<Vec<R>> {
        self.rows_with(query, Patience::None)
    }

    fn rows_with<R: QueryableByName<Pg> + Send + 'static>(
        &mut self,
        query: Query,
        patience: Patience,
    ) -> Result<Vec<R>> {
        let context = self.context();
        let rows = match &mut self.connection {
            Connection::Pooled(connection) => connection.load(query, patience),
            Connection::Borrowed(connection) => query.load(*connection),
        };
        rows.map_err(|error| context.classify(error))
    }

    /// The column `value` of each row.
    fn values<Sql: Send + 'static, T>(&mut self, query: Query) -> Result<Vec<T>>
    where
        T: FromSql<Sql, Pg> + Send + 'static,
    {
        let rows: Vec<Value<Sql, T>> = self.rows(query)?;
        Ok(rows.into_iter().map(|Value(value, _)| value).collect())
    }
}

struct Value<Sql, T>(T, std::marker::PhantomData<Sql>);

impl<Sql, T: FromSql<Sql, Pg>> QueryableByName<Pg> for Value<Sql, T> {
    fn build<'a>(row: &impl NamedRow<'a, Pg>) -> deserialize::Result<Self> {
        NamedRow::get::<Sql, T>(row, "value").map(|value| Self(value, std::marker::PhantomData))
    }
}

impl fmt::Debug for Session<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session")
            .field("settings", self.settings)
            .finish_non_exhaustive()
    }
}

pub(crate) fn only<T>(mut rows: Vec<T>) -> Result<T> {
    rows.pop().ok_or_else(|| {
        Error::classified(ErrorKind::Other, "a function of the outbox gave no result")
    })
}

/// Binds an array of names, and one of versions.
fn bind_kinds(query: Query, kinds: &[&Kind]) -> Query {
    let (names, versions): (Vec<_>, Vec<_>) = (kinds.iter())
        .map(|kind| (kind.name().to_string(), i64::from(kind.version())))
        .unzip();
    query
        .bind::<Array<Text>, _>(names)
        .bind::<Array<BigInt>, _>(versions)
}

fn bind_ids(query: Query, jobs: &[JobId]) -> Query {
    let ids = jobs.iter().map(|id| Uuid::from_u128(id.as_u128()));
    query.bind::<Array<sql_types::Uuid>, _>(Vec::from_iter(ids))
}

/// Short enough to add to any time without overflow.
fn millis(duration: Duration) -> i64 {
    Timestamp::MIN.saturating_add(duration).as_millis()
}

fn bigint(count: usize) -> i64 {
    i64::try_from(count).unwrap_or(i64::MAX)
}
