//! Starting calls, and the threads that run the blocking ones.

use std::sync::Arc;
use std::time::Instant;

use super::call::Call;
use super::state::Phase;
use super::{Engine, Guard};
use crate::sync::wait_until;
use crate::worker::handler::Runner;

impl Engine {
    /// Starts every call that may start, and lets go of the lock.
    ///
    /// A slot thread passes `keep_one`, and gets a blocking call back or counts as parked.
    pub(super) fn launch(self: &Arc<Self>, mut state: Guard<'_>, keep_one: bool) -> Option<Call> {
        let (now, mut kept) = (Instant::now(), None);
        #[cfg(feature = "tokio")]
        let mut tasks = Vec::new();
        while let Some(call) = state.next_call(&self.plan, now, false) {
            match self.plan.lanes[call.lane].runner {
                #[cfg(feature = "tokio")]
                Runner::Async(_) => tasks.push(call),
                Runner::Blocking(_) if keep_one && kept.is_none() => kept = Some(call),
                Runner::Blocking(_) if state.parked_threads > state.ready.len() => {
                    state.ready.push_back(call);
                    self.call_ready.notify_one();
                }
                Runner::Blocking(_) => {
                    self.spawn(&mut state, "outbox-handler", |engine| engine.serve(call))
                }
            }
        }
        state.parked_threads += usize::from(keep_one && kept.is_none());
        state.nudge_supervisor(&self.plan, now);
        drop(state);
        #[cfg(feature = "tokio")]
        tasks.into_iter().for_each(|call| self.spawn_task(call));
        kept
    }

    /// The life of a slot thread.
    fn serve(self: &Arc<Self>, first: Call) {
        let mut next = Some(first);
        while let Some(call) = next {
            let endings = self.run_blocking(&call);
            let mut state = self.finish(call, endings);
            if !state.desk.has_waiting()
                && state
                    .round_at(&self.plan)
                    .is_some_and(|at| at <= Instant::now())
            {
                state = self.round(state).0;
            }
            next = self.launch(state, true).or_else(|| self.park());
        }
    }

    /// Waits for a call; `None` when the run is over.
    fn park(&self) -> Option<Call> {
        let mut state = self.lock();
        while state.ready.is_empty() && state.phase != Phase::Ended {
            state = wait_until(&self.call_ready, state, None);
        }
        state.parked_threads -= 1;
        state
            .ready
            .pop_front()
            .filter(|_| state.phase != Phase::Ended)
    }
}
