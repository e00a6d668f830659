//! The calls on a workflow that take more than one transaction.

use std::time::Duration;

use super::pace::{Looker, Pace};
use crate::store::editor::edit;
use crate::store::records::read_records_of;
use crate::workflow::definition::check_id;
use crate::workflow::reading;
use crate::workflow::steering::{self, Cancel, DeadMembers};
use crate::{Key, Owner, Result, SteerExt, Transactor, WorkflowState, WorkflowStatus};

/// A replay takes several statements for each job, and holds the workflow's lock.
const REPLAY_BATCH: usize = 50;

pub(super) fn cancel(store: &impl Transactor, id: &str) -> Result<bool> {
    let id = check_id(id)?;
    let cancel = store.write_as(Owner::Call, |tx| edit(tx, |tx| steering::cancel(tx, &id)))?;
    let go_on = || store.write_as(Owner::Call, |tx| edit(tx, |tx| steering::go_on(tx, &id)));
    while cancel == Cancel::Begun && go_on()? {}
    Ok(cancel != Cancel::Needless)
}

pub(super) fn replay(store: &impl Transactor, id: &str) -> Result<Option<usize>> {
    let id = check_id(id)?;
    let dead = store.read_as(Owner::Call, |tx| DeadMembers::of(read_records_of(tx)?, &id))?;
    let Some(mut dead) = dead else {
        return Ok(None);
    };
    let mut replayed = 0;
    while let Some(jobs) = store.write_as(Owner::Call, |tx| edit(tx, |tx| dead.next(tx)))? {
        for batch in jobs.chunks(REPLAY_BATCH) {
            replayed += store.write_as(Owner::Call, |tx| {
                let replay = |&job: &_| tx.replay_job(job).map(usize::from);
                batch.iter().map(replay).sum::<Result<usize>>()
            })?;
        }
    }
    Ok(Some(replayed))
}

/// One wait for a workflow.
#[derive(Debug)]
pub(super) struct WorkflowWaiter {
    id: Key,
    pace: Pace,
}

impl WorkflowWaiter {
    pub(super) fn new(id: &str, timeout: Duration) -> Result<Self> {
        Ok(Self {
            id: check_id(id)?,
            pace: Pace::new(timeout),
        })
    }
}

impl Looker for WorkflowWaiter {
    type Seen = Option<WorkflowStatus>;

    fn pace(&self) -> &Pace {
        &self.pace
    }

    fn look(&mut self, store: &impl Transactor) -> Result<Option<Self::Seen>> {
        self.pace.begin_look();
        let seen = store.read_as(Owner::Call, |tx| {
            let records = read_records_of(tx)?;
            let state = reading::summary(records, &self.id)?.map(|it| it.state);
            if state == Some(WorkflowState::Running) && !self.pace.is_out_of_time() {
                return Ok(None);
            }
            reading::status(records, &self.id).map(Some)
        });
        self.pace.outlast(seen)
    }
}
