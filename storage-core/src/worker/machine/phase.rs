//! Where a worker is in its life.

use std::time::{Duration, Instant};

/// After a drain's deadline, how long a blocking handler has to obey the order to stop.
const HANDLER_WAIT: Duration = Duration::from_millis(100);

/// After a drain's deadline, how long tasks have to be dropped, and their jobs to be released.
const RELEASE_WAIT: Duration = Duration::from_millis(500);

/// Who drives the machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    /// `run_due`, or nobody yet. Nothing waits for a timer, and a store error pauses the run and
    /// does not end it.
    Inline,
    /// `run` or `run_async`.
    Background,
}

/// What a drain's deadline does with a blocking handler that still runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cutoff {
    /// Its job is released if it stops at once.
    Release,
    /// Its job is left to its lease.
    Leave,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    Running,
    /// Nothing is claimed or started, and running handlers may finish.
    Draining {
        deadline: Instant,
        cutoff: Cutoff,
    },
    /// Handlers were told to stop, and the jobs of those that do are being released.
    Stopping {
        since: Instant,
        cutoff: Cutoff,
    },
    Ended,
}

impl Phase {
    /// Begins a drain, or brings its deadline nearer.
    pub(super) fn drain(&mut self, by: Instant, wanted: Cutoff) {
        match self {
            Self::Draining { deadline, .. } if *deadline <= by && wanted == Cutoff::Release => {}
            Self::Running | Self::Draining { .. } => {
                *self = Self::Draining {
                    deadline: by,
                    cutoff: wanted,
                };
            }
            Self::Stopping { cutoff, .. } if wanted == Cutoff::Leave => *cutoff = wanted,
            Self::Stopping { .. } | Self::Ended => {}
        }
    }

    /// Whether a worker that is stopping still waits for blocking handlers.
    pub(super) fn awaits_threads(self, now: Instant) -> bool {
        match self {
            Self::Stopping { since, cutoff } => {
                cutoff == Cutoff::Release && now < since + HANDLER_WAIT
            }
            _ => false,
        }
    }

    /// Whether a worker that is stopping has waited all that it may.
    pub(super) fn is_out_of_time(self, now: Instant) -> bool {
        matches!(self, Self::Stopping { since, .. } if since + RELEASE_WAIT <= now)
    }

    /// When the passing of time alone can next change the phase.
    pub(super) fn timer(self, now: Instant) -> Option<Instant> {
        match self {
            Self::Running | Self::Ended => None,
            Self::Draining { deadline, .. } => Some(deadline),
            Self::Stopping { since, .. } if self.awaits_threads(now) => Some(since + HANDLER_WAIT),
            Self::Stopping { since, .. } => Some(since + RELEASE_WAIT),
        }
    }
}
