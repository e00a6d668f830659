//! Leasing the jobs that were chosen, with one statement for many neighbours in a lane.

use std::collections::HashSet;

use storage_core::backend::{IdParts, history};
use storage_core::{JobId, JobState, LeaseTtl, LeasedJob, Result, Timestamp, Token};

use super::candidate::{Candidate, Damaged};
use super::query::{Row, params};
use super::rows::{Place, read_kind};
use super::{SHORTEST_RUN, Tables};

impl Tables<'_> {
    pub(in crate::store) fn lease(
        &mut self,
        jobs: &[JobId],
        token: Token,
        ttl: LeaseTtl,
    ) -> Result<Vec<LeasedJob>> {
        self.require_format_2()?;
        let now = self.now()?;
        let (mut taken, mut damaged) = (Vec::with_capacity(jobs.len()), Vec::new());
        let mut seen = HashSet::with_capacity(jobs.len());
        let ids = jobs.iter().filter(|&&job| seen.insert(job));
        for id in ids.filter_map(|job| IdParts::split(job.as_u128())) {
            let read = |row: &mut Row<'_>| {
                let (kind, place) = (read_kind(row), Place::read(row));
                let is_free = place.state(now) == JobState::Available;
                is_free.then(|| Candidate::read(row, &kind, place))
            };
            match self.first(&self.sql.chosen, params![id.head, id.nonce], read)? {
                Some(Some(Ok(job))) => taken.push(job),
                Some(Some(Err(row))) => damaged.push(row),
                _ => {}
            }
        }
        self.take(taken, damaged, token, ttl, now)
    }

    pub(super) fn take(
        &mut self,
        taken: Vec<Candidate>,
        damaged: Vec<Damaged>,
        token: Token,
        ttl: LeaseTtl,
        now: Timestamp,
    ) -> Result<Vec<LeasedJob>> {
        let lease_end = now.saturating_add(ttl.get());
        let mut by_lane = Vec::from_iter(&taken);
        by_lane.sort_by_key(|candidate| candidate.row_number);
        for run in by_lane.chunk_by(|a, b| a.is_next_to(b)) {
            self.lease_run(run, lease_end, token)?;
        }
        // Only now, since a death frees an ordering key, whose next job may land inside a run.
        for (seq, reason) in damaged {
            let job = self.job_for_history(seq, now)?;
            self.bury(seq, &reason, now)?;
            if let Some(job) = job {
                history::buried(self, &job, &reason)?;
            }
        }
        if taken.is_empty() {
            return Ok(Vec::new());
        }

        history::lapsed(
            self,
            &Vec::from_iter(taken.iter().filter_map(Candidate::lapse)),
        )?;
        let hand_out = |candidate: Candidate| {
            let (is_lapsed, mut job) = (candidate.is_lapsed(), candidate.job);
            if job.payload.len() < candidate.size {
                job.payload = self
                    .first(&self.sql.payload, params![candidate.seq], |row| row.blob())?
                    .unwrap_or_default();
            }
            let count = if is_lapsed {
                &mut job.lapses
            } else {
                &mut job.attempts
            };
            *count = count.saturating_add(1);
            Ok(LeasedJob::new(job, token, lease_end))
        };
        taken.into_iter().map(hand_out).collect()
    }

    /// Leases neighbours in a lane. Their first and last millisecond may hold other jobs too, so
    /// only those in between are leased whole.
    fn lease_run(&mut self, run: &[&Candidate], end: Timestamp, token: Token) -> Result<()> {
        let mut milliseconds = run.chunk_by(|a, b| a.place == b.place);
        let first = milliseconds.next().unwrap_or_default();
        let last = milliseconds.next_back().unwrap_or_default();
        let between = &run[first.len()..run.len() - last.len()];
        self.lease_in_millisecond(first, end, token)?;
        if let [from, .., to] = between {
            let (kind, lane) = (&from.job.kind, from.place.lane);
            let (name, version) = (kind.name(), kind.version());
            let (from, to) = (from.place.ready_at, to.place.ready_at);
            let binds = params![name, version, lane, from, to, end, token];
            self.execute(&self.sql.lease_span, binds)?;
        } else {
            self.lease_in_millisecond(between, end, token)?;
        }
        self.lease_in_millisecond(last, end, token)
    }

    fn lease_in_millisecond(
        &mut self,
        run: &[&Candidate],
        end: Timestamp,
        token: Token,
    ) -> Result<()> {
        if run.len() < SHORTEST_RUN {
            for job in run {
                self.execute(&self.sql.lease, params![job.seq, end, token])?;
            }
            return Ok(());
        }
        let (first, last) = (&run[0], &run[run.len() - 1]);
        let (kind, Place { lane, ready_at }) = (&first.job.kind, first.place);
        let (name, version) = (kind.name(), kind.version());
        let binds = params![
            name, version, lane, ready_at, first.seq, last.seq, end, token
        ];
        self.execute(&self.sql.lease_run, binds).map(drop)
    }
}
