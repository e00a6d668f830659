//! Telling a trace to a person.

use std::collections::BTreeSet;
use std::fmt;

use storage_core::Verdict;

use super::{Change, Entry, Event, ProcessNo, Stored, Trace, word};
use crate::plan::JobNo;

impl Trace {
    /// The last `lines` entries up to the one at `end` that bear on `job`, or else on `process`.
    pub(crate) fn story(
        &self,
        end: usize,
        (job, process): (Option<JobNo>, Option<ProcessNo>),
        lines: usize,
    ) -> String {
        let mut calls = BTreeSet::new();
        let mut bears = |entry: &Entry| match (&entry.event, job) {
            (Event::Fault(_) | Event::Launched(_) | Event::Crashed(_) | Event::Exited(_), _) => {
                true
            }
            (_, None) => process.is_none() || entry.process == process,
            (Event::Wrote(_, end), _) => end.is_store_error() && entry.process == process,
            (Event::Changed { change, .. }, _) => change.job().is_none_or(|own| Some(own) == job),
            (Event::Started(start), Some(job)) => {
                start.jobs.iter().any(|&(own, _)| own == job) && calls.insert(start.call)
            }
            (Event::Returned(call, _) | Event::CallEnded(call, _), _) => calls.contains(call),
            _ => false,
        };
        let mut told: Vec<_> = self.0[..end].iter().filter(|entry| bears(entry)).collect();
        if job.is_some() {
            // Of failed writes in a row, the first stands for all.
            let is_write = |entry: &Entry| matches!(entry.event, Event::Wrote(..));
            told.dedup_by(|next, last| is_write(next) && is_write(last));
        }
        told.push(&self.0[end]);
        let last = &told[told.len().saturating_sub(lines)..];
        last.iter().map(|entry| format!("{entry}\n")).collect()
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:>10.3} ms  ", self.at.as_secs_f64() * 1000.0)?;
        match self.process {
            Some(process) => write!(f, "process {process:<2} ")?,
            None => write!(f, "{:11}", "")?,
        }
        match &self.event {
            Event::Fault(action) => write!(f, "FAULT {action:?}"),
            Event::Launched(worker) => write!(f, "is launched as worker {worker}"),
            Event::Changed { change, .. } => write!(f, "{change}"),
            Event::Started(start) => {
                write!(f, "starts call {} of `{}`:", start.call, start.kind)?;
                let mut jobs = start.jobs.iter();
                jobs.try_for_each(|(job, attempt)| write!(f, " job {job} (attempt {attempt})"))
            }
            Event::Returned(call, said) => write!(f, "returns from call {call}: {said:?}"),
            Event::CallEnded(call, told) => write!(f, "ends call {call}, which was told {told:?}"),
            Event::Workflows(statuses) => {
                write!(f, "leaves")?;
                let mut summaries = statuses.iter().flatten().map(|it| &it.summary);
                summaries.try_for_each(|it| write!(f, " {} {}", it.id, it.state))
            }
            event => write!(f, "{event:?}"),
        }
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Put(job, stored) => write!(f, "puts job {job}: {stored}"),
            Self::Saved(job, stored) => write!(f, "rewrites job {job}: {stored}"),
            Self::LetGo(job, stored) => write!(f, "lets job {job} go: {stored}"),
            Self::Replayed(job, stored) => write!(f, "replays job {job}: {stored}"),
            Self::Claimed { job, lapses, .. } => write!(f, "claims job {job} ({lapses} lapses)"),
            Self::Lapsed(job) => write!(f, "ends the lapsed lease of job {job}"),
            Self::Extended(job, _) => write!(f, "extends job {job}"),
            Self::Settled(job, verdict @ (Verdict::Retry(_, error) | Verdict::Dead(error)), _) => {
                let (word, error) = (word(verdict), error.as_str());
                write!(f, "settles job {job}: {word} ({error:.50})")
            }
            Self::Settled(job, verdict, _) => write!(f, "settles job {job}: {}", word(verdict)),
            change => write!(f, "{change:?}"),
        }
    }
}

impl fmt::Display for Stored {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (kind, priority, key, group) = (&self.kind, self.priority, &self.key, &self.group);
        write!(f, "`{kind}`, {priority:?}, key {key:?}, group {group:?}")?;
        if self.is_waiting {
            write!(f, ", waiting")?;
        }
        self.content.iter().try_for_each(|it| write!(f, ", {it:?}"))
    }
}
