//! The blocking calls, moved off a tokio executor.

use std::future::Future;

use super::put::only;
use crate::backend::CheckedJob;
use crate::{Error, ErrorKind, NewJob, Receipt, Result, Transactor};

/// Calls that run on tokio's blocking pool, on any [`Transactor`].
///
/// A transaction begins and ends within one blocking task. If its future is dropped after the first
/// poll, it still runs to its commit or rollback; none is ever left open.
///
/// # Errors
///
/// Each fails as its blocking form does, and with [`ErrorKind::Misuse`] outside a running runtime.
#[allow(clippy::missing_errors_doc, reason = "stated once, on the trait")]
pub trait AsyncOutbox: Transactor {
    /// [`Outbox::put`](crate::Outbox::put).
    fn put_async(&self, job: impl Into<NewJob>) -> impl Future<Output = Result<Receipt>> + Send {
        let job = CheckedJob::new(job);
        self.call_async(move |store| only(store.commit_jobs(vec![job?])?))
    }

    /// [`Transactor::write`].
    fn write_async<T, E>(
        &self,
        work: impl FnOnce(&mut Self::Tx) -> Result<T, E> + Send + 'static,
    ) -> impl Future<Output = Result<T, E>> + Send
    where
        T: Send + 'static,
        E: From<Error> + Send + 'static,
    {
        self.call_async(|store| store.write(work))
    }

    /// Any other blocking call on the store, such as `|store| store.stats()`.
    fn call_async<T, E>(
        &self,
        call: impl FnOnce(&Self) -> Result<T, E> + Send + 'static,
    ) -> impl Future<Output = Result<T, E>> + Send
    where
        T: Send + 'static,
        E: From<Error> + Send + 'static,
    {
        let store = self.clone();
        async move {
            let (span, events) = (tracing::Span::current(), current_dispatcher());
            let task = runtime()?.spawn_blocking(move || {
                tracing::dispatcher::with_default(&events, || span.in_scope(|| call(&store)))
            });
            task.await
                .unwrap_or_else(|error| match error.try_into_panic() {
                    Ok(panic) => std::panic::resume_unwind(panic),
                    Err(_) => {
                        Err(Error::new(ErrorKind::Misuse, "the tokio runtime has shut down").into())
                    }
                })
        }
    }
}

impl<D: Transactor> AsyncOutbox for D {}

fn current_dispatcher() -> tracing::Dispatch {
    tracing::dispatcher::get_default(Clone::clone)
}

pub(crate) fn runtime() -> Result<tokio::runtime::Handle> {
    tokio::runtime::Handle::try_current().map_err(|source| {
        let message = "there is no tokio runtime here; make this call from within one";
        Error::with_source(ErrorKind::Misuse, message, source)
    })
}
