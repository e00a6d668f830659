//! A store whose backend is chosen at run time.

use std::sync::Arc;

use crate::backend::CheckedJob;
use crate::{
    Error, ErrorKind, Owner, ReadTransaction, Receipt, Result, Transaction, Transactor, Watch,
};

/// Any [`Transactor`], with its type erased.
///
/// ```
/// use storage_core::AnyStore;
/// use storage_core::prelude::*;
///
/// fn open(url: &str) -> Result<AnyStore, String> {
///     match url.split_once(':') {
///         Some(("memory", _)) => Ok(AnyStore::new(storage_memory::MemoryStore::new())),
///         // Some(("sqlite", _)) => ...
///         _ => Err(format!("no backend for {url}")),
///     }
/// }
///
/// let store = open("memory:")?;
/// store.write(|tx| tx.put(NewJob::new("email.send", "hello")))?;
/// assert_eq!(store.stats()?.counts.available, 1);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct AnyStore {
    store: Arc<dyn Erased>,
    /// The owner of every transaction, whichever its caller names.
    owner: Option<Owner>,
}

impl AnyStore {
    /// Erases the type of `store`.
    pub fn new(store: impl Transactor) -> Self {
        Self {
            store: Arc::new(store),
            owner: None,
        }
    }

    /// Makes every transaction of this handle and its clones one of `owner`.
    pub(crate) fn owned_by(self, owner: Owner) -> Self {
        Self {
            owner: Some(owner),
            ..self
        }
    }
}

impl std::fmt::Debug for AnyStore {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("AnyStore").finish_non_exhaustive()
    }
}

/// Why a transaction did not commit. The closure's own error is kept outside, with its type.
enum Abort {
    Work,
    Store(Error),
}

impl From<Error> for Abort {
    fn from(error: Error) -> Self {
        Self::Store(error)
    }
}

type Work<'a, Tx> = &'a mut dyn FnMut(&mut Tx) -> Result<(), Abort>;

trait Erased: Send + Sync {
    fn erased_write(&self, owner: Owner, work: Work<'_, dyn Transaction>) -> Result<(), Abort>;
    fn erased_read(&self, owner: Owner, work: Work<'_, dyn ReadTransaction>) -> Result<(), Abort>;
    fn erased_watch(&self) -> Watch;
    fn erased_commit_jobs(&self, jobs: Vec<CheckedJob>) -> Result<Vec<Receipt>>;
}

impl<D: Transactor> Erased for D {
    fn erased_write(&self, owner: Owner, work: Work<'_, dyn Transaction>) -> Result<(), Abort> {
        self.write_as(owner, |tx| work(tx.as_dyn()))
    }

    fn erased_read(&self, owner: Owner, work: Work<'_, dyn ReadTransaction>) -> Result<(), Abort> {
        self.read_as(owner, |tx| work(tx.as_dyn_read()))
    }

    fn erased_watch(&self) -> Watch {
        self.watch()
    }

    fn erased_commit_jobs(&self, jobs: Vec<CheckedJob>) -> Result<Vec<Receipt>> {
        self.commit_jobs(jobs)
    }
}

/// Carries a typed closure and its result through an untyped `transaction`.
fn through<Tx: ?Sized, T, E: From<Error>>(
    transaction: impl FnOnce(Work<'_, Tx>) -> Result<(), Abort>,
    work: impl FnOnce(&mut Tx) -> Result<T, E>,
) -> Result<T, E> {
    let (mut work, mut result) = (Some(work), None);
    let ended = transaction(&mut |tx| {
        result = work.take().map(|work| work(tx));
        if matches!(result, Some(Ok(_))) {
            Ok(())
        } else {
            Err(Abort::Work)
        }
    });
    match (ended, result) {
        (_, Some(Err(error))) => Err(error),
        (Err(Abort::Store(error)), _) => Err(error.into()),
        (Ok(()), Some(value)) => value,
        _ => Err(Error::new(ErrorKind::Other, "the backend did not run the transaction").into()),
    }
}

impl Transactor for AnyStore {
    type Tx = dyn Transaction;
    type ReadTx = dyn ReadTransaction;

    fn write<T, E: From<Error>>(
        &self,
        work: impl FnOnce(&mut Self::Tx) -> Result<T, E>,
    ) -> Result<T, E> {
        self.write_as(Owner::Application, work)
    }

    fn read<T, E: From<Error>>(
        &self,
        work: impl FnOnce(&mut Self::ReadTx) -> Result<T, E>,
    ) -> Result<T, E> {
        self.read_as(Owner::Application, work)
    }

    fn write_as<T, E: From<Error>>(
        &self,
        owner: Owner,
        work: impl FnOnce(&mut Self::Tx) -> Result<T, E>,
    ) -> Result<T, E> {
        let owner = self.owner.unwrap_or(owner);
        through(|work| self.store.erased_write(owner, work), work)
    }

    fn read_as<T, E: From<Error>>(
        &self,
        owner: Owner,
        work: impl FnOnce(&mut Self::ReadTx) -> Result<T, E>,
    ) -> Result<T, E> {
        let owner = self.owner.unwrap_or(owner);
        through(|work| self.store.erased_read(owner, work), work)
    }

    fn watch(&self) -> Watch {
        self.store.erased_watch()
    }

    fn commit_jobs(&self, jobs: Vec<CheckedJob>) -> Result<Vec<Receipt>> {
        self.store.erased_commit_jobs(jobs)
    }
}
