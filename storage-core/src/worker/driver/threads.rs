//! The driver of `run`, on three kinds of thread.
//!
//! - The caller's thread never calls the store, and so can keep a drain's deadline.
//! - The supervisor takes rounds and queries, and sleeps until the next is due.
//! - Slot threads run blocking handlers. One that has run out of jobs takes the round itself,
//!   which saves two thread switches.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use super::engine::{Engine, Guard, Shared};
use crate::sync::wait_until;
use crate::time::after;
use crate::worker::call::{Call, LeaseProof, Start};
use crate::worker::machine::{Mode, Query};
use crate::worker::report::Report;
use crate::worker::settings::Execution;
use crate::{Error, ErrorKind, Result, Transactor, Wake, Watch};

/// A payload of up to this many bytes is freed under the engine's lock.
const QUICK_TO_FREE: usize = 64 << 10;

/// Who asks for calls to be dispatched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Caller {
    /// It is given a blocking call for itself, or counts as parked.
    SlotThread,
    Other,
}

/// A slot thread's next call.
pub(super) enum Assignment {
    /// It has yet to ask whether it may start.
    Dispatched(Call),
    Started(Call),
}

impl Engine {
    pub(crate) fn is_ready(&self) -> bool {
        self.lock().machine.is_ready()
    }

    pub(crate) fn drain(&self, timeout: Duration) {
        let (mut shared, now) = (self.lock(), self.now());
        shared.machine.on_drain(timeout, now);
        self.wake_threads(&mut shared, now);
    }

    pub(crate) fn stop(&self) {
        let (mut shared, now) = (self.lock(), self.now());
        shared.machine.on_stop(now);
        self.wake_threads(&mut shared, now);
    }

    pub(crate) fn run(self: &Arc<Self>) -> Result<Report> {
        #[cfg(feature = "tokio")]
        self.adopt_runtime()?;
        let watch = self.store.watch();
        let mut shared = self.lock();
        shared.machine.on_run(Mode::Background, self.now());
        shared.threads.watch = Some(watch.clone());
        let supervise = move |engine: &Arc<Self>| engine.supervise(&watch);
        if let Err(error) = self.spawn(&mut shared, "outbox-worker", supervise) {
            shared.machine.end(Some(error));
        }

        while !shared.machine.has_ended() {
            let now = self.now();
            match shared.machine.drain_timer(now) {
                Some(due) if due <= now => {
                    shared.machine.on_time(now);
                    self.wake_threads(&mut shared, now);
                    shared = self.deliver(shared);
                }
                timer => shared = wait_until(&self.ending, shared, timer),
            }
        }
        self.wake_threads(&mut shared, self.now());
        shared.threads.watch = None;
        while let Some(deadline) = shared.machine.departure_deadline()
            && self.now() < deadline
        {
            shared = wait_until(&self.ending, shared, Some(deadline));
        }
        let (result, is_at_rest) = (shared.machine.take_result(), shared.machine.is_at_rest());
        let handles = std::mem::take(&mut shared.threads.handles);
        drop(self.deliver(shared));
        if is_at_rest {
            // So that the store's handles are dropped by the time the run returns.
            for thread in handles {
                drop(thread.join());
            }
        }
        result
    }

    fn supervise(self: &Arc<Self>, watch: &Watch) {
        // Taken before the last poll, and dropped once a commit after it has been reported.
        let mut mark = None;
        let mut shared = self.lock();
        loop {
            shared.threads.supervisor_wakes_at = None;
            shared.machine.on_time(self.now());
            let after_round = self.take_due_round(self.deliver(shared));
            self.dispatch_calls(after_round, Caller::Other);

            shared = self.lock();
            let now = self.now();
            if shared.machine.has_ended() {
                if let Some(status) = shared.machine.last_status() {
                    // The thread in `run` must learn of the end first, to bound its wait for this.
                    self.wake_threads(&mut shared, now);
                    drop(shared);
                    shared = self.end_query(self.run_query(Query::Status(status)));
                }
                return self.wake_threads(&mut shared, now);
            }
            if let Some(query) = shared.machine.next_query(now) {
                drop(shared);
                if let Query::Poll(_) = query {
                    mark = Some(watch.mark());
                }
                shared = self.end_query(self.run_query(query));
                continue;
            }
            let wakes_at = shared.machine.next_wake(now);
            let wakes_at = wakes_at.unwrap_or_else(|| after(now, Duration::MAX));
            let watched = match shared.machine.watches_store() {
                true => mark,
                false => None,
            };
            shared.threads.supervisor_wakes_at = Some(wakes_at);
            drop(shared);
            let wake = watch.wait_until(watched, wakes_at);
            shared = self.lock();
            if wake == Wake::Changed {
                mark = None;
                shared.machine.on_store_changed(self.now());
            }
        }
    }

