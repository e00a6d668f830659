//! Puts on the application's own diesel-async connection.

use std::{fmt, slice};

use diesel::QueryResult;
use diesel_async::{
    AnsiTransactionManager as Manager, AsyncPgConnection, RunQueryDsl, SimpleAsyncConnection,
    TransactionManager,
};
use storage_core::backend::{CheckedEvent, CheckedJob};
use storage_core::{Event, NewJob, Receipt, Result};
use storage_drivers::PUT_BYTES;

use crate::calls::put::{self, Stored};
use crate::calls::{Settings, only};
use crate::error::Context;
use crate::ledger::Format;

/// Puts on an [`AsyncPgConnection`] that the application owns, from
/// [`PostgresStore::on_async`](crate::PostgresStore::on_async).
///
/// It runs the same SQL as [`Borrowed`](crate::Borrowed), under the same rules. If a call's future
/// is dropped, either all of it has happened or none. The exception is a batch past 256 MiB, which
/// takes several statements: roll its transaction back.
///
/// # Errors
///
/// Each call fails as its namesake in [`StoreExt`](storage_core::StoreExt) does.
pub struct AsyncBorrowed<'a> {
    settings: &'a Settings,
    connection: &'a mut AsyncPgConnection,
}

#[allow(clippy::missing_errors_doc, reason = "stated once, on the type")]
impl<'a> AsyncBorrowed<'a> {
    pub(crate) fn new(settings: &'a Settings, connection: &'a mut AsyncPgConnection) -> Self {
        Self {
            settings,
            connection,
        }
    }

    /// Puts one job.
    pub async fn put(&mut self, job: impl Into<NewJob>) -> Result<Receipt> {
        only(self.store(&[CheckedJob::new(job)?], &[]).await?)
    }

    /// Puts all of `jobs` or none, and returns their receipts in order.
    pub async fn put_all(
        &mut self,
        jobs: impl IntoIterator<Item = impl Into<NewJob>>,
    ) -> Result<Vec<Receipt>> {
        let jobs = CheckedJob::all(jobs)?;
        match put::chunks(&jobs, PUT_BYTES)[..] {
            [] => Ok(Vec::new()),
            [jobs] => self.store(jobs, &[]).await,
            ref chunks => self.store_chunks(chunks).await,
        }
    }

    /// Stores `event` with all its targets.
    pub async fn publish(&mut self, event: Event) -> Result<Receipt> {
        let event = CheckedEvent::new(event)?;
        let job = slice::from_ref(&event.job);
        only(self.store(job, &event.pages).await?)
    }

    fn context(&mut self) -> Context {
        let depth = Manager::transaction_manager_status_mut(self.connection).transaction_depth();
        Context {
            pooled: false,
            commits: matches!(depth, Ok(None)),
        }
    }

    async fn store(&mut self, jobs: &[CheckedJob], pages: &[Vec<u8>]) -> Result<Vec<Receipt>> {
        let context = self.context();
        let notify = self.settings.notifications;
        let query = put::query(self.settings, Format::MayBeFirst, notify, jobs, pages);
        let rows: QueryResult<Vec<Stored>> = query.load(self.connection).await;
        only(rows.map_err(|error| context.classify(error))?)?.receipts(jobs)
    }

    async fn store_chunks(&mut self, chunks: &[&[CheckedJob]]) -> Result<Vec<Receipt>> {
        let context = self.context();
        let own = put::needs_transaction(self.connection.batch_execute(put::SAVEPOINT).await)?;
        if own {
            let begun = Manager::begin_transaction(self.connection).await;
            begun.map_err(crate::classify)?;
        }
        let mut receipts = Vec::new();
        for chunk in chunks {
            match self.store(chunk, &[]).await {
                Ok(more) => receipts.extend(more),
                Err(error) => {
                    // If this fails too, the transaction is lost and cannot commit.
                    let _ = match own {
                        true => Manager::rollback_transaction(self.connection).await,
                        false => self.connection.batch_execute(put::UNDO).await,
                    };
                    return Err(error);
                }
            }
        }
        let ended = match own {
            true => Manager::commit_transaction(self.connection).await,
            false => self.connection.batch_execute(put::RELEASE).await,
        };
        ended.map_err(|error| context.classify(error))?;
        Ok(receipts)
    }
}

impl fmt::Debug for AsyncBorrowed<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AsyncBorrowed").finish_non_exhaustive()
    }
}
