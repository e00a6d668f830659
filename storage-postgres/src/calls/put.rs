//! Puts and events.

use std::slice;

use diesel::connection::{AnsiTransactionManager as Manager, TransactionManager};
use diesel::sql_types::{self, Array, BigInt, Binary, Bool, Nullable, SmallInt, Text};
use diesel::{QueryResult, QueryableByName};
use storage_core::backend::{CheckedEvent, CheckedJob};
use storage_core::{JobId, Key, Receipt, Result, limits};
use uuid::Uuid;

use super::{Connection, Query, Session, Settings, delay, instant, only, sparse};
use crate::connection::Patience;
use crate::error::sqlstate;

/// The server takes no message past 1 GiB, and holds a statement's arrays in memory.
const CHUNK_BYTES: usize = 2 * limits::PAYLOAD_BYTES;

pub(crate) const SAVEPOINT: &str = "SAVEPOINT large_put";
pub(crate) const RELEASE: &str = "RELEASE large_put";
pub(crate) const UNDO: &str = "ROLLBACK TO large_put; RELEASE large_put";

/// Splits a batch into the parts that one statement each can take.
pub(crate) fn chunks(jobs: &[CheckedJob]) -> Vec<&[CheckedJob]> {
    let mut bytes = jobs.first().map_or(0, size);
    let fits = |_: &CheckedJob, next: &CheckedJob| {
        bytes += size(next);
        let fits = bytes <= CHUNK_BYTES;
        if !fits {
            bytes = size(next);
        }
        fits
    };
    jobs.chunk_by(fits).collect()
}

fn size(job: &CheckedJob) -> usize {
    const FIXED: usize = 200;
    let unique = job.unique.as_ref().map(|unique| &unique.key);
    let keys = [job.ordering_key.as_ref(), job.group.as_ref(), unique];
    let keys = keys.into_iter().flatten().map(|key| key.as_str().len());
    let headers = job.headers.iter().map(|(k, v)| k.len() + v.len() + 16);
    FIXED + job.kind.name().as_str().len() + job.payload.len() + keys.chain(headers).sum::<usize>()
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
    notify: bool,
    jobs: &[CheckedJob],
    pages: &[Vec<u8>],
) -> Query {
    fn each<T>(jobs: &[CheckedJob], part: impl Fn(&CheckedJob) -> T) -> Vec<T> {
        jobs.iter().map(part).collect()
    }
    let headers = |job: &CheckedJob| (!job.headers.is_empty()).then(|| job.headers.to_bytes());
    let sql = "SELECT * FROM
        outbox_put_jobs($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15)";
    settings
        .timed_query(sql)
        .bind::<Bool, _>(notify)
        .bind::<Array<Text>, _>(each(jobs, |job| job.kind.name().to_string()))
        .bind::<Array<BigInt>, _>(each(jobs, |job| i64::from(job.kind.version())))
        .bind::<Array<SmallInt>, _>(each(jobs, |job| job.priority.rank() as i16))
        .bind::<Array<Nullable<BigInt>>, _>(sparse(jobs, |job| instant(job.due)))
        .bind::<Array<Nullable<BigInt>>, _>(sparse(jobs, |job| delay(job.due).filter(|&d| d > 0)))
        .bind::<Array<Nullable<Text>>, _>(sparse(jobs, |job| {
            job.ordering_key.as_ref().map(Key::to_string)
        }))
        .bind::<Array<Nullable<Text>>, _>(sparse(jobs, |job| {
            job.group.as_ref().map(Key::to_string)
        }))
        .bind::<Array<Nullable<Binary>>, _>(sparse(jobs, headers))
        .bind::<Array<Binary>, _>(each(jobs, |job| job.payload.to_vec()))
        .bind::<Array<Nullable<SmallInt>>, _>(sparse(jobs, |job| {
            Some(job.unique.as_ref()?.space.code() as i16)
        }))
        .bind::<Array<Nullable<Text>>, _>(sparse(jobs, |job| {
            Some(job.unique.as_ref()?.key.to_string())
        }))
        .bind::<Array<Nullable<Binary>>, _>(sparse(jobs, |job| {
            Some(job.unique.as_ref()?.fingerprint.to_vec())
        }))
        .bind::<Array<Binary>, _>(pages.to_vec())
}

#[derive(QueryableByName)]
pub(crate) struct Stored {
    #[diesel(sql_type = Array<sql_types::Uuid>)]
    ids: Vec<Uuid>,
    /// The stored fingerprint, where a job's key was known.
    #[diesel(sql_type = Array<Nullable<Binary>>)]
    known: Vec<Option<Vec<u8>>>,
}

impl Stored {
    pub(crate) fn receipts(self, jobs: &[CheckedJob]) -> Result<Vec<Receipt>> {
        let mut known = self.known.into_iter();
        let receipt = |(job, id): (&CheckedJob, Uuid)| {
            let id = JobId::from_u128(id.as_u128());
            match (&job.unique, known.next().flatten()) {
                (Some(unique), Some(fingerprint)) => unique.repeat_of(id, &fingerprint),
                _ => Ok(Receipt::created(id)),
            }
        };
        jobs.iter().zip(self.ids).map(receipt).collect()
    }
}

impl Session<'_> {
    pub(crate) fn insert(&mut self, jobs: &[CheckedJob]) -> Result<Vec<Receipt>> {
        match chunks(jobs)[..] {
            [] => Ok(Vec::new()),
            [jobs] => self.store(jobs, &[]),
            ref chunks => self.store_chunks(chunks),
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
        let query = query(self.settings, self.notifies(), jobs, pages);
        let patience = match jobs.iter().any(|job| job.unique.is_some()) {
            true => Patience::WhileBlocked,
            false => Patience::None,
        };
        let receipts = only(self.rows_with::<Stored>(query, patience)?)?.receipts(jobs)?;
        self.wakes |= receipts.iter().any(|receipt| receipt.created);
        Ok(receipts)
    }

    fn store_chunks(&mut self, chunks: &[&[CheckedJob]]) -> Result<Vec<Receipt>> {
        let context = self.context();
        let (keep, undo) = if needs_transaction(self.execute(SAVEPOINT))? {
            self.begin_borrowed()?;
            ("COMMIT", "ROLLBACK")
        } else {
            (RELEASE, UNDO)
        };
        let stored = chunks.iter().map(|chunk| self.store(chunk, &[]));
        let stored: Result<Vec<_>> = stored.collect();
        let ended = self.execute(if stored.is_ok() { keep } else { undo });
        let receipts = stored?.concat();
        ended.map_err(|error| context.classify(error))?;
        Ok(receipts)
    }

    /// On the store's own connections, a put of several statements always has a transaction.
    fn begin_borrowed(&mut self) -> Result<()> {
        if let Connection::Borrowed(connection) = &mut self.connection {
            Manager::begin_transaction(*connection).map_err(crate::classify)?;
        }
        Ok(())
    }
}
