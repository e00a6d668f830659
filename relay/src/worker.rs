//! The worker that sends jobs to a sink.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use storage_core::Transactor;
use storage_core::worker::{Backoff, BatchLimits, IntoRoute, Worker, WorkerBuilder};

use crate::{Message, Sending, Settings, Sink};

const PIPELINE_BYTES: usize = 2 << 20;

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
    worker_with(store, route, sink, S::DEFAULTS)
}

/// [`worker()`], with `settings` in place of the sink's [defaults](Sink::DEFAULTS).
pub fn worker_with<D: Transactor>(
    store: D,
    route: impl IntoRoute,
    sink: impl Sink,
    settings: Settings,
) -> WorkerBuilder<D> {
    let worker = Worker::builder(store)
        .concurrency(settings.concurrency)
        .auto_batch()
        .lease(settings.lease)
        .timeout(settings.timeout)
        .max_attempts(settings.max_attempts)
        .backoff(Backoff::new(settings.backoff, settings.max_backoff))
        .dispatch_fanout();
    let sink = Arc::new(sink);
    match settings.sending {
        Sending::Singly => worker.handle_async(route, move |_, context| {
            let sink = Arc::clone(&sink);
            async move { sink.send(Message::new(context)).await }
        }),
        Sending::Pipelined(jobs) => {
            let limits = BatchLimits::new(jobs.max(1), PIPELINE_BYTES, Duration::ZERO);
            worker.handle_batch_async(route, limits, move |jobs| {
                let sink = Arc::clone(&sink);
                async move {
                    let sends = FuturesUnordered::new();
                    for (_, context) in jobs {
                        let (id, sink) = (context.id(), &sink);
                        sends.push(async move { (id, sink.send(Message::new(context)).await) });
                    }
                    Ok(sends.collect().await)
                }
            })
        }
    }
}
