//! `--once` in an outage, whose jobs keep coming back, and must not pass for done.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use storage_core::worker::{Control, Observer, Outcome};
use storage_core::{JobId, Verdict};

use crate::lock::lock;

/// Drains a worker that has done nothing but defer jobs for some time.
#[derive(Clone)]
pub(super) struct Stall(Arc<Mutex<State>>);

struct State {
    patience: Duration,
    progress_at: Instant,
    worker: Option<Control>,
    /// The jobs whose last outcome was a deferral.
    deferred: BTreeSet<JobId>,
}

impl Stall {
    pub(super) fn new(patience: Duration) -> Self {
        Self(Arc::new(Mutex::new(State {
            patience,
            progress_at: Instant::now(),
            worker: None,
            deferred: BTreeSet::new(),
        })))
    }

    pub(super) fn ends(&self, worker: Control) {
        lock(&self.0).worker = Some(worker);
    }

    pub(super) fn has_left_jobs(&self) -> bool {
        !lock(&self.0).deferred.is_empty()
    }
}

impl Observer for Stall {
    fn settled(&self, outcome: &Outcome<'_>) {
        let mut state = lock(&self.0);
        match outcome.verdict {
            Verdict::Release => {}
            Verdict::Defer(_) => {
                state.deferred.insert(outcome.job);
                if state.progress_at.elapsed() >= state.patience
                    && let Some(worker) = &state.worker
                {
                    worker.drain();
                }
            }
            _ => {
                state.deferred.remove(&outcome.job);
                state.progress_at = Instant::now();
            }
        }
    }
}