    /// Hands out every call that can go, and lets go of the lock. Returns a slot thread's own.
    pub(super) fn dispatch_calls(
        self: &Arc<Self>,
        mut shared: Guard<'_>,
        caller: Caller,
    ) -> Option<Assignment> {
        let (now, mut own, mut tasks) = (self.now(), None, Vec::new());
        let mut dispatched = 0;
        while let Some(call) = shared.machine.next_call(now) {
            dispatched += 1;
            if self.settings.routes[call.route].execution == Execution::Task {
                tasks.push(call);
            } else if caller == Caller::SlotThread && own.is_none() {
                own = Some(call);
            } else if shared.threads.parked > shared.threads.ready.len() {
                shared.threads.ready.push_back(call);
                self.call_ready.notify_one();
            } else {
                let first = call.clone();
                let serve = |engine: &Arc<Self>| engine.serve(first);
                if let Err(error) = self.spawn(&mut shared, "outbox-handler", serve) {
                    shared.machine.on_no_thread(&call, error, now);
                }
            }
        }
        if caller == Caller::SlotThread && own.is_none() {
            shared.threads.parked += 1;
        }
        let own = own.map(|call| {
            // With no other call to hand out, nothing can delay this one. Asking now saves taking
            // the lock again.
            let is_next =
                dispatched == 1 && self.settings.routes[call.route].execution == Execution::Thread;
            if is_next && let Start::Now { .. } = shared.start_call(&call, LeaseProof::None, now) {
                Assignment::Started(call)
            } else {
                Assignment::Dispatched(call)
            }
        });
        self.wake_threads(&mut shared, now);
        drop(shared);
        #[cfg(feature = "tokio")]
        for call in tasks {
            self.spawn_task(call);
        }
        own
    }

    /// The life of a slot thread.
    fn serve(self: &Arc<Self>, first: Call) {
        let mut next = Some(Assignment::Dispatched(first));
        while let Some(assignment) = next {
            let (endings, call) = match assignment {
                Assignment::Dispatched(call) => (self.run_blocking(&call), call),
                Assignment::Started(call) => (self.invoke(&call), call),
            };
            let shared = self.end_call(&call, endings);
            let mut shared = self.free(call, shared);
            if !shared.machine.has_waiting_jobs() {
                shared = self.take_due_round(shared);
            }
            let own = self.dispatch_calls(shared, Caller::SlotThread);
            next = own.or_else(|| self.park().map(Assignment::Dispatched));
        }
    }

    /// Frees the jobs of a finished call, so that this cannot delay the next once it has started.
    fn free<'a>(&'a self, call: Call, shared: Guard<'a>) -> Guard<'a> {
        if matches!(&call.attempts[..], [only] if only.job().payload.len() <= QUICK_TO_FREE) {
            return shared;
        }
        drop(shared);
        drop(call);
        self.lock()
    }

    /// Waits for a call; `None` when the run is over.
    fn park(&self) -> Option<Call> {
        let mut shared = self.lock();
        while shared.threads.ready.is_empty() && !shared.machine.has_ended() {
            shared = wait_until(&self.call_ready, shared, None);
        }
        shared.threads.parked -= 1;
        shared.threads.ready.pop_front()
    }

    fn spawn(
        self: &Arc<Self>,
        shared: &mut Shared,
        name: &str,
        body: impl FnOnce(&Arc<Self>) + Send + 'static,
    ) -> Result<()> {
        let engine = Arc::clone(self);
        let thread = thread::Builder::new().name(name.to_owned()).spawn(move || {
            // Handlers' panics are caught where they run. Any other must end the run, and not
            // leave it waiting for a thread that is gone.
            if catch_unwind(AssertUnwindSafe(|| body(&engine))).is_err() {
                engine.end_after_panic();
            }
        });
        let handles = &mut shared.threads.handles;
        handles.retain(|thread| !thread.is_finished());
        handles.push(thread.map_err(no_thread)?);
        Ok(())
    }

    pub(super) fn end_after_panic(&self) {
        let message = "an observer, a hook or the backend panicked";
        let mut shared = self.lock();
        shared
            .machine
            .end(Some(Error::new(ErrorKind::Other, message)));
        self.wake_threads(&mut shared, self.now());
    }
}

pub(super) fn no_thread(source: std::io::Error) -> Error {
    let message = format!("a thread cannot be started ({source}); lower the concurrency");
    Error::with_source(ErrorKind::Other, message, source)
}
