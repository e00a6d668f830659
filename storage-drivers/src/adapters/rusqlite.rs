//! rusqlite.

use std::slice;

use rusqlite::types::{ToSqlOutput, ValueRef};
use rusqlite::{Connection, ToSql, params_from_iter};
use storage_core::backend::{CheckedEvent, CheckedJob};
use storage_core::{Event, NewJob, Receipt, Result};

use super::failure::{Cause, Scope};
use super::{check_size, first};
use crate::Producer;
use crate::statements::sqlite::put::{Put, Row, Statement, Value};

impl Producer {
    /// Puts on a rusqlite connection, or on a reference to its transaction or savepoint.
    pub fn on_rusqlite<'a>(&'a self, connection: &'a Connection) -> Puts<'a> {
        Puts {
            producer: self,
            connection,
        }
    }
}

/// One put on a blocking driver's connection, from [`Producer::on_rusqlite`].
///
/// A call joins the open transaction, or commits on its own if there is none.
///
/// # Errors
///
/// Each call fails as its namesake in [`StoreExt`](storage_core::StoreExt) does, with the driver's
/// error as the source. A batch past [`PUT_BYTES`](crate::PUT_BYTES) is
/// [`Invalid`](storage_core::ErrorKind::Invalid).
#[derive(Debug)]
pub struct Puts<'a> {
    producer: &'a Producer,
    connection: &'a Connection,
}

#[allow(clippy::missing_errors_doc, reason = "stated once, on the type")]
impl Puts<'_> {
    /// Puts one job: a [`NewJob`], or a reference to a typed job.
    pub fn put(self, job: impl Into<NewJob>) -> Result<Receipt> {
        first(self.insert(&[CheckedJob::new(job)?])?)
    }

    /// Puts all of `jobs` or none, and returns their receipts in order.
    pub fn put_all(
        self,
        jobs: impl IntoIterator<Item = impl Into<NewJob>>,
    ) -> Result<Vec<Receipt>> {
        self.insert(&CheckedJob::all(jobs)?)
    }

    /// Stores `event` with all its targets.
    pub fn publish(self, event: Event) -> Result<Receipt> {
        self.insert_event(&CheckedEvent::new(event)?)
    }

    /// [`put_all`](Self::put_all), for jobs that are checked already.
    pub fn insert(self, jobs: &[CheckedJob]) -> Result<Vec<Receipt>> {
        check_size(jobs)?;
        if jobs.is_empty() {
            return Ok(Vec::new());
        }
        self.store(jobs, &[])
    }

    /// [`publish`](Self::publish), for an event that is checked already.
    pub fn insert_event(self, event: &CheckedEvent) -> Result<Receipt> {
        first(self.store(slice::from_ref(&event.job), &event.pages)?)
    }

    fn store(&self, jobs: &[CheckedJob], pages: &[Vec<u8>]) -> Result<Vec<Receipt>> {
        let put = Put::new(jobs, pages)?;
        let scope = Scope::new(!self.connection.is_autocommit());
        let classify = |error| cause(&error).classify(scope).with_source(error);
        if let Some(direct) = put.direct(self.producer)
            && let Some(rowid) = self.new_rowid(direct).map_err(classify)?
        {
            return Ok(put.direct_receipts(rowid));
        }
        put.receipts(self.rows(put.general(self.producer)).map_err(classify)?)
    }

    fn new_rowid(&self, Statement { sql, values }: Statement<'_>) -> rusqlite::Result<Option<i64>> {
        let mut statement = self.connection.prepare_cached(&sql)?;
        let rows = statement.execute(params_from_iter(values))?;
        Ok((rows == 1).then(|| self.connection.last_insert_rowid()))
    }

    /// It reads to the end, because outside a transaction the last step is the commit.
    fn rows(&self, Statement { sql, values }: Statement<'_>) -> rusqlite::Result<Vec<Row>> {
        let mut statement = self.connection.prepare_cached(&sql)?;
        let rows = statement.query_map(params_from_iter(values), |row| row.try_into())?;
        rows.collect()
    }
}

impl ToSql for Value<'_> {
    fn to_sql(&self) -> rusqlite::Result<ToSqlOutput<'_>> {
        Ok(ToSqlOutput::Borrowed(match self {
            Self::Integer(Some(number)) => ValueRef::Integer(*number),
            Self::Text(Some(text)) => ValueRef::Text(text.as_bytes()),
            Self::Blob(Some(bytes)) => ValueRef::Blob(bytes),
            Self::Integer(None) | Self::Text(None) | Self::Blob(None) => ValueRef::Null,
        }))
    }
}

fn cause(error: &rusqlite::Error) -> Cause<'_> {
    match error {
        rusqlite::Error::SqliteFailure(error, message) => Cause::Sqlite {
            code: error.extended_code,
            message: message.as_deref().unwrap_or_default(),
        },
        _ => Cause::Unknown,
    }
}
