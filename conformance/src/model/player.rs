//! Playing one history on an outbox, and on the model beside it.

use std::collections::BTreeSet;
use std::time::Duration;

use storage_core::backend::{KeySpace, KeySweep, Position, Sweep};
use storage_core::{
    Claim, Clock, DeadFilter, DeadLetterStore, FanoutStore, JobId, Kind, Lease, LeaseTtl, Name,
    ReadTransaction, Result, Steer, Store, Timestamp, Transactor, Verdict, Wake,
};

use super::calls::{Caller, END, or_conflict};
use super::compare::broken;
use super::history::{Ending, Pick, Step};
use super::reach::Hard;
use super::record::Record;
use super::reference::Model;
use super::stage::Stage;
use super::twin::{MOST_ROWS, Twin, Writer};
use super::vocabulary::Vocabulary;
use crate::check::Outcome;
use crate::rig::{abort, aborted, ms};

/// Further than a history moves the clock back, in milliseconds.
const LATER: i64 = 60_000;
/// The clock moves no further in one step, so that many histories fit before the year 9999.
const LONGEST_JUMP: Duration = Duration::from_millis(1 << 33);

pub(super) const WAKE_RULE: &str = "a commit that makes work wakes the watches of its handle";

pub(super) struct Player<'a> {
    pub(super) stage: &'a mut Stage,
    pub(super) caller: Caller,
    pub(super) model: Model,
    pub(super) record: Record,
    /// How many jobs and dead letters are compared after each step.
    pub(super) surveyed_rows: usize,
}

impl<'a> Player<'a> {
    pub(super) fn new(stage: &'a mut Stage, words: Vocabulary) -> Self {
        let start = stage.clock.now();
        Self {
            stage,
            caller: Caller::new(start, words),
            model: Model::new(start),
            record: Record::default(),
            surveyed_rows: MOST_ROWS,
        }
    }

    pub(super) fn steps(&mut self, steps: &[Step]) -> Outcome {
        for step in steps {
            self.step(step)?;
            if !matches!(step, Step::Read(_)) {
                self.survey()?;
            }
        }
        Ok(())
    }

    fn step(&mut self, step: &Step) -> Outcome {
        match step {
            Step::Write {
                handle,
                calls,
                ending,
            } => self.write(*handle, *ending, |caller, tx| {
                calls.iter().try_for_each(|(tag, call)| {
                    tx.record.tag = *tag;
                    caller.call(tx, call)
                })
            })?,
            Step::CommitJobs(handle, tag, puts) => self.check_wake_up(*handle, |player| {
                let Self { model, record, .. } = player;
                record.tag = *tag;
                record.story.tell(format!("commit_jobs on handle {handle}"));
                let jobs = player.caller.jobs(puts)?;
                let tx = &mut player.stage.handles[*handle].store;
                let mut twin = Twin { tx, model, record };
                or_conflict(twin.put_with(&jobs, |store| store.commit_jobs(jobs.clone())))
            })?,
            Step::Read(look) => self.read(|caller, tx| caller.look(tx, look))?,
            Step::Clock(by) => self.move_clock(*by),
            Step::ClockToEdge(pick, by) => {
                if let Some(edge) = self.edge(*pick) {
                    self.set_clock(Timestamp::clamped(edge.as_millis() + by));
                }
            }
            Step::Reopen => {
                self.record.story.tell("reopen");
                (self.record).reach(Hard::Reopen, !self.model.queue.is_empty());
                self.stage.reopen()?;
            }
        }
        Ok(())
    }

    /// The lease end or due time of a job, if it is still to come.
    fn edge(&self, pick: Pick) -> Option<Timestamp> {
        let Self { model, record, .. } = self;
        let edge = |job: Position| {
            let row = &model.queue[model.find(JobId::from_u128(job.id))?];
            Some(row.lease_end.unwrap_or(row.job.due))
                .filter(|&edge| edge > model.now && edge.since(model.now) <= LONGEST_JUMP)
        };
        edge(pick.among(&record.jobs, |job| edge(job).is_some())?)
    }

