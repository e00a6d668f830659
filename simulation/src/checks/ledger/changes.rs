//! Enters the changes that were committed to the store.

use std::time::Duration;

use storage_core::backend::Hold;
use storage_core::{Paused, Timestamp, Verdict};

use super::Ledger;
use super::records::{Job, Lease};
use super::rules::PauseRecord;
use crate::plan::{DELIVERY, JobNo, TICK};
use crate::trace::{Change, Entry, ProcessNo};

impl Ledger<'_> {
    pub(super) fn change(&mut self, entry: &Entry, made_at: Duration, change: &Change) {
        for process in &mut self.processes {
            process.empty_rounds = 0;
        }
        match change {
            Change::Put(job, stored) => {
                self.deliveries_owed -= i64::from(stored.kind.as_str() == DELIVERY);
                self.ticks
                    .extend((stored.kind.as_str() == TICK).then_some(stored.due));
                self.enqueue(*job, Job::new(stored, None));
            }
            Change::LetGo(job, stored) => {
                let content = self.end(*job).content;
                self.enqueue(*job, Job::new(stored, content));
            }
            Change::Replayed(job, stored) => {
                let content = self.dead.remove(job).unwrap().content;
                self.enqueue(*job, Job::new(stored, content));
            }
            Change::Saved(job, stored) => {
                let old = self.jobs.remove(job).unwrap();
                let mut new = Job::new(stored, old.content);
                new.has_lost_transaction = old.has_lost_transaction && stored.content.is_none();
                self.jobs.insert(*job, new);
                self.taken_away_at.insert(*job, made_at);
                self.unbind_outcomes(*job, None);
            }
            Change::Stopped(job) => self.jobs.get_mut(job).unwrap().hold = Hold::Stopped,
            Change::RanNow(job, due) => {
                let job = self.jobs.get_mut(job).unwrap();
                job.due = *due;
                if job.hold == Hold::Stopped {
                    job.hold = Hold::None;
                }
            }
            Change::Purged(job) => drop(self.dead.remove(job)),
            Change::Coalesced(..) | Change::WorkflowPut(_) | Change::WorkflowCancelled(_) => {}
            &Change::Claimed {
                job,
                lapses,
                lease_end,
                ..
            } => {
                let holder = entry.process.unwrap();
                let record = self.jobs.get_mut(&job).unwrap();
                let line = (record.kind.clone(), record.group.clone());
                let last = self.rules.last_claims.entry(line).or_insert(Timestamp::MIN);
                *last = entry.store_time.max(*last);
                // No earlier run stands for a job with a coalescing key, which may have taken a put.
                let heir = Some(holder).filter(|_| record.coalescing_key.is_none());
                let own = record.lease.filter(|lease| Some(lease.holder) == heir);
                let earlier = record
                    .first_claim
                    .filter(|&(own, _)| own == holder && lapses > 0);
                record.first_claim = earlier.or(Some((holder, made_at)));
                record.lapses = lapses;
                record.lease = Some(Lease {
                    holder,
                    claimed_at: own.map_or(made_at, |lease| lease.claimed_at),
                    held_since: own.map_or(entry.at, |lease| lease.held_since),
                    renewed_at: made_at,
                    end: lease_end,
                    follows_rules: self.processes[holder]
                        .must_follow(self.rules.changed_at, made_at),
                });
                self.processes[holder].renewed_at.insert(job, made_at);
                self.unbind_outcomes(job, heir);
            }
            &Change::Extended(job, end) => {
                let lease = self.jobs.get_mut(&job).unwrap().lease.as_mut().unwrap();
                (lease.renewed_at, lease.end) = (made_at, lease.end.max(end));
                self.processes[lease.holder].renewed_at.insert(job, made_at);
            }
            &Change::Lapsed(job) => {
                let record = self.jobs.get_mut(&job).unwrap();
                (record.lease, record.lapses) = (None, record.lapses + 1);
                self.unbind_outcomes(job, None);
            }
            Change::Settled(job, verdict, now) => {
                let process = &mut self.processes[entry.process.unwrap()];
                process.renewed_at.remove(job);
                process
                    .outcomes
                    .retain(|own| own.job != *job || !own.is_binding);
                self.settle(*job, verdict, *now);
            }
            Change::Cancelled(job) | Change::Removed(job) => {
                self.taken_away_at.insert(*job, made_at);
                self.end(*job);
            }
            Change::Buried(job, _) => {
                self.taken_away_at.insert(*job, made_at);
                self.bury(*job);
            }
            Change::Paused(kind) => drop(self.paused.insert(kind.clone())),
            Change::Resumed(kind) => drop(self.paused.remove(kind)),
            Change::Pauses(pauses) => self.set_pauses(entry, pauses),
            Change::Policy(policy) => self.rules.set(policy, entry.at),
            Change::Published(targets) => self.deliveries_owed += *targets as i64,
        }
    }

    fn set_pauses(&mut self, entry: &Entry, in_force: &[Paused]) {
        let pauses = &mut self.rules.pauses;
        let before = pauses.clone();
        pauses.retain(|_, pause| pause.until <= entry.store_time);
        for pause in in_force {
            let key = (pause.name.clone(), pause.scope.clone());
            let new = PauseRecord {
                until: pause.until.unwrap(),
                set_at: entry.at,
                set_by: entry.process,
            };
            let old = before.get(&key).filter(|old| old.until == new.until);
            pauses.insert(key, old.copied().unwrap_or(new));
        }
    }

    fn settle(&mut self, number: JobNo, verdict: &Verdict, now: Timestamp) {
        let job = self.jobs.get_mut(&number).unwrap();
        (job.lease, job.first_claim) = (None, None);
        match verdict {
            Verdict::Release => return,
            Verdict::Defer(when) => (job.due, job.lapses) = (when.resolve(now), 0),
            Verdict::Retry(when, error) => {
                (job.due, job.lapses) = (when.resolve(now), 0);
                job.failures += 1;
                job.has_lost_transaction = error.as_str().contains("transaction was lost");
            }
            Verdict::Dead(_) => self.bury(number),
            _ => drop(self.end(number)),
        }
        self.note_progress();
    }

    fn enqueue(&mut self, number: JobNo, job: Job) {
        if let Some(key) = &job.key {
            self.keys.entry(key.clone()).or_default().push(number);
        }
        self.jobs.insert(number, job);
        self.note_progress();
    }

    fn bury(&mut self, number: JobNo) {
        let job = self.end(number);
        self.dead.insert(number, job);
    }

    fn end(&mut self, number: JobNo) -> Job {
        let job = self.jobs.remove(&number).unwrap();
        if let Some(jobs) = job.key.as_ref().and_then(|key| self.keys.get_mut(key)) {
            jobs.retain(|&own| own != number);
        }
        for process in &mut self.processes {
            process.outcomes.retain(|outcome| outcome.job != number);
        }
        job
    }

    fn unbind_outcomes(&mut self, job: JobNo, except: Option<ProcessNo>) {
        let processes = self.processes.iter_mut();
        for process in processes.filter(|process| Some(process.number) != except) {
            for outcome in process.outcomes.iter_mut().filter(|own| own.job == job) {
                outcome.is_binding = false;
            }
        }
    }
}
