//! Enters the changes that were committed to the store.

use std::time::Duration;

use storage_core::{Timestamp, Verdict};

use super::Ledger;
use super::records::{Job, Lease};
use crate::plan::{DELIVERY, JobNo, TICK};
use crate::trace::{Change, Entry, ProcessNo};

impl Ledger<'_> {
    pub(super) fn change(&mut self, entry: &Entry, made_at: Duration, change: &Change) {
        match change {
            Change::Put {
                job,
                kind,
                priority,
                key,
                due,
            } => {
                self.deliveries_owed -= i64::from(kind.as_str() == DELIVERY);
                self.ticks.extend((kind.as_str() == TICK).then_some(due));
                let record = Job {
                    kind: kind.clone(),
                    priority: *priority,
                    key: key.clone(),
                    due: *due,
                    lease: None,
                    lapses: 0,
                    has_lost_transaction: false,
                };
                self.jobs.insert(*job, record);
                self.note_progress();
            }
            &Change::Claimed {
                job,
                lapses,
                lease_end,
            } => {
                let holder = entry.process.unwrap();
                let record = self.jobs.get_mut(&job).unwrap();
                let own = record.lease.filter(|lease| lease.holder == holder);
                record.lapses = lapses;
                record.lease = Some(Lease {
                    holder,
                    claimed_at: own.map_or(made_at, |lease| lease.claimed_at),
                    renewed_at: made_at,
                    end: lease_end,
                });
                self.processes[holder].renewed_at.insert(job, made_at);
                self.unbind_outcomes(job, Some(holder));
            }
            &Change::Extended(job, end) => {
                let lease = self.jobs.get_mut(&job).unwrap().lease.as_mut().unwrap();
                (lease.renewed_at, lease.end) = (made_at, lease.end.max(end));
                self.processes[lease.holder].renewed_at.insert(job, made_at);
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
            Change::Published(targets) => self.deliveries_owed += *targets as i64,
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
