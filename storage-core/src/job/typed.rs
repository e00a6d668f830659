//! Jobs as serde types.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::finite::Finite;
use crate::worker::Route;
use crate::{
    Error, ErrorKind, InspectExt, JobFilter, Kind, NewJob, Paging, QueuedJob, Result, Transactor,
    limits,
};

/// A type that is a job's payload, stored as JSON. A reference to it can be put as it is.
///
/// ```
/// use storage_core::prelude::*;
/// # let store = storage_memory::MemoryStore::new();
///
/// #[derive(serde::Serialize, serde::Deserialize)]
/// struct SendReceipt {
///     order: u64,
/// }
///
/// impl TypedJob for SendReceipt {
///     const NAME: &str = "receipt.send";
/// }
///
/// store.put(&SendReceipt { order: 17 })?;
/// store.put(SendReceipt { order: 18 }.job().unique_key("receipt-18"))?;
/// # Ok::<(), storage_core::Error>(())
/// ```
pub trait TypedJob: Serialize + DeserializeOwned + Send + 'static {
    /// The job's name.
    const NAME: &'static str;

    /// The payload's schema version. When its shape changes, add a type with the next version, and
    /// keep a handler for the old one until its jobs are gone.
    const VERSION: u32 = 1;

    /// The route on which a worker's handler takes this type.
    fn route() -> Route<Self> {
        Route::typed()
    }

    /// This value as a job, to give it a key, a delay or other options.
    ///
    /// A unique put compares the JSON text, so prefer `BTreeMap` to `HashMap`, whose order varies.
    /// A finite float arrives bit for bit. JSON has no other, so its put is [`ErrorKind::Invalid`].
    fn job(&self) -> NewJob {
        match serde_json::to_vec(&Finite(self)) {
            Ok(payload) => NewJob::new((Self::NAME, Self::VERSION), payload),
            Err(source) => {
                let message = format!(
                    "the {} job cannot be written as JSON ({source})",
                    Self::NAME
                );
                NewJob::failed(Error::with_source(ErrorKind::Invalid, message, source))
            }
        }
    }

    /// Every queued job of this type, oldest first: for a test to assert what was put.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Invalid`] if one does not decode, or if the store fails.
    fn queued(store: &impl Transactor) -> Result<Vec<Self>> {
        let filter = JobFilter::all().kind(&Kind::new(Self::NAME, Self::VERSION)?);
        let decode = |QueuedJob { job, .. }| {
            serde_json::from_slice(&job.payload).map_err(|source| {
                let message = format!("job {} does not decode as {}", job.id, job.kind);
                Error::with_source(ErrorKind::Invalid, message, source)
            })
        };
        store.read(|tx| {
            let (mut rows, mut paging) = (Vec::new(), Paging::limit(limits::PAGE_ROWS));
            loop {
                let page = tx.jobs(filter.clone(), paging)?;
                rows.extend(page.rows);
                match page.next {
                    Some(next) => paging = paging.after(next),
                    None => return rows.into_iter().rev().map(decode).collect(),
                }
            }
        })
    }
}

impl<T: TypedJob> From<&T> for NewJob {
    fn from(job: &T) -> Self {
        job.job()
    }
}
