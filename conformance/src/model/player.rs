//! Playing one history on an outbox, and on the model beside it.

use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};

use storage_core::backend::Position;
use storage_core::{Clock, JobId, ManualClock, Result, Timestamp, Transaction, Transactor};

use super::calls::{Caller, or_conflict};
use super::history::Step;
use super::reach::Hard;
use super::reference::Model;
use super::twin::{Record, Twin};
use crate::check::Outcome;
use crate::rig::{Factory, Rig, abort, aborted};
use crate::suite::Parts;

/// Further than a history moves the clock or puts a job off, in milliseconds.
const LATER: i64 = 60_000;

/// An empty outbox with two handles. A history that passes leaves it empty.
pub(super) struct Stage {
    handles: Vec<Rig>,
    clock: ManualClock,
    parts: Parts,
}

impl Stage {
    pub(super) fn new(factory: Factory, parts: Parts) -> Outcome<Self> {
        let first = factory()?;
        Ok(Self {
            clock: first.clock.clone(),
            handles: vec![first.second_handle()?, first],
            parts,
        })
    }

    /// Returns the hard states that `history` reached, or the story of its failure.
    pub(super) fn play(&mut self, history: &[Step]) -> Result<BTreeSet<Hard>, String> {
        let start = self.clock.now();
        let mut player = Player {
            caller: Caller::new(start).map_err(|error| error.to_string())?,
            model: Model::new(start),
            record: Record::default(),
            stage: self,
        };
        let ending = match catch_unwind(AssertUnwindSafe(|| player.play(history))) {
            Ok(Ok(reached)) => return Ok(reached),
            Ok(Err(error)) => error.to_string(),
            Err(_) => "the call panicked".to_owned(),
        };
        Err(player.record.story.render(start, &ending))
    }

    /// A backend that is not durable keeps one handle open.
    fn reopen(&mut self) -> Outcome {
        self.handles.truncate(1);
        if self.parts.durability {
            let last = self.handles.remove(0);
            self.handles.push(last.reopen()?);
        }
        self.handles.push(self.handles[0].second_handle()?);
        Ok(())
    }
}

struct Player<'a> {
    stage: &'a mut Stage,
    caller: Caller,
    model: Model,
    record: Record,
}

impl Player<'_> {
    fn play(&mut self, history: &[Step]) -> Outcome<BTreeSet<Hard>> {
        for step in history {
            self.step(step)?;
            if !matches!(step, Step::Read(_)) {
                self.survey()?;
            }
        }
        // Only what the random steps reach counts.
        let reached = self.record.reached.clone();
        self.set_clock(self.model.now, LATER);
        self.write(0, false, |caller, tx| caller.empty(tx))?;
        self.survey()?;
        // The next history on this outbox never steps back into this one.
        self.set_clock(self.model.now, LATER);
        Ok(reached)
    }

    fn step(&mut self, step: &Step) -> Outcome {
        let Self {
            stage,
            caller,
            model,
            record,
        } = self;
        match step {
            Step::Write {
                handle,
                calls,
                rolls_back,
            } => self.write(*handle, *rolls_back, |caller, tx| {
                calls.iter().try_for_each(|(tag, call)| {
                    tx.record.tag = *tag;
                    caller.call(tx, call)
                })
            })?,
            Step::CommitJobs(handle, tag, puts) => {
                record.tag = *tag;
                record.story.tell(format!("commit_jobs on handle {handle}"));
                let (jobs, tx) = (caller.jobs(puts)?, &mut stage.handles[*handle]);
                let mut twin = Twin { tx, model, record };
                or_conflict(twin.put_with(&jobs, |store| store.commit_jobs(jobs.clone())))?;
            }
            Step::Read(look) => {
                record.story.tell("read on handle 1");
                stage.handles[1].read(|tx| caller.look(&mut Twin { tx, model, record }, look))?;
            }
            Step::Clock(by) => self.set_clock(self.model.now, *by),
            Step::ClockToEdge(pick, by) => {
                let edge = |job: Position| {
                    let row = &model.queue[model.find(JobId::from_u128(job.id))?];
                    Some(row.lease_end.unwrap_or(row.job.due)).filter(|&edge| edge > model.now)
                };
                if let Some(edge) = pick
                    .among(&record.jobs, |job| edge(job).is_some())
                    .and_then(edge)
                {
                    self.set_clock(edge, *by);
                }
            }
            Step::Reopen => {
                record.story.tell("reopen");
                record.reach(Hard::Reopen, !model.queue.is_empty());
                stage.reopen()?;
            }
        }
        Ok(())
    }

    fn write(
        &mut self,
        handle: usize,
        rolls_back: bool,
        work: impl FnOnce(&mut Caller, &mut Twin<'_, dyn Transaction>) -> Result<()>,
    ) -> Result<()> {
        let (mut draft, record) = (self.model.clone(), &mut self.record);
        record.story.tell(format!("write on handle {handle}"));
        let ended = self.stage.handles[handle].write(|tx| {
            let model = &mut draft;
            work(&mut self.caller, &mut Twin { tx, model, record })?;
            if rolls_back {
                record.story.tell("  roll back");
                record.reach(Hard::Rollback, true);
                return abort();
            }
            Ok(())
        });
        if rolls_back {
            return aborted(ended);
        }
        self.model = draft;
        ended
    }

    fn survey(&mut self) -> Result<()> {
        let (model, record) = (&mut self.model, &mut self.record);
        self.stage.handles[0].read(|tx| self.caller.survey(&mut Twin { tx, model, record }))
    }

    fn set_clock(&mut self, time: Timestamp, plus_millis: i64) {
        self.model.now = Timestamp::clamped(time.as_millis() + plus_millis);
        self.stage.clock.set(self.model.now);
        (self.record.story).tell(format!("the clock reads {}", self.model.now));
    }
}
