//! Ending `--once` in an outage, whose jobs stay available and would keep it running for ever.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use storage_core::__private::lock;
use storage_core::Verdict;
use storage_core::worker::{Control, Observer, Outcome};

/// Drains a worker that has done nothing but defer jobs for some time.
#[derive(Clone)]
pub(super) struct Stall(Arc<Mutex<State>>);

struct State {
    patience: Duration,
    progress_at: Instant,
    worker: Option<Control>,
    has_ended_the_run: bool,
}

impl Stall {
    pub(super) fn new(patience: Duration) -> Self {
        Self(Arc::new(Mutex::new(State {
            patience,
            progress_at: Instant::now(),
            worker: None,
            has_ended_the_run: false,
        })))
    }

    pub(super) fn ends(&self, worker: Control) {
        lock(&self.0).worker = Some(worker);
    }

    pub(super) fn has_ended_the_run(&self) -> bool {
        lock(&self.0).has_ended_the_run
    }
}

impl Observer for Stall {
    fn settled(&self, outcome: &Outcome<'_>) {
        let mut state = lock(&self.0);
        match outcome.verdict {
            Verdict::Defer(_) if state.progress_at.elapsed() >= state.patience => {
                state.has_ended_the_run = true;
                if let Some(worker) = &state.worker {
                    worker.drain();
                }
            }
            Verdict::Defer(_) | Verdict::Release => {}
            _ => state.progress_at = Instant::now(),
        }
    }
}
