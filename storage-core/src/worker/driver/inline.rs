//! The driver of `run_due`: every action in turn, on the calling thread.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;

use super::engine::Engine;
use crate::Result;
use crate::worker::machine::{Mode, Query};
use crate::worker::report::Report;

impl Engine {
    pub(crate) fn run_inline(&self) -> Result<Report> {
        #[cfg(feature = "tokio")]
        let run = self.inline_runner()?;
        #[cfg(not(feature = "tokio"))]
        let run = |call: &_| self.run_blocking(call);

        let mut shared = self.lock();
        shared.machine.on_run(Mode::Inline, self.now());
        while !shared.machine.has_error() {
            let now = self.now();
            shared = if let Some(call) = shared.machine.next_call(now) {
                drop(shared);
                self.end_call(&call, run(&call))
            } else if shared.machine.begin_round(now) {
                drop(shared);
                self.end_round(self.run_round())
            } else if let Some(query) = shared.machine.next_query(now) {
                drop(shared);
                self.end_query(self.run_query(query))
            } else {
                break;
            };
        }
        shared.machine.take_result()
    }

    /// Takes a worker that has only run inline off the list. The write has a thread of its own, so
    /// that a store which stalls cannot hold up a drop.
    pub(crate) fn leave_after_inline_runs(self: &Arc<Self>) {
        let mut shared = self.lock();
        let Some((status, deadline)) = shared.machine.on_dropped(self.now()) else {
            return;
        };
        drop(shared);
        let (engine, (is_writing, has_written)) = (Arc::clone(self), mpsc::channel::<()>());
        let leave = move || {
            let _until_it_ends = is_writing;
            drop(engine.end_query(engine.run_query(Query::Status(status))));
        };
        let Ok(thread) = thread::Builder::new()
            .name("outbox-worker".into())
            .spawn(leave)
        else {
            return;
        };
        let patience = deadline.saturating_duration_since(self.now());
        if has_written.recv_timeout(patience) == Err(RecvTimeoutError::Disconnected) {
            // So that the store's handles are dropped with the worker.
            drop(thread.join());
        }
    }
}
