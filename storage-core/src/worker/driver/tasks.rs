//! Async handlers as tokio tasks, and the worker as a future.

use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;

use tokio::runtime::{Builder, Handle, Runtime};
use tracing::Instrument;

use super::calls::Endings;
use super::engine::Engine;
use super::threads::{Caller, no_thread};
use crate::api::asynchronous::runtime;
use crate::worker::call::{Call, Ending};
use crate::worker::failure::Failure;
use crate::worker::handler::{AsyncFn, Runner};
use crate::worker::report::Report;
use crate::{Error, ErrorKind, Result};

/// Drains the worker when dropped.
struct DrainGuard<'a>(&'a Engine);

impl Drop for DrainGuard<'_> {
    fn drop(&mut self) {
        self.0.drain(self.0.settings.drain_timeout);
    }
}

/// A call on its way through a task. Only a runtime that shuts down, or a panic outside the
/// handler, drops it before it `is_reported`.
struct TaskCall {
    engine: Arc<Engine>,
    call: Call,
    is_reported: bool,
}

impl TaskCall {
    async fn run(mut self) {
        let (engine, call) = (&self.engine, &self.call);
        let endings = match &engine.runners[call.route] {
            Runner::Async(handler) => engine.run_task(call, handler).await,
            _ => Endings::interrupted(call),
        };
        engine.dispatch_calls(engine.end_call(call, endings), Caller::Other);
        self.is_reported = true;
    }
}

impl Drop for TaskCall {
    fn drop(&mut self) {
        if self.is_reported {
            return;
        }
        let engine = &self.engine;
        if std::thread::panicking() {
            return engine.end_after_panic();
        }
        engine.lock().machine.on_runtime_gone(engine.now());
        let mut shared = engine.end_call(&self.call, Endings::interrupted(&self.call));
        engine.wake_threads(&mut shared, engine.now());
    }
}

impl Engine {
    fn has_async_handlers(&self) -> bool {
        let is_async = |runner| matches!(runner, &Runner::Async(_));
        self.runners.iter().any(is_async)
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
            move |call: &Call| match (&self.runners[call.route], &runtime) {
                (Runner::Async(handler), Some(runtime)) => {
                    runtime.block_on(self.run_task(call, handler))
                }
                _ => self.run_blocking(call),
            },
        )
    }

    pub(crate) async fn run_async(
        self: Arc<Self>,
        shutdown: impl Future<Output = ()>,
    ) -> Result<Report> {
        self.adopt_runtime()?;
        let (sender, receiver) = tokio::sync::oneshot::channel();
        let engine = Arc::clone(&self);
        // Not the blocking pool, whose threads a runtime waits for when it shuts down.
        let thread = std::thread::Builder::new().name("outbox-run".to_owned());
        thread
            .spawn(move || {
                let result = engine.run();
                // Otherwise this thread could be closing the store while the process exits.
                drop(engine);
                sender.send(result).is_ok()
            })
            .map_err(no_thread)?;

        let mut drain = Some(DrainGuard(&self));
        let (mut shutdown, mut receiver) = (pin!(shutdown), pin!(receiver));
        let ended = poll_fn(|task| {
            if drain.is_some() && shutdown.as_mut().poll(task).is_ready() {
                drain = None;
            }
            receiver.as_mut().poll(task)
        });
        ended
            .await
            .unwrap_or_else(|_| Err(Error::new(ErrorKind::Other, "the worker's thread panicked")))
    }

    pub(super) fn spawn_task(self: &Arc<Self>, call: Call) {
        let task = TaskCall {
            engine: Arc::clone(self),
            call,
            is_reported: false,
        };
        if let Some(runtime) = self.runtime.get() {
            runtime.spawn(task.run());
        }
    }

    /// Starts the handler if it may, runs it until it ends or is cancelled, and then drops it.
    async fn run_task(&self, call: &Call, handler: &AsyncFn) -> Endings {
        let Some(deadline) = self.start(call) else {
            return Endings::interrupted(call);
        };
        let (spans, span) = self.spans(call);
        let mut running = pin!(async { handler(&call.attempts).await }.instrument(span));
        let guarded = poll_fn(|task| {
            let mut attempts = call.attempts.iter();
            if attempts.all(|attempt| attempt.poll_cancelled(task.waker())) {
                return Poll::Ready(call.all(Ending::Interrupted));
            }
            catch_unwind(AssertUnwindSafe(|| running.as_mut().poll(task))).unwrap_or_else(|panic| {
                Poll::Ready(call.all(Ending::CallFailed(Failure::panicked(&*panic))))
            })
        });
        // The machine would see the timeout too, unless a test has paused the runtime's clock.
        let timed_out = |_| {
            let timeout = self.settings.routes[call.route].policy.timeout;
            call.all(Ending::CallFailed(Failure::timed_out(timeout)))
        };
        let endings = tokio::time::timeout_at(deadline.into(), guarded).await;
        Endings {
            spans,
            endings: endings.unwrap_or_else(timed_out),
        }
    }

    /// Runs an async handler that has started, and that never waits.
    #[cfg(feature = "simulation")]
    pub(crate) fn invoke_ready_task(&self, call: &Call) -> Endings {
        let Runner::Async(handler) = &self.runners[call.route] else {
            return self.invoke(call);
        };
        self.in_spans(call, || {
            let mut task = std::task::Context::from_waker(std::task::Waker::noop());
            match handler(&call.attempts).as_mut().poll(&mut task) {
                Poll::Ready(endings) => endings,
                Poll::Pending => call.all(Ending::Interrupted),
            }
        })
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
