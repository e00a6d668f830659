//! Transactions on the store's own connections.

use std::num::NonZeroU32;
use std::sync::Arc;

use diesel::PgConnection;
use diesel::connection::{AnsiTransactionManager, SimpleConnection, TransactionManager};
use storage_core::backend::{
    CheckedEvent, CheckedJob, KeySweep, LastFailure, Position, Scan, Sweep,
};
use storage_core::{
    Cancelled, Claim, DeadFilter, DeadLetter, DeadLetterStore, Error, ErrorKind, FanoutStore,
    Fenced, Inspect, JobFilter, JobId, Kind, Lease, LeaseTtl, LeasedJob, Name, QueuedJob, RanNow,
    Receipt, Result, Settlement, Stats, Steer, Store, Timestamp,
};

use crate::calls::{Disposal, Session};
use crate::connection::{Access, Checkout, last_failure};
use crate::error::{Context, sqlstate};
use crate::store::Shared;

/// A read transaction on a [`PostgresStore`](crate::PostgresStore): one snapshot, read-only.
#[derive(Debug)]
pub struct PostgresReadTx {
    shared: Arc<Shared>,
    checkout: Checkout,
    wakes: bool,
}

/// A write transaction on a [`PostgresStore`](crate::PostgresStore).
#[derive(Debug)]
pub struct PostgresTx(pub(crate) PostgresReadTx);

impl PostgresReadTx {
    /// The connection, for the application's own queries.
    pub fn connection(&mut self) -> &mut PgConnection {
        self.checkout.connection()
    }

    pub(crate) fn new(shared: &Arc<Shared>, access: Access) -> Result<Self> {
        Ok(Self {
            checkout: shared.pool.get(access)?,
            shared: shared.clone(),
            wakes: false,
        })
    }

    fn call<T>(&mut self, call: impl FnOnce(&mut Session<'_>) -> Result<T>) -> Result<T> {
        let mut session = Session::pooled(&self.shared.settings, self.checkout.connection());
        let result = call(&mut session);
        self.wakes |= session.wakes();
        result.inspect_err(|error| self.checkout.note(error))
    }

    pub(crate) fn begin(&mut self, sql: &str) -> Result<()> {
        AnsiTransactionManager::begin_transaction_sql(self.connection(), sql)
            .map_err(|error| Context::POOLED.classify(error))
            .inspect_err(|_| self.checkout.discard())
    }

    pub(crate) fn commit(&mut self) -> Result<()> {
        let status = AnsiTransactionManager::transaction_manager_status_mut(self.connection());
        if status.transaction_depth().map_err(crate::classify)? != Some(NonZeroU32::MIN) {
            let message = "the transaction was ended early, or a savepoint in it was left open; \
                           let `write` and `savepoint` end their own";
            return Err(Error::new(ErrorKind::Misuse, message));
        }
        // On its own, `COMMIT` rolls a failed transaction back and reports success.
        let result = self.connection().batch_execute("SELECT; COMMIT");
        result
            .map_err(|error| match sqlstate(&error).as_deref() {
                Some("25P02") => {
                    let message = "a statement failed, so the transaction was rolled back; \
                                   return its error, or run it in a savepoint";
                    Error::with_source(ErrorKind::Other, message, error)
                }
                _ => Context::POOLED_COMMIT.classify(error),
            })
            .inspect_err(|error| self.checkout.note(error))
    }

    pub(crate) fn announce(&mut self) {
        if self.wakes {
            self.shared.announce(self.checkout.connection());
        }
    }
}

impl PostgresTx {
    /// The connection, so that the application's own queries share the transaction.
    ///
    /// Do not commit or roll back on it. [`classify`](crate::classify) converts its errors.
    pub fn connection(&mut self) -> &mut PgConnection {
        self.0.connection()
    }

