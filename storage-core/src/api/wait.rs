//! Waiting for a job's end.
//!
//! A commit that records an end wakes every watch. A waiter then reads only the job's row of
//! history. Once a second it looks at the queue too, in case the job has left with no record.

use std::time::{Duration, Instant};

use super::history::{Lookup, find, look_up};
use crate::policy::retention;
use crate::store::history::read_history_of;
use crate::store::records::read_records_of;
use crate::time::after;
use crate::{JobId, JobRecord, Owner, ReadTransaction, Result, Transactor};

const FULL_LOOK_INTERVAL: Duration = Duration::from_secs(1);

/// After this many looks, the commits that wake a waiter are likely about other jobs. It then
/// pauses between looks for a twentieth of the time that it has waited, within these bounds.
const EAGER_LOOKS: u32 = 8;
const SHORTEST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

/// How a wait for a job came to an end.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[must_use]
pub enum Waited {
    /// The job has ended, in any way.
    Ended(JobRecord),
    /// The job is still in the queue.
    TimedOut(JobRecord),
    /// The job's end cannot be learnt: its name has no history, or it left the queue during the
    /// wait with no record. This is the job as it was last seen.
    NotRecorded(JobRecord),
    /// There is no such job. It may have ended with no history, or been pruned from that.
    Unknown,
}

/// One wait. Its driver takes a watch's mark, looks, and sleeps as the waiter says.
#[derive(Debug)]
pub(super) struct Waiter {
    id: JobId,
    began: Instant,
    deadline: Instant,
    looks: u32,
    last_look: Instant,
    next_full_look: Instant,
    last_seen: Option<JobRecord>,
}

impl Waiter {
    pub(super) fn new(id: JobId, timeout: Duration) -> Self {
        let now = Instant::now();
        Self {
            id,
            began: now,
            deadline: after(now, timeout),
            looks: 0,
            last_look: now,
            next_full_look: now,
            last_seen: None,
        }
    }

    /// `None` if the wait goes on. It outlasts an outage that begins after its first look.
    pub(super) fn look(&mut self, store: &impl Transactor) -> Result<Option<Waited>> {
        (self.last_look, self.looks) = (Instant::now(), self.looks.saturating_add(1));
        let is_full = self.wake_by() <= self.last_look;
        if is_full {
            self.next_full_look = self.last_look + FULL_LOOK_INTERVAL;
        }
        let seen = store.read_as(Owner::Call, |tx| {
            let tx = tx.as_dyn_read();
            if is_full {
                return self.look_everywhere(tx);
            }
            match look_up(tx, self.id)? {
                Lookup::Final(record) => Ok(Some(Waited::Ended(record))),
                Lookup::Replayable(_) => self.look_everywhere(tx),
                Lookup::Open(_) => Ok(None),
            }
        });
        match seen {
            Err(error) if error.is_retryable() && self.looks > 1 && !self.is_out_of_time() => {
                tracing::warn!(%error, job = %self.id, "cannot look at a job; the wait goes on");
                Ok(None)
            }
            seen => seen,
        }
    }

    fn look_everywhere(&mut self, tx: &mut dyn ReadTransaction) -> Result<Option<Waited>> {
        read_history_of(tx)?;
        let Some(record) = find(tx, self.id)? else {
            let seen = self.last_seen.take();
            return Ok(Some(seen.map_or(Waited::Unknown, Waited::NotRecorded)));
        };
        if record.outcome().is_some() {
            return Ok(Some(Waited::Ended(record)));
        }
        if retention::of(read_records_of(tx)?, record.job.kind.name())?.is_none() {
            return Ok(Some(Waited::NotRecorded(record)));
        }
        if self.is_out_of_time() {
            return Ok(Some(Waited::TimedOut(record)));
        }
        self.last_seen = Some(record);
        Ok(None)
    }

    fn is_out_of_time(&self) -> bool {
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

pub(super) fn wait_for(store: &impl Transactor, id: JobId, timeout: Duration) -> Result<Waited> {
    let mut waiter = Waiter::new(id, timeout);
    // A watch can cost a thread and a connection, and many waits end at once.
    if let Some(waited) = waiter.look(store)? {
        return Ok(waited);
    }
    let watch = store.watch();
    loop {
        let mark = watch.mark();
        if let Some(waited) = waiter.look(store)? {
            return Ok(waited);
        }
        watch.wait_until(None, waiter.rest_until());
        watch.wait_until(Some(mark), waiter.wake_by());
    }
}
