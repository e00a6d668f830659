//! Putting jobs and events inside a transaction.

use crate::backend::{CheckedEvent, CheckedJob};
use crate::{Error, ErrorKind, Event, FanoutStore, NewJob, Receipt, Result, Store};

/// Puts, on any write transaction or borrowed connection.
pub trait StoreExt: Store {
    /// Puts one job: a [`NewJob`], or a reference to a typed job.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Invalid`] and [`ErrorKind::Conflict`] write nothing and leave the transaction
    /// usable. Return any other error from the transaction.
    fn put(&mut self, job: impl Into<NewJob>) -> Result<Receipt> {
        only(self.insert(&[CheckedJob::new(job)?])?)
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
        self.insert(&CheckedJob::all(jobs)?)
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
