//! What scenarios ask of a trace. Times are in whole milliseconds.

use std::collections::BTreeSet;

use storage_core::Verdict;

use super::{Change, Entry, Event, Exit, ProcessNo, Role, Trace, word};
use crate::plan::JobNo;

impl Entry {
    fn millis(&self) -> u64 {
        self.at.as_millis() as u64
    }

    pub(crate) fn change(&self) -> Option<&Change> {
        match &self.event {
            Event::Changed { change, .. } => Some(change),
            _ => None,
        }
    }
}

impl Trace {
    /// What happened to `job` after its put, such as `0 claim, 0 start, 10 extend, 12 done`.
    pub(crate) fn history(&self, job: JobNo) -> String {
        let step = |entry: &Entry| {
            let step = match (
                &entry.event,
                entry.change().filter(|own| own.job() == Some(job)),
            ) {
                (Event::Started(start), _) if start.jobs.iter().any(|own| own.0 == job) => "start",
                (_, Some(Change::Claimed { .. })) => "claim",
                (_, Some(Change::Extended(..))) => "extend",
                (_, Some(Change::Lapsed(_))) => "lapse",
                (_, Some(Change::Settled(_, verdict, _))) => word(verdict),
                (_, Some(Change::Cancelled(_))) => "cancel",
                (_, Some(Change::Saved(..))) => "rewrite",
                (_, Some(Change::LetGo(..))) => "go",
                (_, Some(Change::Removed(_))) => "drop",
                (_, Some(Change::Buried(..))) => "expire",
                (_, Some(Change::Replayed(..))) => "replay",
                (_, Some(Change::Purged(_))) => "purge",
                _ => return None,
            };
            Some(format!("{} {step}", entry.millis()))
        };
        Vec::from_iter(self.0.iter().filter_map(step)).join(", ")
    }

    /// The [`history`](Self::history) of `job` without times and extends, such as `claim start`.
    pub(crate) fn steps(&self, job: JobNo) -> String {
        let history = self.history(job);
        let steps = history
            .split(", ")
            .filter_map(|step| step.split(' ').nth(1));
        Vec::from_iter(steps.filter(|&step| step != "extend")).join(" ")
    }

    /// Each error that was saved for `job`.
    pub(crate) fn errors(&self, job: JobNo) -> Vec<&str> {
        let changes = self.0.iter().filter_map(Entry::change);
        let errors = changes.filter_map(|change| match change {
            Change::Settled(own, Verdict::Retry(_, error) | Verdict::Dead(error), _) => {
                (*own == job).then(|| error.as_str())
            }
            _ => None,
        });
        errors.collect()
    }

    /// When each call started, and its jobs.
    pub(crate) fn calls(&self) -> Vec<(u64, Vec<JobNo>)> {
        let call = |entry: &Entry| match &entry.event {
            Event::Started(start) => {
                Some((entry.millis(), start.jobs.iter().map(|own| own.0).collect()))
            }
            _ => None,
        };
        self.0.iter().filter_map(call).collect()
    }

    /// The jobs that had started by the end of this millisecond, in order.
    pub(crate) fn started_by(&self, millis: u64) -> Vec<JobNo> {
        let calls = self.calls().into_iter().filter(|&(at, _)| at <= millis);
        calls.flat_map(|(_, jobs)| jobs).collect()
    }

    /// The jobs that were leased at the end of this millisecond.
    pub(crate) fn leased_at(&self, millis: u64) -> Vec<JobNo> {
        let mut leased = BTreeSet::new();
        let entries = self.0.iter().take_while(|entry| entry.millis() <= millis);
        for change in entries.filter_map(Entry::change) {
            match change {
                Change::Claimed { job, .. } => leased.insert(*job),
                Change::Settled(job, ..) | Change::Lapsed(job) | Change::Cancelled(job) => {
                    leased.remove(job)
                }
                _ => continue,
            };
        }
        leased.into_iter().collect()
    }

    /// When a worker's thread began each call to the store in `role`.
    pub(crate) fn asked(&self, role: Role) -> Vec<u64> {
        let asks = |entry: &&Entry| matches!(entry.event, Event::Asked(own) if own == role);
        self.0.iter().filter(asks).map(Entry::millis).collect()
    }

    /// When the run of `process` returned, and with what.
    #[track_caller]
    pub(crate) fn exit(&self, process: ProcessNo) -> (u64, &Exit) {
        let mut entries = self.0.iter().filter(|entry| entry.process == Some(process));
        let exit = entries.find_map(|entry| match &entry.event {
            Event::Exited(exit) => Some((entry.millis(), exit)),
            _ => None,
        });
        exit.expect("the process never exited")
    }

    #[track_caller]
    pub(crate) fn tally(&self, process: ProcessNo) -> &str {
        &self.exit(process).1.tally
    }
}
