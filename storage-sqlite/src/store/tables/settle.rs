//! Extending and ending leases, behind the fence.

use std::ops::ControlFlow::{Break, Continue};

use storage_core::backend::IdParts;
use storage_core::{Fenced, Lease, LeaseTtl, Result, Settlement, Timestamp, Token, Verdict};

use super::query::params;
use super::rows::Located;
use super::{SHORTEST_RUN, Tables};

/// A short run costs more than it saves, so after this many the rest are settled one by one.
const MOST_SHORT_RUNS: usize = 2;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct DoneJob {
    /// The head and the nonce.
    id: (i64, i64),
    /// Its position in the batch.
    index: usize,
}

impl DoneJob {
    fn of((index, settlement): (usize, &Settlement)) -> Option<Self> {
        let id = done_id(settlement).map(|id| (id.head, id.nonce))?;
        Some(Self { id, index })
    }
}

/// The id of a job that is to be settled as done.
fn done_id(settlement: &Settlement) -> Option<IdParts> {
    if settlement.verdict != Verdict::Done {
        return None;
    }
    IdParts::split(settlement.lease.job.as_u128())
}

fn are_done_under_one_token(a: &Settlement, b: &Settlement) -> bool {
    (&a.verdict, &b.verdict) == (&Verdict::Done, &Verdict::Done) && a.lease.token == b.lease.token
}

impl Tables<'_> {
    pub(in crate::store) fn extend(
        &mut self,
        leases: &[Lease],
        ttl: LeaseTtl,
    ) -> Result<Vec<Fenced>> {
        let end = self.now()?.saturating_add(ttl.get());
        let extend = |lease| {
            let Some(job) = self.held(lease)? else {
                return Ok(Fenced::LeaseLost);
            };
            self.execute(&self.sql.extend, params![job.seq, end])
                .map(|_| Fenced::Applied)
        };
        leases.iter().map(extend).collect()
    }

    pub(in crate::store) fn settle(&mut self, settlements: &[Settlement]) -> Result<Vec<Fenced>> {
        let (now, mut results) = (self.now()?, Vec::with_capacity(settlements.len()));
        for batch in settlements.chunk_by(are_done_under_one_token) {
            for (settlement, is_finished) in batch.iter().zip(self.finish_runs(batch)?) {
                results.push(match is_finished {
                    true => Fenced::Applied,
                    false => self.settle_one(settlement, now)?,
                });
            }
        }
        Ok(results)
    }

    /// Deletes those of a batch of done jobs that are neighbours in a lane, and returns which they
    /// were. It stops early if they have few neighbours.
    fn finish_runs(&mut self, batch: &[Settlement]) -> Result<Vec<bool>> {
        let mut is_finished = vec![false; batch.len()];
        if batch.len() < SHORTEST_RUN {
            return Ok(is_finished);
        }
        let mut jobs = Vec::from_iter(batch.iter().enumerate().filter_map(DoneJob::of));
        jobs.sort_unstable();
        let mut short_runs = 0;
        for (start, job) in jobs.iter().enumerate() {
            if short_runs == MOST_SHORT_RUNS {
                break;
            }
            if !is_finished[job.index] {
                let run = self.finish_run(&jobs[start..], batch[0].lease.token)?;
                short_runs += usize::from(run.len() < SHORTEST_RUN);
                run.into_iter().for_each(|index| is_finished[index] = true);
            }
        }
        Ok(is_finished)
    }

    /// Deletes the first of `jobs` and its neighbours, up to one that is not plain, not held under
    /// `token` or not among them. Returns the indexes of the deleted.
    fn finish_run(&mut self, jobs: &[DoneJob], token: Token) -> Result<Vec<usize>> {
        let (first, mut rest) = (jobs[0].id.0, jobs.iter());
        let (mut run, mut last) = (Vec::new(), first);
        self.visit(&self.sql.held_run, params![first, token], |row| {
            let (seq, Some(nonce)) = (row.int(), row.optional_int()) else {
                return Break(());
            };
            match rest.find(|job| job.id >= (seq, nonce)) {
                Some(job) if job.id == (seq, nonce) => run.push(job.index),
                _ => return Break(()),
            }
            last = seq;
            Continue(())
        })?;
        if !run.is_empty() {
            self.execute(&self.sql.delete_run, params![first, last])?;
        }
        Ok(run)
    }

    fn settle_one(&mut self, settlement: &Settlement, now: Timestamp) -> Result<Fenced> {
        let Settlement { lease, verdict, .. } = settlement;
        if let Some(id) = done_id(settlement)
            && self.execute(
                &self.sql.finish_plain,
                params![id.head, id.nonce, lease.token],
            )? > 0
        {
            return Ok(Fenced::Applied);
        }
        let Some(job) = self.held(lease)? else {
            return Ok(Fenced::LeaseLost);
        };
        let requeued = match verdict {
            Verdict::Done => self.delete(&job).map(|()| 0),
            Verdict::Dead(reason) => self.bury(job.seq, reason, now).map(|()| 0),
            Verdict::Retry(when, error) => {
                self.execute(&self.sql.retry, params![job.seq, when.resolve(now), error])
            }
            Verdict::Defer(when) => {
                self.execute(&self.sql.defer, params![job.seq, when.resolve(now)])
            }
            Verdict::Release => self.execute(&self.sql.release, params![job.seq]),
            unknown => Err(unknown.unsupported()),
        };
        self.made_work |= requeued? > 0;
        Ok(Fenced::Applied)
    }

    /// The job of `lease`, if it still has that token.
    fn held(&mut self, lease: &Lease) -> Result<Option<Located>> {
        Ok(self
            .locate(lease.job)?
            .filter(|job| job.token == Some(lease.token)))
    }
}
