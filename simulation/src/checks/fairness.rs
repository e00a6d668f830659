//! No kind starves: its next job waits for at most 20 jobs of any other kind of its priority.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use storage_core::{Name, Priority, Verdict};

use super::ledger::{Ledger, Process};
use super::{Checked, require};
use crate::plan::{JobNo, ms};
use crate::trace::{Change, Entry, Event, ProcessNo, Role};

const MOST_JOBS_AHEAD: usize = 20;
/// A kind under a policy that had no job to start is claimed again only after a poll.
const POLL_PACE: Duration = ms(15);

/// The jobs of one kind and priority.
type Line = (Name, Priority);

#[derive(Default)]
pub(super) struct Fairness {
    /// What the round that is being committed has claimed and kept.
    claimed: Vec<JobNo>,
    /// For each process and line that has a job waiting: the jobs of each kind that went ahead.
    ahead: BTreeMap<(ProcessNo, Line), Wait>,
}

struct Wait {
    job: JobNo,
    counts_from: Duration,
    ahead: BTreeMap<Name, Vec<JobNo>>,
}

impl Fairness {
    pub(super) fn check(&mut self, ledger: &Ledger<'_>, entry: &Entry) -> Checked {
        match (&entry.event, ledger.process(entry)) {
            (Event::Changed { role, change, .. }, _) if *role == Role::Round => match change {
                Change::Claimed { job, .. } => self.claimed.push(*job),
                Change::Settled(job, Verdict::Release, _) => self.release(*job),
                _ => {}
            },
            (Event::Wrote(Role::Round, _), Some(process)) if !self.claimed.is_empty() => {
                let claimed = std::mem::take(&mut self.claimed);
                return self.count(ledger, entry, process, &claimed);
            }
            _ => {}
        }
        Ok(())
    }

    /// A claim that was given back has delayed no other job.
    fn release(&mut self, job: JobNo) {
        self.claimed.retain(|&own| own != job);
        for jobs in self
            .ahead
            .values_mut()
            .flat_map(|wait| wait.ahead.values_mut())
        {
            if let Some(place) = jobs.iter().rposition(|&own| own == job) {
                jobs.remove(place);
            }
        }
    }

    fn count(
        &mut self,
        ledger: &Ledger<'_>,
        entry: &Entry,
        process: &Process<'_>,
        claimed: &[JobNo],
    ) -> Checked {
        let waiting = passed_over(ledger, entry, process, claimed);
        let is_waiting =
            |(own, line): &(ProcessNo, Line)| *own != process.number || waiting.contains_key(line);
        self.ahead.retain(|key, _| is_waiting(key));
        for (line, available) in waiting {
            let waiting_job = available[0];
            let priority = line.1;
            let is_ruled = ledger.rules.may_apply_to(&line.0);
            let mut counts_from = entry.at + POLL_PACE * u32::from(is_ruled);
            // The worker may have yet to find the kind.
            let is_by_name = process.plan.route(line.0.as_str()).unwrap().is_by_name;
            if is_by_name {
                counts_from += process.plan.poll;
            }
            let new_wait = || Wait {
                job: waiting_job,
                counts_from,
                ahead: BTreeMap::new(),
            };
            let wait = self.ahead.entry((process.number, line));
            let wait = wait.or_insert_with(new_wait);
            // The job is gone or held, and a poll may have found the kind empty since.
            if (is_ruled || is_by_name) && !available.contains(&wait.job) {
                *wait = new_wait();
            }
            let (counts_from, ahead) = (wait.counts_from, &mut wait.ahead);
            // A job that may not be reserved needs a slot, and a more urgent job may have had it.
            let is_urgent = |job| ledger.jobs[job].priority < priority;
            if entry.at < counts_from || (is_ruled && claimed.iter().any(is_urgent)) {
                continue;
            }
            for number in claimed {
                let job = &ledger.jobs[number];
                let jobs = ahead.entry(job.kind.clone()).or_default();
                if job.priority == priority {
                    jobs.push(*number);
                }
                let count = jobs.len();
                let batch = process.plan.route(job.kind.as_str()).unwrap().batch;
                let most = MOST_JOBS_AHEAD.max(batch.map_or(0, |limits| 2 * limits.jobs));
                require!(
                    count <= most,
                    waiting_job,
                    "{count} jobs of `{}` went ahead",
                    job.kind
                );
            }
        }
        Ok(())
    }
}

/// The lines that `process` surely had room for and took nothing of, with their available jobs.
fn passed_over(
    ledger: &Ledger<'_>,
    entry: &Entry,
    process: &Process<'_>,
    claimed: &[JobNo],
) -> BTreeMap<Line, Vec<JobNo>> {
    if !process.is_at_ease(entry.at) {
        return BTreeMap::new();
    }
    let held = ledger
        .held_by(process.number)
        .filter(|(number, _)| !claimed.contains(number))
        .map(|(_, job)| job.kind.as_str());
    let running = process.calls.values().map(|call| call.start.kind);
    let (_, asked_at) = process
        .waiting
        .iter()
        .find(|(role, _)| *role == Role::Round)
        .unwrap();
    // A call that ended during the round may have had its slot when the claims were planned.
    let just_ended = process
        .call_ended_at
        .iter()
        .filter(|(_, at)| *at > asked_at);
    let route_of = |kind: &str| Some(process.plan.route(kind)?.kind);
    let busy: BTreeSet<_> = held
        .chain(running)
        .chain(just_ended.map(|(kind, _)| *kind))
        .filter_map(route_of)
        .collect();
    let served = BTreeSet::from_iter(claimed.iter().map(|job| ledger.jobs[job].kind.as_str()));
    let has_room =
        |kind| !served.contains(kind) && route_of(kind).is_some_and(|route| !busy.contains(route));
    // A job that fell due during the round was not there to be taken.
    let rounded_up = entry.at - *asked_at + ms(1);
    let before = entry.store_time.checked_sub(rounded_up).unwrap();
    let jobs = ledger
        .available(before)
        .filter(|(_, job)| has_room(job.kind.as_str()) && !ledger.may_be_held(job, before));
    let mut lines = BTreeMap::<_, Vec<_>>::new();
    for (number, job) in jobs {
        let line = (job.kind.clone(), job.priority);
        lines.entry(line).or_default().push(number);
    }
    lines
}
