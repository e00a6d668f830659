//! The calls that every async driver shares.

use std::pin::Pin;
use std::{fmt, slice};

use storage_core::backend::{CheckedEvent, CheckedJob};
use storage_core::{Event, NewJob, Receipt, Result};

use super::{check_size, first};
use crate::Producer;

pub(super) type Storing<'a> = Pin<Box<dyn Future<Output = Result<Vec<Receipt>>> + Send + 'a>>;

/// A driver's connection or transaction.
pub(super) trait Adapter: Send {
    /// Stores `jobs`, and `pages` for the first of them, by one statement.
    fn store<'a>(
        &'a mut self,
        producer: &'a Producer,
        jobs: &'a [CheckedJob],
        pages: &'a [Vec<u8>],
    ) -> Storing<'a>;
}

/// One put on an async driver's connection, from one of a [`Producer`]'s `on_` methods.
///
/// A call joins the open transaction, or commits on its own if there is none. It writes by one
/// statement, so if its future is dropped, either all of it has happened or none.
///
/// # Errors
///
/// Each call fails as its namesake in [`StoreExt`](storage_core::StoreExt) does, with the driver's
/// error as the source. A batch past [`PUT_BYTES`](crate::PUT_BYTES) is
/// [`Invalid`](storage_core::ErrorKind::Invalid).
pub struct AsyncPuts<'a> {
    producer: &'a Producer,
    adapter: Box<dyn Adapter + 'a>,
}

#[allow(clippy::missing_errors_doc, reason = "stated once, on the type")]
impl<'a> AsyncPuts<'a> {
    pub(super) fn new(producer: &'a Producer, adapter: impl Adapter + 'a) -> Self {
        Self {
            producer,
            adapter: Box::new(adapter),
        }
    }

    /// Puts one job: a [`NewJob`], or a reference to a typed job.
    pub fn put(self, job: impl Into<NewJob>) -> impl Future<Output = Result<Receipt>> + Send {
        let job = CheckedJob::new(job);
        async move { first(self.insert(&[job?]).await?) }
    }

    /// Puts all of `jobs` or none, and returns their receipts in order.
    pub fn put_all(
        self,
        jobs: impl IntoIterator<Item = impl Into<NewJob>>,
    ) -> impl Future<Output = Result<Vec<Receipt>>> + Send {
        let jobs = CheckedJob::all(jobs);
        async move { self.insert(&jobs?).await }
    }

    /// Stores `event` with all its targets.
    pub fn publish(self, event: Event) -> impl Future<Output = Result<Receipt>> + Send {
        let event = CheckedEvent::new(event);
        async move { self.insert_event(&event?).await }
    }

    /// [`put_all`](Self::put_all), for jobs that are checked already.
    /// It lets the conformance kit put through a driver, and is not part of the API.
    #[doc(hidden)]
    pub async fn insert(mut self, jobs: &[CheckedJob]) -> Result<Vec<Receipt>> {
        check_size(jobs)?;
        if jobs.is_empty() {
            return Ok(Vec::new());
        }
        self.adapter.store(self.producer, jobs, &[]).await
    }

    /// [`publish`](Self::publish), for an event that is checked already.
    /// It lets the conformance kit put through a driver, and is not part of the API.
    #[doc(hidden)]
    pub async fn insert_event(mut self, event: &CheckedEvent) -> Result<Receipt> {
        let job = slice::from_ref(&event.job);
        first(self.adapter.store(self.producer, job, &event.pages).await?)
    }
}

impl fmt::Debug for AsyncPuts<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AsyncPuts")
            .field("producer", self.producer)
            .finish_non_exhaustive()
    }
}
