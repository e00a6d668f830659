//! rusqlite.

use std::slice;

use rusqlite::{CachedStatement, Connection};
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
    /// It lets the conformance kit put through a driver, and is not part of the API.
    #[doc(hidden)]
    pub fn insert(self, jobs: &[CheckedJob]) -> Result<Vec<Receipt>> {
        check_size(jobs)?;
        if jobs.is_empty() {
            return Ok(Vec::new());
        }
        self.store(jobs, &[])
    }

    /// [`publish`](Self::publish), for an event that is checked already.
    /// It lets the conformance kit put through a driver, and is not part of the API.
    #[doc(hidden)]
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

    fn new_rowid(&self, statement: Statement<'_>) -> rusqlite::Result<Option<i64>> {
        let rows = self.prepare(statement)?.raw_execute()?;
        Ok((rows == 1).then(|| self.connection.last_insert_rowid()))
    }

    /// It reads to the end, because outside a transaction the last step is the commit.
    fn rows(&self, statement: Statement<'_>) -> rusqlite::Result<Vec<Row>> {
        let mut prepared = self.prepare(statement)?;
        prepared.raw_query().mapped(|row| row.try_into()).collect()
    }

    /// Binds rusqlite's own types, because the method of its `ToSql` trait differs between versions.
    fn prepare(&self, statement: Statement<'_>) -> rusqlite::Result<CachedStatement<'_>> {
        let mut prepared = self.connection.prepare_cached(&statement.sql)?;
        for (number, value) in (1_usize..).zip(&statement.values) {
            match value {
                Value::Integer(integer) => prepared.raw_bind_parameter(number, integer),
                Value::Text(text) => prepared.raw_bind_parameter(number, text.as_deref()),
                Value::Blob(bytes) => prepared.raw_bind_parameter(number, bytes.as_deref()),
            }?;
        }
        Ok(prepared)
    }
}

#[allow(clippy::useless_conversion, reason = "from 0.44 the code is non-zero")]
fn cause(error: &rusqlite::Error) -> Cause<'_> {
    match error {
        rusqlite::Error::SqliteFailure(error, message) => Cause::Sqlite {
            code: error.extended_code.into(),
            message: message.as_deref().unwrap_or_default(),
        },
        _ => Cause::Unknown,
    }
}
