//! Waiting for a job's end.
//!
//! A commit that records an end wakes every watch. A waiter then reads only the job's row of
//! history. Once a second it looks at the queue too, in case the job has left with no record.

use std::time::Duration;

use super::history::{Lookup, find, look_up};
use super::pace::{Depth, Looker, Pace};
use crate::policy::retention;
use crate::store::history::read_history_of;
use crate::store::records::read_records_of;
use crate::{JobId, JobRecord, Owner, ReadTransaction, Result, Transactor};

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

/// One wait for a job.
#[derive(Debug)]
pub(super) struct Waiter {
    id: JobId,
    pace: Pace,
    last_seen: Option<JobRecord>,
}

impl Looker for Waiter {
    type Seen = Waited;

    fn pace(&self) -> &Pace {
        &self.pace
    }

    fn look(&mut self, store: &impl Transactor) -> Result<Option<Waited>> {
        let depth = self.pace.begin_look();
        let seen = store.read_as(Owner::Call, |tx| {
            let tx = tx.as_dyn_read();
            if depth == Depth::Full {
                return self.look_everywhere(tx);
            }
            match look_up(tx, self.id)? {
                Lookup::Final(record) => Ok(Some(Waited::Ended(record))),
                Lookup::Replayable(_) => self.look_everywhere(tx),
                Lookup::Open(_) => Ok(None),
            }
        });
        self.pace.outlast(seen)
    }
}

impl Waiter {
    pub(super) fn new(id: JobId, timeout: Duration) -> Self {
        Self {
            id,
            pace: Pace::new(timeout),
            last_seen: None,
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
        if self.pace.is_out_of_time() {
            return Ok(Some(Waited::TimedOut(record)));
        }
        self.last_seen = Some(record);
        Ok(None)
    }
}
