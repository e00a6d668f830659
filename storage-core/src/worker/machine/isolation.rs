//! Finding the job that kills its workers, without blaming the others.
//!
//! A crash adds a lapse to every job that the worker held. From its second lapse a job is a
//! suspect, and a worker holds a suspect only when it holds no other job. So every later lapse is
//! the suspect's own.

use super::arrival::Arrival;
use crate::worker::kinds::KindIndex;
use crate::{ErrorText, Job, JobId, limits};

const SUSPECT_LAPSES: u32 = 2;

/// What a job's lapses say about it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Standing {
    Trusted,
    Suspect,
    /// It becomes a dead letter without another run.
    Poison,
}

impl Standing {
    pub(super) fn of(job: &Job, max_lapses: u32) -> Self {
        if job.lapses >= max_lapses {
            Self::Poison
        } else if job.lapses >= SUSPECT_LAPSES {
            Self::Suspect
        } else {
            Self::Trusted
        }
    }
}

pub(super) fn poison_reason(job: &Job) -> ErrorText {
    ErrorText::new(format!(
        "its lease lapsed {} times in a row: \
         the job probably kills or hangs its worker (a poison job)",
        job.lapses
    ))
}

/// Whether a worker has jobs that wait or run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Occupancy {
    Empty,
    Busy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Isolation {
    Off,
    /// A suspect was next while the worker was busy, so the claim that took it gave it back.
    /// The worker runs the jobs that it holds, and then claims the suspect's kind.
    Emptying {
        suspect: JobId,
        kind: KindIndex,
    },
    /// The last claim took a suspect and nothing else.
    Alone,
}

impl Isolation {
    /// The state after a claim, and how many of its first `jobs` the worker may hold. A suspect
    /// waits its turn: the jobs ahead of it run first, and a later claim meets it again.
    pub(super) fn after_claim(
        jobs: &[Arrival],
        standing: impl Fn(&Arrival) -> Standing,
        worker: Occupancy,
    ) -> (Self, usize) {
        let Some(first) = jobs
            .iter()
            .position(|job| standing(job) == Standing::Suspect)
        else {
            return (Self::Off, jobs.len());
        };
        let is_next = jobs[..first]
            .iter()
            .all(|job| standing(job) == Standing::Poison);
        let (suspect, kind) = (jobs[first].job().id, jobs[first].kind);
        match worker {
            _ if !is_next => (Self::Off, first),
            Occupancy::Empty => (Self::Alone, first + 1),
            Occupancy::Busy => (Self::Emptying { suspect, kind }, first),
        }
    }

    /// The suspect that the worker is making room for.
    pub(super) fn awaited(self) -> Option<(JobId, KindIndex)> {
        match self {
            Self::Emptying { suspect, kind } => Some((suspect, kind)),
            Self::Off | Self::Alone => None,
        }
    }

    /// The awaited suspect was taken by another worker, or cannot be run here.
    pub(super) fn stop_waiting(&mut self) {
        if self.awaited().is_some() {
            *self = Self::Off;
        }
    }

    /// The most jobs of `kind` that a claim may take.
    pub(super) fn claim_limit(self, kind: KindIndex, worker: Occupancy) -> usize {
        match (self, worker) {
            (Self::Off, _) => limits::CLAIM_JOBS,
            (_, Occupancy::Busy) => 0,
            (Self::Emptying { kind: awaited, .. }, _) if kind == awaited => limits::CLAIM_JOBS,
            (Self::Emptying { .. }, _) => 0,
            // The jobs that crashed with the last suspect are likely next in line, and suspects
            // too, so a large claim would only be given back.
            (Self::Alone, _) => 1,
        }
    }
}
