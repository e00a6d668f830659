//! Putting jobs, events and workflows inside a transaction.

use crate::backend::CheckedEvent;
use crate::job::options::Puts;
use crate::store::editor::edit;
use crate::workflow::definition::CheckedWorkflow;
use crate::{Error, ErrorKind, Event, FanoutStore, NewJob, Receipt, Result, Store};
use crate::{Owner, Transactor, Workflow, WorkflowReceipt, editing, workflow};

/// Puts, on any write transaction or borrowed connection.
pub trait StoreExt: Store {
    /// Puts one job: a [`NewJob`], or a reference to a typed job.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Invalid`] and [`ErrorKind::Conflict`] write nothing and leave the transaction
    /// usable. So does a job with an expiry or a coalescing key that is [`ErrorKind::Unsupported`]
    /// on this backend, or [`ErrorKind::NotMigrated`] on format 1. Return any other error from the
    /// transaction.
    fn put(&mut self, job: impl Into<NewJob>) -> Result<Receipt> {
        only(self.put_all([job])?)
    }

    /// Puts all of `jobs` or none, and returns their receipts in order.
    ///
    /// # Errors
    ///
    /// As [`put`](Self::put).
    fn put_all(
        &mut self,
        jobs: impl IntoIterator<Item = impl Into<NewJob>>,
    ) -> Result<Vec<Receipt>> {
        Puts::new(jobs)?.store(self)
    }

    /// Stores `workflow` with all its jobs.
    ///
    /// # Errors
    ///
    /// As [`put`](Self::put). A cycle or an unknown step is [`ErrorKind::Invalid`].
    fn put_workflow(&mut self, workflow: Workflow) -> Result<WorkflowReceipt> {
        CheckedWorkflow::new(workflow)?.store(self)
    }

    /// Stores `event` with all its targets. The receipt is that of the job that stands for it until
    /// a worker has dispatched it.
    ///
    /// # Errors
    ///
    /// As [`put`](Self::put), and [`ErrorKind::Unsupported`] on a backend without fan-out.
    fn publish(&mut self, event: Event) -> Result<Receipt> {
        fanout_of(self)?.insert_event(&CheckedEvent::new(event)?)
    }
}

impl<S: Store + ?Sized> StoreExt for S {}

impl Puts {
    fn store<S: Store + ?Sized>(self, tx: &mut S) -> Result<Vec<Receipt>> {
        match self {
            Self::Plain(jobs) => tx.insert(&jobs),
            Self::WithOptions(puts) => edit(tx, |tx| editing::put::put_all(tx, puts)),
        }
    }

    /// Stores them in a transaction of their own.
    pub(super) fn commit(self, store: &impl Transactor) -> Result<Vec<Receipt>> {
        match self {
            Self::Plain(jobs) => store.commit_jobs(jobs),
            Self::WithOptions(_) => store.write_as(Owner::Call, |tx| self.store(tx)),
        }
    }
}

impl CheckedWorkflow {
    pub(super) fn store<S: Store + ?Sized>(self, tx: &mut S) -> Result<WorkflowReceipt> {
        edit(tx, |tx| workflow::put::put(tx, self))
    }
}

pub(crate) fn fanout_of<S: Store + ?Sized>(store: &mut S) -> Result<&mut dyn FanoutStore> {
    store
        .fanout()
        .ok_or_else(|| Error::classified(ErrorKind::Unsupported, "it has no fan-out"))
}

/// The one result of a call with one item.
pub(crate) fn only<T>(results: Vec<T>) -> Result<T> {
    <[T; 1]>::try_from(results)
        .map(|[result]| result)
        .map_err(|results| {
            let message = format!("the backend gave {} results for one item", results.len());
            Error::new(ErrorKind::Other, message)
        })
}
