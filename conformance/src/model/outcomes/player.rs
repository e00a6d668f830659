//! Playing each step on the backend and on the reference, and comparing the two.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt::Debug;

use storage_core::worker::{Failure, Worker};
use storage_core::{
    AttemptVerdict, Claim, DeadFilter, HistoryFilter, JobOutcome, JobRecord, LeaseTtl, NewJob,
    Outbox, Paging, PolicyChange, Result, Timestamp, Transaction, Transactor,
};

use super::reference::{Job, Reference, Summary, WAIT};
use super::steps::{NAMES, Step};
use crate::cases::history::{DAY, verdicts};
use crate::check::{Outcome, mismatch};
use crate::rig::{Rig, abort, aborted, kind, ms};

pub(super) struct Player<'a> {
    writer: &'a Rig,
    reader: &'a Rig,
    prefix: String,
    reference: Reference,
    has_policies: bool,
}

fn expect<T: PartialEq + Debug>(came: T, expected: T, rule: &str) -> Outcome {
    if came == expected {
        return Ok(());
    }
    Err(mismatch(rule, expected, came).into())
}

fn summary(record: &JobRecord) -> Summary {
    let finished_at = record.finished_at().map(Timestamp::as_millis);
    (record.outcome().zip(finished_at), verdicts(record))
}

impl<'a> Player<'a> {
    pub(super) fn new([writer, reader]: &'a [Rig; 2], prefix: String) -> Self {
        Self {
            writer,
            reader,
            prefix,
            reference: Reference::default(),
            has_policies: false,
        }
    }

    fn name(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }

    fn write(
        &self,
        commits: bool,
        work: impl FnOnce(&mut dyn Transaction) -> Result<()>,
    ) -> Result<()> {
        if commits {
            return self.writer.write(|tx| work(tx));
        }
        aborted(self.writer.write(|tx| work(tx).and_then(|()| abort())))
    }

    pub(super) fn play(&mut self, step: &Step) -> Outcome {
        let (t, now) = (self.writer, self.writer.at(0).as_millis());
        if !std::mem::replace(&mut self.has_policies, true) {
            t.set_policy(PolicyChange::new(self.name("a*")).history(DAY))?;
        }
        let letters = |name| DeadFilter::all().try_name(self.name(name));
        match *step {
            Step::Put(ref jobs) => {
                for &(name, group) in jobs {
                    let job = NewJob::new(self.name(name), "");
                    let id = t.add(group.into_iter().fold(job, NewJob::group))?;
                    self.reference.put(id, name, group);
                }
            }
            Step::Work(name, verdict) => {
                self.work(name, verdict)?;
                self.reference.work(name, verdict, now);
            }
            Step::Abandon { name, commits } => {
                let claim = Claim::new(1000, LeaseTtl::new(ms(WAIT as u64))?)?;
                let claim = claim.with_kind(kind(&self.name(name))?, 1000);
                self.write(commits, |tx| tx.claim(&claim).map(drop))?;
                if commits {
                    self.reference.abandon(name, now);
                }
            }
            Step::Cancel { job, commits } => {
                if let Some(index) = self.reference.jobs.len().checked_sub(job + 1) {
                    let id = self.reference.jobs[index].id;
                    self.write(commits, |tx| tx.cancel(id, true).map(drop))?;
                    if commits {
                        self.reference.cancel(index, now);
                    }
                }
            }
            Step::Replay(name) => {
                t.replay_all(letters(name)?)?.total()?;
                self.reference.replay(name);
            }
            Step::Purge(name) => {
                t.purge_all(letters(name)?)?.total()?;
                self.reference.purge(name);
            }
            Step::Advance(millis) => t.advance(millis),
            Step::List {
                name,
                group,
                outcome,
                rows,
            } => self.list(name, group, outcome, rows)?,
            Step::Audit => self.audit()?,
        }
        Ok(())
    }

    fn work(&self, name: &str, verdict: AttemptVerdict) -> Result<()> {
        let worker = Worker::builder((**self.writer).clone());
        let worker = worker
            .max_attempts(u32::MAX)
            .max_lapses(u32::MAX)
            .unlisted();
        let worker = worker.handle(self.name(name), move |_, _| match verdict {
            AttemptVerdict::Done => Ok(()),
            AttemptVerdict::Dead => Err(Failure::permanent("bad")),
            AttemptVerdict::Defer => Err(Failure::defer(ms(WAIT as u64))),
            _ => Err(Failure::retry_at(ms(WAIT as u64), "again")),
        });
        worker.build()?.run_due().map(drop)
    }

    /// Its number in the story.
    fn number(&self, record: &JobRecord) -> Option<usize> {
        let mut jobs = self.reference.jobs.iter();
        jobs.position(|job| job.id == record.job.id)
            .map(|index| index + 1)
    }

    fn list(
        &self,
        name: &str,
        group: Option<&str>,
        outcome: Option<JobOutcome>,
        rows: usize,
    ) -> Outcome {
        let matches = |job: &Job| {
            (job.name == name && job.has_history())
                && (group.is_none() || job.group == group)
                && job
                    .end
                    .is_some_and(|end| outcome.is_none_or(|it| it == end.0))
        };
        let mut jobs = Vec::from_iter((1..).zip(&self.reference.jobs).filter(|it| matches(it.1)));
        jobs.sort_by_key(|(_, job)| Reverse((job.end.map(|end| end.1), job.id)));
        let expected = jobs
            .iter()
            .map(|(number, job)| (Some(*number), job.summary()));

        let mut filter = HistoryFilter::all().try_name(self.name(name))?;
        filter = group
            .into_iter()
            .try_fold(filter, HistoryFilter::try_group)?;
        filter.outcome = outcome;
        let (mut came, mut paging) = (Vec::new(), Some(Paging::limit(rows)));
        while let Some(now) = paging.filter(|_| came.len() <= jobs.len()) {
            let page = self.reader.history(filter.clone(), now)?;
            came.extend(
                page.rows
                    .iter()
                    .map(|it| (self.number(it), Some(summary(it)))),
            );
            paging = page.next.map(|next| Paging::limit(rows).after(next));
        }
        expect(
            came,
            expected.collect(),
            "pages have each record that matches, the last to end first",
        )
    }

    fn audit(&self) -> Outcome {
        for (number, job) in (1..).zip(&self.reference.jobs) {
            let came = self.reader.find_job(job.id)?.as_ref().map(summary);
            expect(
                (number, came),
                (number, job.summary()),
                "a job has its end and its attempts",
            )?;
        }
        let mut ends = BTreeMap::new();
        for name in NAMES {
            let always = Timestamp::MIN..Timestamp::MAX;
            for tally in self
                .reader
                .history_by_minute(Some(&self.name(name)), always)?
            {
                let minute = tally.minute.as_millis() / 60_000;
                let counts = JobOutcome::ALL.iter().zip(tally.columns());
                let counts = counts.filter(|&(_, count)| count > 0);
                ends.extend(
                    counts.map(|(&outcome, count)| ((name, minute, outcome), count as u64)),
                );
            }
        }
        expect(
            &ends,
            &self.reference.ends,
            "each end is counted in its minute",
        )
    }
}
