//! Puts and events.

use std::slice;

use diesel::sql_types::{self, Array, BigInt, Binary, Bool, Nullable, SmallInt, Text};
use diesel::{QueryResult, QueryableByName};
use storage_core::backend::{CheckedEvent, CheckedJob};
use storage_core::{JobId, Receipt, Result, limits};
use storage_drivers::statements::postgres::{self, Arrays, PUT, Put, Value};
use storage_drivers::statements::size;
use uuid::Uuid;

use super::{Query, Session, Settings, only};
use crate::connection::Patience;
use crate::error::sqlstate;
use crate::ledger::Format;

/// The server takes no message past 1 GiB, and holds a statement's arrays in memory.
pub(crate) const CHUNK_BYTES: usize = 2 * limits::PAYLOAD_BYTES;

pub(crate) const SAVEPOINT: &str = "SAVEPOINT large_put";
pub(crate) const RELEASE: &str = "RELEASE large_put";
pub(crate) const UNDO: &str = "ROLLBACK TO large_put; RELEASE large_put";

/// Splits a batch into parts of at most `most_bytes`, for one statement each.
pub(crate) fn chunks(jobs: &[CheckedJob], most_bytes: usize) -> Vec<&[CheckedJob]> {
    split(jobs, most_bytes, size)
}

pub(super) fn split<T>(items: &[T], most_bytes: usize, size: impl Fn(&T) -> usize) -> Vec<&[T]> {
    let mut bytes = items.first().map_or(0, &size);
    let fits = |_: &T, next: &T| {
        bytes += size(next);
        let fits = bytes <= most_bytes;
        if !fits {
            bytes = size(next);
        }
        fits
    };
    items.chunk_by(fits).collect()
}

/// Reads the result of [`SAVEPOINT`]. Diesel knows nothing of a raw `BEGIN`, so only the server can
/// tell whether a transaction is open.
pub(crate) fn needs_transaction(savepoint: QueryResult<()>) -> Result<bool> {
    match savepoint {
        Ok(()) => Ok(false),
        Err(error) if sqlstate(&error).as_deref() == Some("25P01") => Ok(true),
        Err(error) => Err(crate::classify(error)),
    }
}

/// The statement that stores `jobs`, and `pages` for the first of them. It gives one [`Stored`].
pub(crate) fn query(
    settings: &Settings,
    format: Format,
    notify: bool,
    jobs: &[CheckedJob],
    pages: &[Vec<u8>],
) -> Query {
    fn owned<T: ToOwned + ?Sized>(values: Vec<Option<&T>>) -> Vec<Option<T::Owned>> {
        values.iter().map(|value| value.map(T::to_owned)).collect()
    }
    let bind = |query: Query, value| match value {
        Value::Boolean(value) => query.bind::<Bool, _>(value),
        Value::BigInt(value) => query.bind::<Nullable<BigInt>, _>(value),
        Value::Text(value) => query.bind::<Nullable<Text>, _>(value.map(str::to_owned)),
        Value::Bytea(value) => query.bind::<Binary, _>(value.to_vec()),
        Value::SmallInts(values) => query.bind::<Array<Nullable<SmallInt>>, _>(values),
        Value::BigInts(values) => query.bind::<Array<Nullable<BigInt>>, _>(values),
        Value::Texts(values) => query.bind::<Array<Nullable<Text>>, _>(owned(values)),
        Value::Byteas(values) => query.bind::<Array<Nullable<Binary>>, _>(owned(values)),
    };
    let put = Put::new(jobs, pages);
    let time = settings.injected_time();
    let (sql, values) = match format {
        Format::Second => put.on_format_2(time, notify, Arrays::WithNulls),
        Format::First | Format::MayBeFirst => (PUT, put.values(time, notify).into()),
    };
    values.into_iter().fold(settings.query(sql), bind)
}

#[derive(QueryableByName)]
pub(crate) struct Stored {
    #[diesel(sql_type = Array<sql_types::Uuid>)]
    ids: Vec<Uuid>,
    #[diesel(sql_type = Array<Nullable<Binary>>)]
    known: Vec<Option<Vec<u8>>>,
}

impl Stored {
    pub(crate) fn receipts(self, jobs: &[CheckedJob]) -> Result<Vec<Receipt>> {
        let Self { ids, known } = self;
        postgres::Stored { ids, known }.receipts(jobs)
    }
}

impl Session<'_> {
    pub(crate) fn insert(&mut self, jobs: &[CheckedJob]) -> Result<Vec<Receipt>> {
        match chunks(jobs, CHUNK_BYTES)[..] {
            [] => Ok(Vec::new()),
            [jobs] => self.store(jobs, &[]),
            ref chunks => self.in_savepoint(|session| {
                let stored = chunks.iter().map(|chunk| session.store(chunk, &[]));
                Ok(stored.collect::<Result<Vec<_>>>()?.concat())
            }),
        }
    }

    pub(crate) fn insert_event(&mut self, event: &CheckedEvent) -> Result<Receipt> {
        only(self.store(slice::from_ref(&event.job), &event.pages)?)
    }

    pub(crate) fn take_page(&mut self, job: JobId) -> Result<Option<Vec<u8>>> {
        let query = self
            .settings
            .query("SELECT * FROM outbox_take_page($1) value")
            .bind::<sql_types::Uuid, _>(Uuid::from_u128(job.as_u128()));
        Ok(self.values::<Binary, _>(query)?.pop())
    }

    fn store(&mut self, jobs: &[CheckedJob], pages: &[Vec<u8>]) -> Result<Vec<Receipt>> {
        let query = query(self.settings, self.format, self.notifies(), jobs, pages);
        let patience = match jobs.iter().any(|job| job.unique.is_some()) {
            true => Patience::WhileBlocked,
            false => Patience::None,
        };
        let receipts = only(self.rows_with::<Stored>(query, patience)?)?.receipts(jobs)?;
        self.wakes |= receipts.iter().any(|receipt| receipt.created);
        Ok(receipts)
    }
}
