//! When a wait looks at the store: at each commit that may matter, and otherwise once a second.

use std::time::{Duration, Instant};

use crate::time::after;
use crate::{Result, Transactor};

const FULL_LOOK_INTERVAL: Duration = Duration::from_secs(1);

/// After this many looks, the commits that wake a waiter are likely about other jobs. It then
/// pauses between looks for a twentieth of the time that it has waited, within these bounds.
const EAGER_LOOKS: u32 = 8;
const SHORTEST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

/// Something to wait for. Its driver takes a watch's mark, looks, and sleeps as the pace says.
pub(super) trait Looker {
    type Seen;

    fn pace(&self) -> &Pace;

    /// `None` if the wait goes on.
    fn look(&mut self, store: &impl Transactor) -> Result<Option<Self::Seen>>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Depth {
    /// A commit has woken it.
    Quick,
    /// It is the first look, the last, or the one of this second.
    Full,
}

#[derive(Debug)]
pub(super) struct Pace {
    began: Instant,
    deadline: Instant,
    looks: u32,
    last_look: Instant,
    next_full_look: Instant,
}

impl Pace {
    pub(super) fn new(timeout: Duration) -> Self {
        let now = Instant::now();
        Self {
            began: now,
            deadline: after(now, timeout),
            looks: 0,
            last_look: now,
            next_full_look: now,
        }
    }

    pub(super) fn begin_look(&mut self) -> Depth {
        (self.last_look, self.looks) = (Instant::now(), self.looks.saturating_add(1));
        if self.last_look < self.wake_by() {
            return Depth::Quick;
        }
        self.next_full_look = self.last_look + FULL_LOOK_INTERVAL;
        Depth::Full
    }

    /// Lets the wait go on through an outage that begins after its first look.
    pub(super) fn outlast<T>(&self, seen: Result<Option<T>>) -> Result<Option<T>> {
        match seen {
            Err(error) if error.is_retryable() && self.looks > 1 && !self.is_out_of_time() => {
                tracing::warn!(%error, "cannot look at the store; the wait goes on");
                Ok(None)
            }
            seen => seen,
        }
    }

    pub(super) fn is_out_of_time(&self) -> bool {
        self.deadline <= self.last_look
    }

    /// When to look again if no commit comes.
    pub(super) fn wake_by(&self) -> Instant {
        self.next_full_look.min(self.deadline)
    }

    /// The earliest time to look again, whatever is committed.
    pub(super) fn rest_until(&self) -> Instant {
        if self.looks < EAGER_LOOKS {
            return self.last_look;
        }
        let pause = (self.last_look - self.began) / 20;
        (self.last_look + pause.clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).min(self.wake_by())
    }
}

/// Blocks until `looker` has seen what it waits for.
pub(super) fn wait<L: Looker>(store: &impl Transactor, mut looker: L) -> Result<L::Seen> {
    // A watch can cost a thread and a connection, and many waits end at once.
    if let Some(seen) = looker.look(store)? {
        return Ok(seen);
    }
    let watch = store.watch();
    loop {
        let mark = watch.mark();
        if let Some(seen) = looker.look(store)? {
            return Ok(seen);
        }
        watch.wait_until(None, looker.pace().rest_until());
        watch.wait_until(Some(mark), looker.pace().wake_by());
    }
}
