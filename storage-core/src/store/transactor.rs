//! A handle on a store, and its transactions.

use std::any::Any;

use crate::backend::CheckedJob;
use crate::{DeadLetterStore, Error, Inspect, Owner, Receipt, Result, Steer, Store, Watch};

/// A handle on a store. Clones are cheap and share everything.
///
/// Code that is generic over it works on every backend, and keeps its own error type:
///
/// ```
/// use storage_core::prelude::*;
///
/// #[derive(Debug, thiserror::Error)]
/// enum ShopError {
///     #[error("out of stock")]
///     OutOfStock,
///     #[error(transparent)]
///     Store(#[from] storage_core::Error),
/// }
///
/// fn place<T: Transactor>(db: &T, in_stock: bool) -> Result<(), ShopError> {
///     db.write(|tx| {
///         tx.put(NewJob::new("receipt.send", "order 17"))?;
///         if in_stock { Ok(()) } else { Err(ShopError::OutOfStock) }
///     })
/// }
///
/// let store = storage_memory::MemoryStore::new();
/// assert!(place(&store, false).is_err());
/// place(&store, true)?;
/// assert_eq!(store.stats()?.counts.total(), 1);
/// # Ok::<(), ShopError>(())
/// ```
pub trait Transactor: Clone + Send + Sync + 'static {
    /// A write transaction.
    type Tx: Transaction + ?Sized;

    /// A read transaction.
    type ReadTx: ReadTransaction + ?Sized;

    /// Runs `work` once, in a transaction that commits if it returns `Ok`.
    ///
    /// # Contract
    ///
    /// On `Err` or a panic the transaction rolls back, and the next one works. A failed rollback
    /// never hides the first error. The clock is read after any lock is won. Re-entering this
    /// handle or a clone, where that would deadlock, fails at once with
    /// [`ErrorKind::Misuse`](crate::ErrorKind::Misuse).
    ///
    /// Checked by `transaction::commits_every_call`, `transaction::error_rolls_back_every_call`,
    /// `transaction::panic_rolls_back`, `transaction::re_entry_never_deadlocks`,
    /// `transaction::clock_is_read_after_the_lock`, `transaction::outboxes_are_separate`,
    /// `durability::everything_committed_survives` and `model::*`.
    ///
    /// # Errors
    ///
    /// That of `work`, or of beginning or committing.
    fn write<T, E: From<Error>>(
        &self,
        work: impl FnOnce(&mut Self::Tx) -> Result<T, E>,
    ) -> Result<T, E>;

    /// Runs `work` once, on one snapshot that holds nothing uncommitted.
    ///
    /// Checked by `transaction::read_sees_nothing_uncommitted`,
    /// `transaction::read_sees_one_snapshot` and `race::no_reader_sees_half_a_transaction`.
    ///
    /// # Errors
    ///
    /// That of `work`, or of beginning.
    fn read<T, E: From<Error>>(
        &self,
        work: impl FnOnce(&mut Self::ReadTx) -> Result<T, E>,
    ) -> Result<T, E>;

    /// Like [`write`](Self::write), under the time limits that the backend has for `owner`.
    ///
    /// Checked by `transaction::every_owner_commits_and_rolls_back`.
    ///
    /// # Errors
    ///
    /// As [`write`](Self::write). Passing a limit is a retryable error.
    fn write_as<T, E: From<Error>>(
        &self,
        _owner: Owner,
        work: impl FnOnce(&mut Self::Tx) -> Result<T, E>,
    ) -> Result<T, E> {
        self.write(work)
    }

    /// Like [`read`](Self::read), under the time limits that the backend has for `owner`.
    ///
    /// Checked by `transaction::every_owner_commits_and_rolls_back`.
    ///
    /// # Errors
    ///
    /// As [`read`](Self::read). Passing a limit is a retryable error.
    fn read_as<T, E: From<Error>>(
        &self,
        _owner: Owner,
        work: impl FnOnce(&mut Self::ReadTx) -> Result<T, E>,
    ) -> Result<T, E> {
        self.read(work)
    }

    /// A new watch, which wakes when any handle on this outbox commits work that may be claimable.
    ///
    /// # Contract
    ///
    /// A backend keeps a [`Changes`](crate::backend::Changes). It must notify it after a commit that
    /// lets a claim take a job that none could take before, or that stores a job which only time
    /// holds back, and may after any other. A missed signal costs latency, never a job.
    ///
    /// Checked by `watch::*`.
    fn watch(&self) -> Watch;

    /// Stores `jobs` in a transaction of their own. A backend may let concurrent callers share a
    /// commit, if each returns after its own jobs are committed and no conflict fails another.
    ///
    /// Checked by `put::receipts_are_in_input_order`, `put::large_batch_is_atomic` and
    /// `race::each_unique_key_has_one_creator`.
    ///
    /// # Errors
    ///
    /// As [`write`](Self::write) and [`Store::insert`].
    fn commit_jobs(&self, jobs: Vec<CheckedJob>) -> Result<Vec<Receipt>> {
        self.write_as(Owner::Call, |tx| tx.insert(&jobs))
    }
}

/// Everything that a write transaction can do. It is implemented for every type that has the parts.
pub trait Transaction: Store + DeadLetterStore + Steer + Inspect + Any {
    /// This transaction with its type erased.
    fn as_dyn(&mut self) -> &mut dyn Transaction;
}

impl<T: Store + DeadLetterStore + Steer + Inspect + Any> Transaction for T {
    fn as_dyn(&mut self) -> &mut dyn Transaction {
        self
    }
}

impl dyn Transaction {
    /// The backend's own transaction, if it is a `T`: the way to its connection.
    pub fn downcast_mut<T: Transaction>(&mut self) -> Option<&mut T> {
        (self as &mut dyn Any).downcast_mut()
    }
}

/// Everything that a read transaction can do. It is implemented for every [`Inspect`].
pub trait ReadTransaction: Inspect + Any {
    /// This transaction with its type erased.
    fn as_dyn_read(&mut self) -> &mut dyn ReadTransaction;
}

impl<T: Inspect + Any> ReadTransaction for T {
    fn as_dyn_read(&mut self) -> &mut dyn ReadTransaction {
        self
    }
}

impl dyn ReadTransaction {
    /// The backend's own transaction, if it is a `T`: the way to its connection.
    pub fn downcast_mut<T: ReadTransaction>(&mut self) -> Option<&mut T> {
        (self as &mut dyn Any).downcast_mut()
    }
}
