//! Async handlers, and the worker as a future.

use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;

use tokio::runtime::{Builder, Handle, Runtime};
use tracing::Instrument;

use super::call::{Call, Endings};
use super::{Engine, no_thread};
use crate::api::asynchronous::runtime;
use crate::worker::handler::{AsyncFn, Runner};
use crate::worker::{Failure, Report};
use crate::{Error, ErrorKind, Result};

/// Runs its function when dropped.
struct OnDrop<F: FnOnce()>(Option<F>);

impl<F: FnOnce()> OnDrop<F> {
    fn disarm(&mut self) {
        self.0 = None;
    }
}

impl<F: FnOnce()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(|run| run());
    }
}

impl Engine {
    fn has_async_handlers(&self) -> bool {
        self.plan
            .lanes
            .iter()
            .any(|lane| matches!(lane.runner, Runner::Async(_)))
    }

    /// Takes the caller's runtime for the async handlers, unless there is one already.
    pub(super) fn adopt_runtime(&self) -> Result<()> {
        if self.runtime.get().is_none() && self.has_async_handlers() {
            let runtime = runtime()?;
            self.runtime.get_or_init(|| runtime);
        }
        Ok(())
    }

    /// A way for an inline run to drive any call to its end.
    pub(super) fn inline_runner(&self) -> Result<impl Fn(&Call) -> Endings> {
        let runtime = self.has_async_handlers().then(own_runtime).transpose()?;
        Ok(
            move |call: &Call| match (&self.plan.lanes[call.lane].runner, &runtime) {
                (Runner::Async(start), Some(runtime)) => {
                    runtime.block_on(self.run_task(call, start))
                }
                _ => self.run_blocking(call),
            },
        )
    }

    pub(in crate::worker) async fn run_async(
        self: Arc<Self>,
        shutdown: impl Future<Output = ()>,
    ) -> Result<Report> {
        self.adopt_runtime()?;
        let (sender, receiver) = tokio::sync::oneshot::channel();
        let engine = Arc::clone(&self);
        // Not the blocking pool, whose threads a runtime waits for when it shuts down.
        let thread = std::thread::Builder::new().name("outbox-run".to_owned());
        thread
            .spawn(move || sender.send(engine.run()).is_ok())
            .map_err(no_thread)?;

        let mut drain = Some(OnDrop(Some(|| self.drain(self.plan.drain_timeout))));
        let (mut shutdown, mut receiver) = (pin!(shutdown), pin!(receiver));
        let ended = poll_fn(|task| {
            drain.take_if(|_| shutdown.as_mut().poll(task).is_ready());
            receiver.as_mut().poll(task)
        });
        ended
            .await
            .unwrap_or_else(|_| Err(Error::new(ErrorKind::Other, "the worker's thread panicked")))
    }

    pub(super) fn spawn_task(self: &Arc<Self>, call: Call) {
        let (engine, watcher) = (Arc::clone(self), Arc::clone(self));
        // Only a runtime that shuts down, or a panic in a hook, drops the task before its end.
        let mut dropped = OnDrop(Some(move || {
            let error = Error::new(
                ErrorKind::Misuse,
                "a handler's task was dropped; drain the worker before its runtime ends",
            );
            watcher.end(&mut watcher.lock(), Some(error));
        }));
        let task = async move {
            if let Runner::Async(start) = &engine.plan.lanes[call.lane].runner {
                let endings = engine.run_task(&call, start).await;
                engine.launch(engine.finish(call, endings), false);
            }
            dropped.disarm();
        };
        if let Some(runtime) = self.runtime.get() {
            runtime.spawn(task);
        }
    }

    /// Runs the handler until it ends or is cancelled, and then drops it.
    async fn run_task(&self, call: &Call, start: &AsyncFn) -> Endings {
        let (spans, span) = self.spans(call);
        let mut handler = pin!(async { start(&call.attempts).await }.instrument(span));
        let guarded = poll_fn(|task| {
            if call
                .attempts
                .iter()
                .all(|attempt| attempt.poll_cancelled(task.waker()))
            {
                return Poll::Ready(call.fail_all("the handler was cancelled".into()));
            }
            catch_unwind(AssertUnwindSafe(|| handler.as_mut().poll(task)))
                .unwrap_or_else(|panic| Poll::Ready(call.fail_all(Failure::panicked(&*panic))))
        });
        let timed_out = |_| call.fail_all(Failure::timed_out(&self.plan.lanes[call.lane].policy));
        let endings = tokio::time::timeout_at(call.deadline().into(), guarded).await;
        Endings {
            spans,
            endings: endings.unwrap_or_else(timed_out),
        }
    }
}

fn own_runtime() -> Result<Runtime> {
    if Handle::try_current().is_ok() {
        let message = "`run_due` would block this runtime; use `run_async` with `Until::Idle`";
        return Err(Error::new(ErrorKind::Misuse, message));
    }
    Builder::new_current_thread()
        .enable_all()
        .build()
        .map_err(no_thread)
}
