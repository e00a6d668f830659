//! Each job that ends has exactly one record, which tells what the trace does.

use std::collections::{BTreeMap, BTreeSet};

use storage_core::{AttemptVerdict, ErrorKind, JobOutcome, JobRecord, Verdict};

use super::ledger::Ledger;
use super::{Checked, require};
use crate::plan::JobNo;
use crate::trace::{Change, Entry, Event, History, ProcessNo, WriteEnd};

/// A log keeps this many attempts.
const KEPT: usize = 25;

#[derive(Default)]
pub(super) struct Histories {
    jobs: BTreeMap<JobNo, Expected>,
    /// The processes that have found the store full, and so may drop history.
    found_full: BTreeSet<ProcessNo>,
    /// The ends that a replay has taken back, and those of them that were surely tallied.
    reopened: (usize, usize),
}

#[derive(Default)]
struct Expected {
    outcome: Option<JobOutcome>,
    /// It was dropped after its expiry, for that or another reason.
    may_have_expired: bool,
    verdicts: Vec<AttemptVerdict>,
    may_have_gaps: bool,
}

impl Histories {
    pub(super) fn note(&mut self, ledger: &Ledger<'_>, entry: &Entry) {
        let change = match &entry.event {
            Event::Changed { change, .. } => change,
            Event::Wrote(_, WriteEnd::TooLarge | WriteEnd::Failed(ErrorKind::Full)) => {
                return self.found_full.extend(entry.process);
            }
            _ => return,
        };
        if let Change::Replayed(job, _) = change
            && let Some(expected) = self.jobs.get_mut(job)
        {
            expected.outcome = None;
            self.reopened.0 += 1;
            self.reopened.1 += usize::from(!expected.may_have_gaps);
        }
        let Some((number, job)) = change.job().and_then(|it| ledger.jobs.get_key_value(&it)) else {
            return;
        };
        if !ledger.plan.has_history || job.kind.as_str().starts_with("outbox.") {
            return;
        }
        let (verdict, outcome) = match change {
            Change::Claimed { .. } | Change::Lapsed(_) => {
                (job.lease.map(|_| AttemptVerdict::Lapse), None)
            }
            Change::Saved(_, stored) => {
                let verdict = match stored.lapses > job.lapses {
                    true => AttemptVerdict::Lapse,
                    false => AttemptVerdict::Release,
                };
                (job.lease.map(|_| verdict), None)
            }
            Change::Buried(..) => (
                job.lease.map(|_| AttemptVerdict::Cancel),
                Some(JobOutcome::Expired),
            ),
            Change::Cancelled(_) | Change::Removed(_) => (
                job.lease.map(|_| AttemptVerdict::Cancel),
                Some(JobOutcome::Cancelled),
            ),
            Change::Settled(_, verdict, _) => match verdict {
                Verdict::Done => (Some(AttemptVerdict::Done), Some(JobOutcome::Done)),
                Verdict::Dead(_) => (Some(AttemptVerdict::Dead), Some(JobOutcome::Dead)),
                // It is stopped without a run.
                Verdict::Retry(_, error) if error.as_str().contains("poison") => (None, None),
                Verdict::Retry(..) => (Some(AttemptVerdict::Retry), None),
                Verdict::Defer(_) => (Some(AttemptVerdict::Defer), None),
                _ => (Some(AttemptVerdict::Release), None),
            },
            _ => return,
        };
        let expected = self.jobs.entry(*number).or_default();
        expected.verdicts.extend(verdict);
        expected.outcome = outcome;
        expected.may_have_expired =
            matches!(change, Change::Removed(_)) && ledger.may_drop_as_expired(job, entry);
        expected.may_have_gaps |= entry
            .process
            .is_some_and(|it| self.found_full.contains(&it));
    }

    pub(super) fn check_end(&self, history: &History) -> Checked {
        let (records, tallied) = (history.records.len(), history.tallied);
        let (most, least) = self.reopened;
        require!(
            (records + least..=records + most).contains(&(tallied as usize)),
            None,
            "there are {records} records, and {tallied} ends were tallied"
        );
        let mut recorded = BTreeSet::new();
        for (job, record) in &history.records {
            require!(recorded.insert(job), *job, "it has two records");
            let expected = self.jobs.get(job);
            let (outcome, wanted) = (record.outcome(), expected.and_then(|it| it.outcome));
            let may_have_expired = expected.is_some_and(|it| it.may_have_expired);
            require!(
                outcome == wanted || (may_have_expired && outcome == Some(JobOutcome::Expired)),
                *job,
                "it is recorded as {outcome:?}, and ended as {wanted:?}"
            );
            expected.unwrap().check_attempts(*job, record)?;
        }
        for (job, expected) in &self.jobs {
            let is_owed = expected.outcome.is_some() && !expected.may_have_gaps;
            require!(
                !is_owed || recorded.contains(job),
                *job,
                "its end is not recorded"
            );
        }
        Ok(())
    }

    /// Whether a job has ended with no record.
    pub(super) fn has_lost_an_end(&self, history: &History) -> bool {
        let ended = self.jobs.values().filter(|it| it.outcome.is_some());
        ended.count() > history.records.len()
    }
}

impl Expected {
    fn check_attempts(&self, job: JobNo, record: &JobRecord) -> Checked {
        use AttemptVerdict::{Cancel, Dead, Defer, Lapse, Release};

        let log = &record.attempt_log;
        let logged = Vec::from_iter(log.attempts.iter().map(|it| it.verdict));
        let mut rest = self.verdicts.iter();
        // A lease that is cancelled may have run out just before.
        let is_among = logged
            .iter()
            .all(|&own| rest.any(|&it| it == own || (it, own) == (Cancel, Lapse)));
        // A job can be released, deferred or buried without a run.
        let count_runs = |all: &[_]| {
            all.iter()
                .filter(|it| !matches!(it, Release | Defer | Dead))
                .count()
        };
        let is_whole = count_runs(&logged) == count_runs(&self.verdicts)
            || (log.omitted > 0 && logged.len() == KEPT);
        require!(
            is_among && (is_whole || self.may_have_gaps),
            job,
            "its log is {logged:?}, and its attempts were {:?}",
            self.verdicts
        );
        Ok(())
    }
}
