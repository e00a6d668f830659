//! The settings of a queue's workers.

use std::fmt;
use std::time::Duration;

/// The shortest default among the peers, which is awa's. Ours keeps its own default of 1 s.
pub const IDLE_POLL: Duration = Duration::from_millis(200);

/// How often a peer looks for jobs without a notification.
#[derive(Clone, Copy)]
pub enum Polling {
    /// As often as helps a drain.
    Eager,
    /// Every [`IDLE_POLL`], as a worker that is mostly idle would.
    Idle,
}

/// Whether graphile_worker claims into its local queue. The others have only one way.
#[derive(Clone, Copy, PartialEq)]
pub enum LocalQueue {
    On,
    Off,
}

#[derive(Clone, Copy)]
pub struct Tuning {
    /// How many claims may be under way at once.
    pub claimers: usize,
    /// The most jobs in a claim.
    pub batch: usize,
    pub handlers: usize,
    /// Whether `ANALYZE` runs before the drain. It gives some queues better plans, and some worse.
    pub analyzed: bool,
    pub polling: Polling,
    pub local_queue: LocalQueue,
}

impl Tuning {
    pub fn new(claimers: usize, batch: usize, handlers: usize) -> Self {
        Self {
            claimers,
            batch,
            handlers,
            analyzed: false,
            polling: Polling::Eager,
            local_queue: LocalQueue::On,
        }
    }

    /// One handler that waits for one job at a time.
    pub fn idle() -> Self {
        Self {
            polling: Polling::Idle,
            ..Self::new(1, 1, 1).without_local_queue()
        }
    }

    pub fn analyzed(self) -> Self {
        Self {
            analyzed: true,
            ..self
        }
    }

    pub fn without_local_queue(self) -> Self {
        Self {
            local_queue: LocalQueue::Off,
            ..self
        }
    }

    /// The poll interval of a peer that drains best with `eager`.
    pub fn poll_interval(self, eager: Duration) -> Duration {
        match self.polling {
            Polling::Eager => eager,
            Polling::Idle => IDLE_POLL,
        }
    }
}

impl fmt::Display for Tuning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} × batch {}, {} handlers",
            self.claimers, self.batch, self.handlers
        )?;
        if self.local_queue == LocalQueue::Off {
            f.write_str(", no local queue")?;
        }
        f.write_str(if self.analyzed { ", analyzed" } else { "" })
    }
}
