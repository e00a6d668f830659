//! Where messages go, and the worker that sends them there.

use std::sync::Arc;

use storage_core::Transactor;
use storage_core::worker::{Backoff, HandlerResult, IntoRoute, Worker, WorkerBuilder};

use crate::{Defaults, Message};

/// A system that a relay passes jobs on to.
pub trait Sink: Send + Sync + 'static {
    /// The settings of its worker.
    const DEFAULTS: Defaults = Defaults::STANDARD;

    /// Sends `message`, and returns `Ok` only once the receiver has confirmed it. The job is then
    /// done, and the next of its ordering key can be sent.
    ///
    /// Calls run side by side, but never two of one ordering key. The future is dropped at the
    /// worker's timeout. A message can come again, with the same [id](Message::id).
    ///
    /// # Errors
    ///
    /// Any error is retried with backoff. [`Failure`](storage_core::worker::Failure) has the other
    /// choices. Its text is stored and logged, so keep secrets out of it.
    fn send(&self, message: Message) -> impl Future<Output = HandlerResult> + Send;
}

/// Describes a worker that sends the jobs of `route` to `sink`, and dispatches fan-out.
///
/// Use [`Route::matching`](storage_core::worker::Route::matching) for a prefix, and
/// [`hold_key`](storage_core::worker::Route::hold_key) if no job may overtake one that has failed
/// for good. The worker needs a tokio runtime with its I/O and its timer.
pub fn worker<D: Transactor, S: Sink>(
    store: D,
    route: impl IntoRoute,
    sink: S,
) -> WorkerBuilder<D> {
    let (sink, defaults) = (Arc::new(sink), S::DEFAULTS);
    Worker::builder(store)
        .concurrency(defaults.concurrency)
        .batch(defaults.batch)
        .lease(defaults.lease)
        .timeout(defaults.timeout)
        .max_attempts(defaults.max_attempts)
        .backoff(Backoff::new(defaults.backoff, defaults.max_backoff))
        .dispatch_fanout()
        .handle_async(route, move |_, context| {
            let sink = Arc::clone(&sink);
            async move { sink.send(Message::new(context)).await }
        })
}
