//! The automatic batch size: as many jobs as would keep the worker's slots busy for a moment.

use std::time::Duration;

use crate::limits;

/// Long enough for a round to cost little beside it, and too short for another worker to miss it.
const RESERVED_WORK: Duration = Duration::from_millis(20);

/// Reserved jobs that wait this long are behind slower ones than expected, and are given back.
pub(super) const LONGEST_WAIT: Duration = Duration::from_millis(200);

/// The latest run counts for one part in this many.
const RUNS_AVERAGED: usize = 16;

/// A batch grows by at most this many jobs for each that has run.
const RESERVED_PER_RUN: usize = 4;

/// How long the handler of one kind takes.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct RunTimes {
    runs: usize,
    mean: Duration,
}

impl RunTimes {
    pub(super) fn add(&mut self, run: Duration) {
        self.runs = self.runs.saturating_add(1);
        let parts = self.runs.min(RUNS_AVERAGED) as u32;
        self.mean = self.mean - self.mean / parts + run / parts;
    }

    /// How many jobs are [`RESERVED_WORK`] for each of `slots`, at the mean run time.
    pub(super) fn jobs_for(self, slots: usize) -> usize {
        let work = RESERVED_WORK.as_secs_f64() * slots as f64;
        // A mean of zero gives infinity, and the cast makes that the largest number.
        let jobs = (work / self.mean.as_secs_f64()) as usize;
        jobs.clamp(1, limits::CLAIM_JOBS)
    }

    /// The same, but a few quick jobs do not earn a large batch.
    pub(super) fn batch(self, slots: usize) -> usize {
        let earned = self.runs.saturating_mul(RESERVED_PER_RUN).max(1);
        self.jobs_for(slots).min(earned)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(runs: &[(usize, u64)]) -> RunTimes {
        let mut times = RunTimes::default();
        for &(count, micros) in runs {
            (0..count).for_each(|_| times.add(Duration::from_micros(micros)));
        }
        times
    }

    #[test]
    fn a_batch_is_20_ms_of_work_for_each_slot() {
        assert_eq!(after(&[(5000, 1900)]).batch(1), 10);
        assert_eq!(after(&[(5000, 1900)]).batch(8), 84);
        assert_eq!(after(&[(5000, 30_000)]).batch(1), 1);
        assert_eq!(after(&[(5000, 0)]).batch(1), 1000);
        assert_eq!(after(&[(5000, 0)]).batch(usize::MAX), 1000);
    }

    #[test]
    fn a_batch_grows_by_steps_and_shrinks_at_once() {
        assert_eq!(after(&[]).batch(4), 1);
        assert_eq!(after(&[(3, 0)]).batch(1), 12);
        assert_eq!(after(&[(5000, 1), (1, 1_000_000)]).batch(1), 1);
        assert_eq!(after(&[(1, 1_000_000), (1000, 1)]).batch(1), 1000);
    }
}
