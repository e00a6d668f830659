//! A coalescing key has one job that waits for its first attempt, and no put of it is lost.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use storage_core::{Name, OnWaiting, Verdict};

use super::ledger::{Job, Ledger};
use super::{Checked, require};
use crate::plan::JobNo;
use crate::trace::{Change, Content, Entry, Event};

/// A name, and a coalescing key.
type Line = (Name, String);

#[derive(Default)]
pub(super) struct Coalescing {
    /// The jobs that have not started since a put was given to them.
    unserved: BTreeSet<JobNo>,
    /// The newest job of each key that is done. It cannot stand for a job with a later put.
    last_done: BTreeMap<Line, JobNo>,
    /// A job that has been stopped no longer counts as a job of its key.
    stopped: BTreeSet<JobNo>,
    commit: Commit,
}

/// The job of a key's last receipt, and the content that it must have, if any.
type LastPut = (JobNo, Option<Rc<Content>>);

/// What the transaction that is being committed has done.
#[derive(Default)]
struct Commit {
    /// By name and key.
    puts: BTreeMap<(&'static str, &'static str), LastPut>,
    requeued: Vec<JobNo>,
    /// It has met what may be an open put, which it must not wait for.
    has_skipped: bool,
}

fn line(job: &Job) -> Option<Line> {
    Some((job.kind.clone(), job.coalescing_key.clone()?))
}

/// The jobs in the queue with the coalescing key of `job`, in put order.
fn of_key<'a>(ledger: &'a Ledger<'_>, job: &'a Job) -> impl Iterator<Item = (JobNo, &'a Job)> {
    let jobs = ledger.jobs.iter().map(|(&number, other)| (number, other));
    jobs.filter(|(_, it)| it.coalescing_key == job.coalescing_key && it.kind == job.kind)
}

impl Coalescing {
    pub(super) fn check(&mut self, ledger: &Ledger<'_>, entry: &Entry) -> Checked {
        match &entry.event {
            Event::Started(start) => {
                for ((job, _), (content, _)) in start.jobs.iter().zip(&start.given) {
                    if ledger
                        .jobs
                        .get(job)
                        .is_some_and(|it| it.content == *content)
                    {
                        self.unserved.remove(job);
                    }
                }
            }
            Event::RowSkipped => self.commit.has_skipped = true,
            Event::Changed { change, .. } => self.check_change(ledger, entry, change)?,
            Event::Wrote(..) => self.check_commit(ledger)?,
            _ => {}
        }
        Ok(())
    }

    fn check_change(&mut self, ledger: &Ledger<'_>, entry: &Entry, change: &Change) -> Checked {
        match change {
            Change::Coalesced(job, content) => {
                let (key, mode) = content.plan.coalescing.unwrap();
                let last = self.commit.puts.entry((content.plan.kind, key));
                let last = last.or_insert((*job, None));
                last.0 = *job;
                if mode != OnWaiting::Keep {
                    last.1 = Some(Rc::clone(content));
                }
            }
            Change::Replayed(job, stored) => {
                require!(
                    stored.coalescing_key.is_none(),
                    *job,
                    "a replay keeps its coalescing key"
                );
            }
            _ => {}
        }
        let job = change.job().and_then(|it| ledger.jobs.get_key_value(&it));
        let Some((number, job, line)) = job.and_then(|(&it, job)| Some((it, job, line(job)?)))
        else {
            return Ok(());
        };
        self.commit.requeued.extend(change.requeued());
        match change {
            Change::Settled(_, verdict @ (Verdict::Done | Verdict::Dead(_)), _) => {
                let max_lapses = ledger.process(entry).unwrap().plan.max_lapses;
                let is_poison = *verdict != Verdict::Done && job.lapses >= max_lapses;
                require!(
                    !self.unserved.contains(&number) || is_poison,
                    number,
                    "it ends, and has not started with {:?} since its last put",
                    job.content
                );
                if *verdict == Verdict::Done {
                    let last = self.last_done.entry(line).or_default();
                    *last = number.max(*last);
                }
            }
            Change::Stopped(_) => drop(self.stopped.insert(number)),
            Change::Removed(_) if !ledger.may_drop_as_expired(job, entry) => {
                let has_successor = of_key(ledger, job).any(|(other, _)| other > number)
                    || self.last_done.get(&line) > Some(&number);
                require!(has_successor, number, "it is dropped, and has no successor");
            }
            _ => {}
        }
        Ok(())
    }

    fn check_commit(&mut self, ledger: &Ledger<'_>) -> Checked {
        let commit = std::mem::take(&mut self.commit);
        for (number, wanted) in commit.puts.values() {
            let job = ledger.jobs.get(number).filter(|job| job.lease.is_none());
            require!(
                job.is_some(),
                *number,
                "a put is given to it, and it is not waiting"
            );
            let (content, line) = (&job.unwrap().content, line(job.unwrap()));
            require!(
                line.is_some(),
                *number,
                "a put is given to it, and it has no coalescing key"
            );
            require!(
                wanted.is_none() || content == wanted,
                *number,
                "it has {content:?} after a put of {wanted:?}"
            );
            self.unserved.insert(*number);
            if let Some(last) = self.last_done.get_mut(&line.unwrap()) {
                *last = *number.min(last);
            }
            check_one_waits(ledger, job.unwrap())?;
        }
        for number in commit.requeued {
            let Some(job) = ledger.jobs.get(&number) else {
                continue;
            };
            check_one_waits(ledger, job)?;
            let mut others = of_key(ledger, job).map(|(other, _)| other);
            let successor = others.find(|other| *other > number && !self.stopped.contains(other));
            require!(
                successor.is_none() || commit.has_skipped || self.stopped.contains(&number),
                number,
                "it goes back in line beside its successor, job {}",
                successor.unwrap()
            );
        }
        Ok(())
    }
}

fn check_one_waits(ledger: &Ledger<'_>, job: &Job) -> Checked {
    let is_new = |job: &Job| job.lease.is_none() && job.failures == 0 && job.lapses == 0;
    let new = Vec::from_iter(of_key(ledger, job).filter(|it| is_new(it.1)).map(|it| it.0));
    require!(
        new.len() <= 1,
        new[0],
        "the jobs {new:?} of one key all wait for their first attempt"
    );
    Ok(())
}
