//! Enters the changes that were committed to the store.

use std::time::Duration;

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
            Change::Put {
                job,
                kind,
                priority,
                key,
                group,
                due,
            } => {
                self.deliveries_owed -= i64::from(kind.as_str() == DELIVERY);
                self.ticks.extend((kind.as_str() == TICK).then_some(due));
                let record = Job {
                    kind: kind.clone(),
                    priority: *priority,
                    key: key.clone(),
                    group: group.clone(),
                    due: *due,
                    lease: None,
                    lapses: 0,
                    failures: 0,
                    has_lost_transaction: false,
                };
                self.jobs.insert(*job, record);
                self.note_progress();
            }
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
                let own = record.lease.filter(|lease| lease.holder == holder);
                record.lapses = lapses;
                record.lease = Some(Lease {
                    holder,
                    claimed_at: own.map_or(made_at, |lease| lease.claimed_at),
                    renewed_at: made_at,
                    end: lease_end,
                    follows_rules: self.processes[holder]
                        .must_follow(self.rules.changed_at, made_at),
                });
                self.processes[holder].renewed_at.insert(job, made_at);
                self.unbind_outcomes(job, Some(holder));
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
            Change::Cancelled(job) => {
                self.cancelled_at.insert(*job, made_at);
                self.end(*job);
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
        job.lease = None;
        match verdict {
            Verdict::Release => return,
            Verdict::Defer(when) => (job.due, job.lapses) = (when.resolve(now), 0),
            Verdict::Retry(when, error) => {
                (job.due, job.lapses) = (when.resolve(now), 0);
                job.failures += 1;
                job.has_lost_transaction = error.as_str().contains("transaction was lost");
            }
            _ => self.end(number),
        }
        self.note_progress();
    }

    fn end(&mut self, job: JobNo) {
        self.jobs.remove(&job);
        for process in &mut self.processes {
            process.outcomes.retain(|outcome| outcome.job != job);
        }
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
