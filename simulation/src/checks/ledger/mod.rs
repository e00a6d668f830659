//! What a trace says of each job and each process, up to some entry.

mod changes;
mod processes;
mod records;
mod rules;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use storage_core::{Name, Timestamp};

pub(super) use self::records::{Call, Job, Outcome, Process, RunResult};
use self::rules::Rules;
pub(super) use self::rules::Sharers;
use crate::plan::{Action, JobNo, Plan, StoreFault, WorkerPlan};
use crate::trace::{Entry, Event, ProcessNo};

pub(super) struct Ledger<'a> {
    pub(super) plan: &'a Plan,
    /// The time of the last entry.
    pub(super) at: Duration,
    /// The jobs that are committed and have not ended.
    pub(super) jobs: BTreeMap<JobNo, Job>,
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
    /// When each job that was cancelled was.
    pub(super) cancelled_at: BTreeMap<JobNo, Duration>,
}

impl<'a> Ledger<'a> {
    pub(super) fn new(plan: &'a Plan) -> Self {
        Self {
            plan,
            at: Duration::ZERO,
            jobs: BTreeMap::new(),
            processes: Vec::new(),
            paused: BTreeSet::new(),
            rules: Rules::new(&plan.policies),
            has_clock_stepped_back: false,
            clock_stepped_forward_at: None,
            progress_at: Duration::ZERO,
            deliveries_owed: 0,
            ticks: BTreeSet::new(),
            cancelled_at: BTreeMap::new(),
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
        let shares_key = move |other: &Job| job.key.is_some() && other.key == job.key;
        let jobs = self.jobs.iter().filter(move |(_, other)| shares_key(other));
        jobs.map(|(&number, _)| number)
    }

    /// The jobs that a claim could take, but for limits, when the store's clock reads `time`.
    pub(super) fn available(&self, time: Timestamp) -> impl Iterator<Item = (JobNo, &Job)> {
        let mut keys = BTreeSet::new();
        let jobs = self.jobs.iter().map(|(&number, job)| (number, job));
        jobs.filter(move |&(_, job)| {
            let is_first_of_key = job.key.as_ref().is_none_or(|key| keys.insert(key));
            let is_due = job.lease.map_or(job.due, |lease| lease.end) <= time;
            is_first_of_key && is_due && !self.paused.contains(&job.kind)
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