    /// Runs `work` in a savepoint. If it fails, its writes are undone and the transaction goes on.
    ///
    /// # Errors
    ///
    /// That of `work`, or of making or releasing the savepoint.
    pub fn savepoint<T, E: From<Error>>(
        &mut self,
        work: impl FnOnce(&mut Self) -> Result<T, E>,
    ) -> Result<T, E> {
        AnsiTransactionManager::begin_transaction(self.connection()).map_err(crate::classify)?;
        let result = work(self);
        if result.is_ok() {
            AnsiTransactionManager::commit_transaction(self.connection())
                .map_err(crate::classify)?;
        } else if let Err(error) = AnsiTransactionManager::rollback_transaction(self.connection()) {
            tracing::warn!(%error, "cannot roll back a savepoint; the transaction will not commit");
        }
        result
    }
}

impl Store for PostgresTx {
    fn insert(&mut self, jobs: &[CheckedJob]) -> Result<Vec<Receipt>> {
        self.0.call(|session| session.insert(jobs))
    }

    fn claim(&mut self, claim: &Claim) -> Result<Vec<LeasedJob>> {
        self.0.call(|session| session.claim(claim))
    }

    fn extend(&mut self, leases: &[Lease], ttl: LeaseTtl) -> Result<Vec<Fenced>> {
        self.0.call(|session| session.extend(leases, ttl))
    }

    fn settle(&mut self, settlements: &[Settlement]) -> Result<Vec<Fenced>> {
        self.0.call(|session| session.settle(settlements))
    }

    fn fanout(&mut self) -> Option<&mut dyn FanoutStore> {
        Some(self)
    }

    fn last_failure(&mut self) -> LastFailure {
        last_failure(self.connection()).map_or(LastFailure::Nothing, LastFailure::Failed)
    }
}

impl FanoutStore for PostgresTx {
    fn insert_event(&mut self, event: &CheckedEvent) -> Result<Receipt> {
        self.0.call(|session| session.insert_event(event))
    }

    fn take_page(&mut self, job: JobId) -> Result<Option<Vec<u8>>> {
        self.0.call(|session| session.take_page(job))
    }
}

impl DeadLetterStore for PostgresTx {
    fn replay_batch(&mut self, sweep: &Sweep) -> Result<Vec<Position>> {
        self.0
            .call(|session| session.sweep(Disposal::Replay, sweep))
    }

    fn purge_batch(&mut self, sweep: &Sweep) -> Result<Vec<Position>> {
        self.0.call(|session| session.sweep(Disposal::Purge, sweep))
    }
}

impl Steer for PostgresTx {
    fn cancel(&mut self, id: JobId, force: bool) -> Result<Cancelled> {
        self.0.call(|session| session.cancel(id, force))
    }

    fn run_now(&mut self, id: JobId) -> Result<RanNow> {
        self.0.call(|session| session.run_now(id))
    }

    fn set_paused(&mut self, name: &Name, paused: bool) -> Result<bool> {
        self.0.call(|session| session.set_paused(name, paused))
    }

    fn prune_batch(&mut self, sweep: &KeySweep) -> Result<Vec<Timestamp>> {
        self.0.call(|session| session.prune(sweep))
    }
}

/// Both transactions read in the same way; `reader` is the path to the one that does it.
macro_rules! inspect {
    ($tx:ty $(, $reader:tt)?) => {
        impl Inspect for $tx {
            fn now(&mut self) -> Result<Timestamp> {
                self$(.$reader)?.call(|session| session.now())
            }

            fn outbox_id(&mut self) -> Result<u64> {
                Ok(self$(.$reader)?.shared.id)
            }

            fn stats(&mut self) -> Result<Stats> {
                self$(.$reader)?.call(|session| session.stats())
            }

            fn scan_jobs(&mut self, scan: &Scan<JobFilter>) -> Result<Vec<QueuedJob>> {
                self$(.$reader)?.call(|session| session.scan_jobs(scan))
            }

            fn scan_dead(&mut self, scan: &Scan<DeadFilter>) -> Result<Vec<DeadLetter>> {
                self$(.$reader)?.call(|session| session.scan_dead(scan))
            }

            fn next_due(&mut self, kinds: &[Kind]) -> Result<Option<Timestamp>> {
                self$(.$reader)?.call(|session| session.next_due(kinds))
            }
        }
    };
}

inspect!(PostgresReadTx);
inspect!(PostgresTx, 0);
