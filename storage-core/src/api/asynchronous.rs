//! The blocking calls, moved off a tokio executor.

use std::future::Future;
use std::time::{Duration, Instant};

use super::pace::Looker;
use super::put::only;
use super::wait::Waiter;
use super::workflows::WorkflowWaiter;
use crate::job::options::Puts;
use crate::{
    Error, ErrorKind, JobId, NewJob, Receipt, Result, Transactor, Waited, Watch, WorkflowStatus,
};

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
        let job = Puts::new([job]);
        self.call_async(move |store| only(job?.commit(store)?))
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

    /// [`Outbox::wait_for`](crate::Outbox::wait_for). It takes a thread only for each look at the
    /// job, and needs the runtime's timer. To drop its future ends the wait.
    fn wait_for_async(
        &self,
        id: JobId,
        timeout: Duration,
    ) -> impl Future<Output = Result<Waited>> + Send {
        wait_for(self.clone(), Waiter::new(id, timeout))
    }

    /// [`Outbox::wait_for_workflow`](crate::Outbox::wait_for_workflow), which holds a thread only
    /// while it looks at the store.
    fn wait_for_workflow_async(
        &self,
        id: &str,
        timeout: Duration,
    ) -> impl Future<Output = Result<Option<WorkflowStatus>>> + Send + use<Self> {
        let (store, waiter) = (self.clone(), WorkflowWaiter::new(id, timeout));
        async move { wait_for(store, waiter?).await }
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

async fn wait_for<D, L>(store: D, mut waiter: L) -> Result<L::Seen>
where
    D: Transactor,
    L: Looker<Seen: Send> + Send + 'static,
{
    // A watch can cost a thread and a connection, and many waits end at once.
    let mut watch = None::<Watch>;
    loop {
        let mark = watch.as_ref().map(Watch::mark);
        let look = move |store: &D| Result::<_>::Ok((waiter.look(store)?, waiter));
        waiter = match store.call_async(look).await? {
            (Some(waited), _) => return Ok(waited),
            (None, waiter) => waiter,
        };
        let (Some(own), Some(mark)) = (&watch, mark) else {
            watch = Some(store.call_async(|it| Result::<_>::Ok(it.watch())).await?);
            continue;
        };
        let rest = waiter
            .pace()
            .rest_until()
            .saturating_duration_since(Instant::now());
        if !rest.is_zero() {
            tokio::time::sleep(rest).await;
        }
        let patience = waiter
            .pace()
            .wake_by()
            .saturating_duration_since(Instant::now());
        let _ = tokio::time::timeout(patience, own.changed(mark)).await;
    }
}

fn current_dispatcher() -> tracing::Dispatch {
    tracing::dispatcher::get_default(Clone::clone)
}

pub(crate) fn runtime() -> Result<tokio::runtime::Handle> {
    tokio::runtime::Handle::try_current().map_err(|source| {
        let message = "there is no tokio runtime here; make this call from within one";
        Error::with_source(ErrorKind::Misuse, message, source)
    })
}