    pub(super) fn write(
        &mut self,
        handle: usize,
        ending: Ending,
        work: impl FnOnce(&mut Caller, &mut Writer<'_>) -> Result<()>,
    ) -> Result<()> {
        self.record.story.tell(format!("write on handle {handle}"));
        let transact = |player: &mut Self| {
            let Self { model, record, .. } = player;
            player.stage.handles[handle].store.write(|tx| {
                work(&mut player.caller, &mut Twin { tx, model, record })?;
                match ending {
                    Ending::Commit => Ok(()),
                    Ending::RollBack => abort(),
                }
            })
        };
        if ending == Ending::Commit {
            return self.check_wake_up(handle, transact);
        }
        let before = self.model.clone();
        aborted(transact(self))?;
        self.model = before;
        self.record.story.tell("  roll back");
        self.record.reach(Hard::Rollback, true);
        Ok(())
    }

    pub(super) fn read(
        &mut self,
        work: impl FnOnce(&Caller, &mut Twin<'_, dyn ReadTransaction>) -> Result<()>,
    ) -> Result<()> {
        let Self { model, record, .. } = self;
        record.story.tell("read on handle 1");
        let store = &self.stage.handles[1].store;
        store.read(|tx| work(&self.caller, &mut Twin { tx, model, record }))
    }

    pub(super) fn survey(&mut self) -> Result<()> {
        let (model, record) = (&mut self.model, &mut self.record);
        let (store, kinds) = (&self.stage.handles[0].store, &self.caller.words.kinds);
        store.read(|tx| Twin { tx, model, record }.survey(kinds, self.surveyed_rows))
    }

    /// A commit makes work if it lets a claim take a job that none could take before.
    fn check_wake_up(
        &mut self,
        handle: usize,
        commit: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let before = self.claimable();
        let mark = self.stage.handles[handle].watch.mark();
        commit(self)?;

        if self.claimable().is_subset(&before) {
            return Ok(());
        }
        self.record.reach(Hard::WakeUp, true);
        let Stage { handles, parts, .. } = &self.stage;
        match handles[handle].watch.wait(mark, parts.wake_patience()) {
            Wake::Changed => Ok(()),
            came => Err(broken(WAKE_RULE, Wake::Changed, came)),
        }
    }

    fn claimable(&self) -> BTreeSet<JobId> {
        let ready = (self.model.unhindered()).filter(|&(_, time)| time <= self.model.now);
        ready.map(|(row, _)| row.job.id).collect()
    }

    pub(super) fn move_clock(&mut self, millis: i64) {
        self.set_clock(Timestamp::clamped(self.model.now.as_millis() + millis));
    }

    pub(super) fn set_clock(&mut self, time: Timestamp) {
        self.model.now = time;
        self.stage.clock.set(time);
        self.record.story.tell(format!("the clock reads {time}"));
    }

    /// Empties the outbox, which brings out what no reader sees: put order, pages and keys.
    pub(super) fn empty(&mut self) -> Outcome {
        // What emptying reaches says nothing about the history.
        let reached = self.record.reached.clone();
        self.move_clock(LATER);
        self.write(0, Ending::Commit, |caller, tx| {
            free_every_job(tx)?;
            finish_every_job(tx, &caller.words.kinds)?;
            for space in KEY_SPACES {
                tx.prune_batch(&KeySweep::new(space, tx.model.now, MOST_ROWS))?;
            }
            Ok(())
        })?;
        self.survey()?;
        // The next history on this outbox never steps back into this one.
        self.move_clock(LATER);
        self.record.reached = reached;
        Ok(())
    }
}

/// Those that every backend must have. A backend of release 1 may refuse the ones added since.
pub(super) const KEY_SPACES: [KeySpace; 3] = [KeySpace::Job, KeySpace::Event, KeySpace::Tick];

/// Leaves no job paused, dead, running or due later.
fn free_every_job(tx: &mut Writer<'_>) -> Result<()> {
    for name in Vec::<Name>::from_iter(tx.model.paused.clone()) {
        tx.set_paused(&name, false)?;
    }
    if !tx.model.dead.is_empty() {
        tx.replay_batch(&Sweep::new(DeadFilter::all(), END, MOST_ROWS))?;
    }
    for row in tx.model.queue.clone() {
        if let Some(token) = row.token.filter(|_| tx.model.is_running(&row)) {
            tx.settle(&[Lease::new(row.job.id, token).settle(Verdict::Release)])?;
        }
        if row.job.due > tx.model.now {
            let _ = tx.run_now(row.job.id)?;
        }
    }
    Ok(())
}

fn finish_every_job(tx: &mut Writer<'_>, kinds: &[Kind]) -> Result<()> {
    let claim = claim_of(kinds, MOST_ROWS)?;
    while !tx.model.queue.is_empty() {
        let mut done = Vec::new();
        for held in tx.claim(&claim)? {
            while held.job.kind == Kind::event() && tx.take_page(held.job.id)?.is_some() {}
            done.push(held.lease().settle(Verdict::Done));
        }
        tx.settle(&done)?;
    }
    Ok(())
}

/// The length of the leases of [`claim_of`], in milliseconds.
pub(super) const SHORT_LEASE: u64 = 100;

pub(super) fn claim_of(kinds: &[Kind], total: usize) -> Result<Claim> {
    let claim = Claim::new(total, LeaseTtl::new(ms(SHORT_LEASE))?)?;
    Ok((kinds.iter()).fold(claim, |claim, kind| claim.with_kind(kind.clone(), total)))
}
