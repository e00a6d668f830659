//! What must be known of each job, after each thing that can happen to it.

use std::collections::BTreeMap;

use storage_core::{AttemptVerdict, JobId, JobOutcome};

use super::steps::NAMES;

/// How long a lease lasts, and how long a retry or a deferral waits, in milliseconds.
pub(super) const WAIT: i64 = 10;

#[derive(Clone, Copy, Debug)]
enum Place {
    Waiting { due: i64 },
    Leased { until: i64 },
    DeadLetter,
    Gone,
}

#[derive(Clone, Debug)]
pub(super) struct Job {
    pub(super) id: JobId,
    pub(super) name: &'static str,
    pub(super) group: Option<&'static str>,
    place: Place,
    /// How and when.
    pub(super) end: Option<(JobOutcome, i64)>,
    attempts: Vec<AttemptVerdict>,
}

/// What a lookup says: the end, and the attempts.
pub(super) type Summary = (Option<(JobOutcome, i64)>, Vec<AttemptVerdict>);

impl Job {
    pub(super) fn has_history(&self) -> bool {
        self.name != NAMES[2]
    }

    /// `None` for a job that has left no trace.
    pub(super) fn summary(&self) -> Option<Summary> {
        match self.place {
            _ if self.has_history() => Some((self.end, self.attempts.clone())),
            Place::Gone => None,
            _ => Some((self.end, Vec::new())),
        }
    }

    /// Whether a claim takes it.
    fn is_claimed(&mut self, now: i64) -> bool {
        match self.place {
            Place::Waiting { due } => due <= now,
            Place::Leased { until } if until <= now => {
                self.attempts.push(AttemptVerdict::Lapse);
                true
            }
            _ => false,
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct Reference {
    pub(super) jobs: Vec<Job>,
    /// How many ends there were, by name, minute and outcome.
    pub(super) ends: BTreeMap<(&'static str, i64, JobOutcome), u64>,
}

impl Reference {
    pub(super) fn put(&mut self, id: JobId, name: &'static str, group: Option<&'static str>) {
        self.jobs.push(Job {
            id,
            name,
            group,
            place: Place::Waiting { due: 0 },
            end: None,
            attempts: Vec::new(),
        });
    }

    fn end(&mut self, index: usize, outcome: JobOutcome, place: Place, now: i64) {
        let job = &mut self.jobs[index];
        (job.end, job.place) = (Some((outcome, now)), place);
        if job.has_history() {
            *self
                .ends
                .entry((job.name, now / 60_000, outcome))
                .or_default() += 1;
        }
    }

    pub(super) fn work(&mut self, name: &str, verdict: AttemptVerdict, now: i64) {
        for index in 0..self.jobs.len() {
            let job = &mut self.jobs[index];
            if job.name != name || !job.is_claimed(now) {
                continue;
            }
            job.attempts.push(verdict);
            match verdict {
                AttemptVerdict::Done => self.end(index, JobOutcome::Done, Place::Gone, now),
                AttemptVerdict::Dead => self.end(index, JobOutcome::Dead, Place::DeadLetter, now),
                _ => job.place = Place::Waiting { due: now + WAIT },
            }
        }
    }

    pub(super) fn abandon(&mut self, name: &str, now: i64) {
        for job in self.jobs.iter_mut().filter(|job| job.name == name) {
            if job.is_claimed(now) {
                job.place = Place::Leased { until: now + WAIT };
            }
        }
    }

    pub(super) fn cancel(&mut self, index: usize, now: i64) {
        let job = &mut self.jobs[index];
        match job.place {
            Place::Waiting { .. } => {}
            Place::Leased { until } if until <= now => job.attempts.push(AttemptVerdict::Lapse),
            Place::Leased { .. } => job.attempts.push(AttemptVerdict::Cancel),
            Place::DeadLetter | Place::Gone => return,
        }
        self.end(index, JobOutcome::Cancelled, Place::Gone, now);
    }

    fn letters(&mut self, name: &str) -> impl Iterator<Item = &mut Job> {
        let jobs = self.jobs.iter_mut();
        jobs.filter(move |job| job.name == name && matches!(job.place, Place::DeadLetter))
    }

    pub(super) fn replay(&mut self, name: &str) {
        for job in self.letters(name) {
            (job.end, job.place) = (None, Place::Waiting { due: 0 });
        }
    }

    pub(super) fn purge(&mut self, name: &str) {
        for job in self.letters(name) {
            job.place = Place::Gone;
        }
    }
}
