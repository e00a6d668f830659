//! The one worker loop.
//!
//! All state is in one [`State`] under one lock, which is never held across a handler or a call to
//! the store. Three kinds of step change it:
//!
//! - a **round** settles, extends and claims in one write transaction;
//! - a **look** asks, without the write lock, when there is next work, and does the chores;
//! - a **call** runs a handler, on a slot thread or as a task.
//!
//! The supervisor thread takes whichever round or look is due, and sleeps until the next. A slot
//! thread that has run out of jobs takes the round itself, which saves two thread switches.

mod call;
mod desk;
mod hold;
mod look;
mod request;
mod rotation;
mod round;
mod slots;
mod state;
#[cfg(feature = "tokio")]
mod tasks;
#[cfg(test)]
mod timing;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread;
use std::time::{Duration, Instant};

use self::state::{Phase, State};
use super::Report;
use super::chores::Chores;
use super::plan::Plan;
use crate::sync::{after, lock, wait_until};
use crate::{AnyStore, Error, ErrorKind, Result, Transactor, Wake};

type Guard<'a> = MutexGuard<'a, State>;

pub(super) struct Engine {
    store: AnyStore,
    pub(super) plan: Plan,
    state: Mutex<State>,
    chores: Mutex<Chores>,
    /// Wakes the thread in `run`, which never calls the store and so can keep a drain's deadline.
    ending: Condvar,
    /// Wakes a parked slot thread.
    call_ready: Condvar,
    #[cfg(feature = "tokio")]
    runtime: std::sync::OnceLock<tokio::runtime::Handle>,
}

impl Engine {
    pub(super) fn new(store: AnyStore, plan: Plan, chores: Chores) -> Arc<Self> {
        Arc::new(Self {
            store,
            state: Mutex::new(State::new(&plan)),
            plan,
            chores: Mutex::new(chores),
            ending: Condvar::new(),
            call_ready: Condvar::new(),
            #[cfg(feature = "tokio")]
            runtime: std::sync::OnceLock::new(),
        })
    }

    fn lock(&self) -> Guard<'_> {
        lock(&self.state)
    }

    pub(super) fn is_ready(&self) -> bool {
        let state = self.lock();
        state.phase == Phase::Running && state.drain_by.is_none()
    }

    pub(super) fn drain(&self, timeout: Duration) {
        let (mut state, now) = (self.lock(), Instant::now());
        let deadline = after(now, timeout);
        state.drain_by = Some(
            state
                .drain_by
                .map_or(deadline, |earlier| earlier.min(deadline)),
        );
        state.desk.close();
        state.nudge_supervisor(&self.plan, now);
        self.ending.notify_all();
    }

    pub(super) fn run(self: &Arc<Self>) -> Result<Report> {
        #[cfg(feature = "tokio")]
        self.adopt_runtime()?;
        let watch = self.store.watch();
        let mut state = self.lock();
        state.restart();
        (state.phase, state.watch) = (Phase::Running, Some(watch.clone()));
        self.spawn(&mut state, "outbox-worker", move |engine| {
            engine.supervise(&watch)
        });
        while state.phase == Phase::Running && state.drain_by.is_none_or(|by| Instant::now() < by) {
            let deadline = state.drain_by;
            state = wait_until(&self.ending, state, deadline);
        }
        self.end(&mut state, None);

        let (report, error) = (state.take_report(), state.fatal.take());
        let threads = std::mem::take(&mut state.threads);
        let all_stop = state.is_idle() && !state.looking && !state.desk.has_abandoned();
        drop(state);
        if all_stop {
            // So that the store's handles are dropped by the time the run returns.
            threads.into_iter().for_each(|thread| drop(thread.join()));
        }
        error.map_or(Ok(report), Err)
    }

    fn supervise(self: &Arc<Self>, watch: &crate::Watch) {
        loop {
            let (mut state, now) = (self.lock(), Instant::now());
            state.supervisor_wakes_at = None;
            if state.is_drained() {
                self.end(&mut state, None);
            }
            if state.phase == Phase::Ended {
                return;
            }
            state.abandon_overdue(&self.plan, now);
            if state.round_at(&self.plan).is_some_and(|at| at <= now) {
                state = self.round(state).0;
            }
            self.launch(state, false);

            let (mut state, now) = (self.lock(), Instant::now());
            if state.look_at(&self.plan).is_some_and(|at| at <= now) {
                state.mark = Some(watch.mark());
                drop(self.look(state, self.plan.until));
                continue;
            }
            let (wakes_at, mark) = (state.next_step_at(&self.plan, now), state.mark);
            let mark = mark.filter(|_| state.look_at(&self.plan).is_some());
            state.supervisor_wakes_at = Some(wakes_at);
            drop(state);
            if watch.wait_until(mark, wakes_at) == Wake::Changed {
                self.lock().note_change(&self.plan);
            }
        }
    }

    /// The same steps as a run, one after another on the calling thread.
    pub(super) fn run_inline(self: &Arc<Self>) -> Result<Report> {
        #[cfg(feature = "tokio")]
        let run = self.inline_runner()?;
        #[cfg(not(feature = "tokio"))]
        let run = |call: &_| self.run_blocking(call);
        let mut state = self.lock();
        state.restart();
        loop {
            let (now, may_fill) = (Instant::now(), state.wants_claim(&self.plan));
            if let Some(call) = state.next_call(&self.plan, now, !may_fill) {
                drop(state);
                let endings = run(&call);
                state = self.finish(call, endings);
            } else if state
                .round_at(&self.plan)
                .is_some_and(|at| at <= Instant::now())
            {
                let (next, result) = self.round(state);
                result?;
                state = next;
            } else if self.look(state, super::Until::Drained)? {
                return Ok(self.lock().take_report());
            } else {
                state = self.lock();
            }
        }
    }

    /// Ends the run, with an error if it cannot go on.
    fn end(&self, state: &mut State, error: Option<Error>) {
        if state.phase == Phase::Running {
            state.stop(error);
            self.ending.notify_all();
            self.call_ready.notify_all();
        }
    }

    /// Reports a failed call to the store. Call it without the lock.
    fn report(&self, error: &Error) {
        tracing::warn!(%error, "a call to the store failed");
        self.plan.observe(|observer| observer.store_error(error));
        if !error.is_retryable() && !matches!(error.kind(), ErrorKind::Other | ErrorKind::Conflict)
        {
            self.end(&mut self.lock(), Some(error.clone()));
        }
    }

    fn spawn(
        self: &Arc<Self>,
        state: &mut State,
        name: &str,
        body: impl FnOnce(&Arc<Self>) + Send + 'static,
    ) {
        let engine = Arc::clone(self);
        let spawned = thread::Builder::new()
            .name(name.to_owned())
            .spawn(move || engine.guarded(|| body(&engine)));
        match spawned {
            Ok(thread) => {
                state.threads.retain(|thread| !thread.is_finished());
                state.threads.push(thread);
            }
            Err(source) => self.end(state, Some(no_thread(source))),
        }
    }

    /// Handlers' panics are caught where they run. Any other, of an observer or a backend, must end
    /// the run and not leave it waiting for a thread that is gone.
    fn guarded(&self, body: impl FnOnce()) {
        if catch_unwind(AssertUnwindSafe(body)).is_err() {
            let error = Error::new(
                ErrorKind::Other,
                "an observer, a hook or the backend panicked",
            );
            self.end(&mut self.lock(), Some(error));
        }
    }
}

fn no_thread(source: std::io::Error) -> Error {
    let message = format!("a thread cannot be started ({source}); lower the concurrency");
    Error::with_source(ErrorKind::Other, message, source)
}
