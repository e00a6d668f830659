//! What a trace says of each job and each process, up to some entry.

mod changes;
mod processes;
mod records;
mod rules;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use storage_core::backend::Hold;
use storage_core::{Key, Name, Timestamp};

pub(super) use self::records::{Call, Job, Outcome, Process, RunResult};
use self::rules::Rules;
pub(super) use self::rules::Sharers;
use crate::plan::{Action, JobNo, Plan, StoreFault, WorkerPlan, WorkflowNo};
use crate::trace::{Entry, Event, ProcessNo};

pub(super) struct Ledger<'a> {
    pub(super) plan: &'a Plan,
    /// The time of the last entry.
    pub(super) at: Duration,
    /// The jobs that are committed and have not ended.
    pub(super) jobs: BTreeMap<JobNo, Job>,
    /// Those in the dead letters.
    pub(super) dead: BTreeMap<JobNo, Job>,
    /// The jobs of each ordering key, in order.
    keys: BTreeMap<Key, Vec<JobNo>>,
    /// The workflows that the store has.
    pub(super) workflows: BTreeSet<WorkflowNo>,
    pub(super) processes: Vec<Process<'a>>,
    paused: BTreeSet<Name>,
    pub(super) rules: Rules,
    pub(super) has_clock_stepped_back: bool,
    pub(super) clock_stepped_forward_at: Option<Duration>,
    /// When a job was last put, started or ended.
    pub(super) progress_at: Duration,
    /// The targets of published events, less the deliveries that were put.
    pub(super) deliveries_owed: i64,
    pub(super) ticks: BTreeSet<Timestamp>,
    /// When each job was last removed or rewritten, which ends a lease behind its holder's back.
    pub(super) taken_away_at: BTreeMap<JobNo, Duration>,
}

impl<'a> Ledger<'a> {
    pub(super) fn new(plan: &'a Plan) -> Self {
        Self {
            plan,
            at: Duration::ZERO,
            jobs: BTreeMap::new(),
            dead: BTreeMap::new(),
            keys: BTreeMap::new(),
            workflows: BTreeSet::new(),
            processes: Vec::new(),
            paused: BTreeSet::new(),
            rules: Rules::new(&plan.policies),
            has_clock_stepped_back: false,
            clock_stepped_forward_at: None,
            progress_at: Duration::ZERO,
            deliveries_owed: 0,
            ticks: BTreeSet::new(),
            taken_away_at: BTreeMap::new(),
        }
    }

    /// The process that `entry` is about, unless that is only now being launched.
    pub(super) fn process(&self, entry: &Entry) -> Option<&Process<'a>> {
        self.processes.get(entry.process?)
    }

    pub(super) fn held_by(&self, process: ProcessNo) -> impl Iterator<Item = (JobNo, &Job)> {
        let jobs = self.jobs.iter().map(|(&number, job)| (number, job));
        jobs.filter(move |(_, job)| job.is_held_by(process))
    }

    /// The jobs of the ordering key of `job`, in order.
    pub(super) fn with_key_of(&self, job: &Job) -> impl Iterator<Item = JobNo> {
        let jobs = job.key.as_ref().and_then(|key| self.keys.get(key));
        jobs.into_iter().flatten().copied()
    }

    /// Whether the store must refuse what `job` adds to its workflow.
    pub(super) fn refuses_additions(&self, job: &Job) -> bool {
        let (Some(content), Some((workflow, step))) = (&job.content, job.step()) else {
            return false;
        };
        let is_allowed = self.plan.workflows[workflow].takes_additions(step, &content.plan);
        job.adds_jobs() && !(is_allowed && self.workflows.contains(&workflow))
    }

    /// Whether `job` may have been past its expiry when the store last wrote.
    pub(super) fn may_have_expired(&self, job: &Job, entry: &Entry) -> bool {
        (job.expires_at).is_some_and(|at| at <= entry.store_time || self.has_clock_stepped_back)
    }

    /// Whether `job` may have been dropped for that.
    pub(super) fn may_drop_as_expired(&self, job: &Job, entry: &Entry) -> bool {
        let content = job.content.as_ref();
        content.is_some_and(|it| it.plan.drops_when_expired) && self.may_have_expired(job, entry)
    }

    /// Whether some process has been free to do housekeeping from `since` until `now`.
    pub(super) fn has_had_a_worker(&self, since: Duration, now: Duration) -> bool {
        self.processes.iter().any(|it| {
            let has_lived = it.is_alive && it.drain.is_none() && it.launched_at <= since;
            has_lived && !it.was_disturbed(since, now)
        })
    }

    /// The jobs that a claim could take, but for limits, when the store's clock reads `time`.
    pub(super) fn available(&self, time: Timestamp) -> impl Iterator<Item = (JobNo, &Job)> {
        let jobs = self.jobs.iter().map(|(&number, job)| (number, job));
        jobs.filter(move |&(number, job)| {
            let is_first_of_key = self.with_key_of(job).next().is_none_or(|it| it == number);
            let is_due = job.lease.map_or(job.due, |lease| lease.end) <= time;
            is_first_of_key && is_due && job.hold == Hold::None && !self.paused.contains(&job.kind)
        })
    }

    pub(super) fn add(&mut self, entry: &Entry) {
        self.at = entry.at;
        match (&entry.event, entry.process) {
            (Event::Launched(worker), _) => self.launch(&self.plan.workers[*worker]),
            (
                Event::Changed {
                    made_at, change, ..
                },
                _,
            ) => self.change(entry, *made_at, change),
            (Event::Workflows(statuses), _) => {
                self.workflows = (0..statuses.len())
                    .filter(|&it| statuses[it].is_some())
                    .collect();
            }
            (Event::Fault(action), None) => self.fault_for_all(action),
            (event, Some(process)) => self.process_event(process, event),
            (_, None) => {}
        }
    }

    fn launch(&mut self, plan: &'a WorkerPlan) {
        let hides_work = |(at, action): &(Duration, Action)| match action {
            Action::Store(StoreFault::Silent | StoreFault::SkipsRows, lasts) if *at <= self.at => {
                Some(*at + *lasts).filter(|&ends| ends >= self.at)
            }
            _ => None,
        };
        self.processes.push(Process {
            number: self.processes.len(),
            plan,
            launched_at: self.at,
            is_alive: true,
            drain: None,
            frozen_until: Duration::ZERO,
            disturbed_until: self.plan.actions.iter().filter_map(hides_work).max(),
            waiting: Vec::new(),
            calls: BTreeMap::new(),
            outcomes: Vec::new(),
            renewed_at: BTreeMap::new(),
            observed_open: 0,
            least_open: 0,
            idle_turns: 0,
            empty_rounds: 0,
            call_ended_at: BTreeMap::new(),
        });
    }

    fn fault_for_all(&mut self, action: &Action) {
        let lasts = match *action {
            Action::Store(StoreFault::Silent | StoreFault::SkipsRows, lasts) => lasts,
            Action::StepClock(_) => Duration::ZERO,
            // The others show in the calls that they strike.
            _ => return,
        };
        if let Action::StepClock(1..) = action {
            self.clock_stepped_forward_at = Some(self.at);
        }
        self.has_clock_stepped_back |= matches!(action, Action::StepClock(..0));
        for process in &mut self.processes {
            process.disturb_until(self.at + lasts);
        }
    }

    fn note_progress(&mut self) {
        self.progress_at = self.at;
        for process in &mut self.processes {
            (process.idle_turns, process.least_open) = (0, process.observed_open);
        }
    }
}
