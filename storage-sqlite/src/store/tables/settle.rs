//! Extending and ending leases, behind the fence.

use storage_core::backend::IdParts;
use storage_core::{Fenced, Lease, LeaseTtl, Result, Settlement, Timestamp, Verdict};

use super::query::{Row, params};
use super::rows::{Located, read_kind};
use super::{LEASED, SHORTEST_RUN, Tables};

/// The id of a job that is to be settled as done.
fn done_id(settlement: &Settlement) -> Option<IdParts> {
    if settlement.verdict != Verdict::Done {
        return None;
    }
    IdParts::split(settlement.lease.job.as_u128())
}

fn are_done_neighbours(a: &Settlement, b: &Settlement) -> bool {
    let heads = done_id(a).zip(done_id(b)).map(|(a, b)| b.head - a.head);
    heads == Some(1) && a.lease.token == b.lease.token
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
        for run in settlements.chunk_by(are_done_neighbours) {
            if run.len() >= SHORTEST_RUN && self.finish_run(run)? {
                results.extend(run.iter().map(|_| Fenced::Applied));
                continue;
            }
            for settlement in run {
                results.push(self.settle_one(settlement, now)?);
            }
        }
        Ok(results)
    }

    /// Deletes neighbouring jobs in one go if every one is plain and held; otherwise none.
    fn finish_run(&mut self, run: &[Settlement]) -> Result<bool> {
        let Some(first) = done_id(&run[0]) else {
            return Ok(false);
        };
        let last = first.head + (run.len() - 1) as i64;
        // The token is the fence. The sum of the nonces only tells these ids from made-up ones.
        let nonces = run
            .iter()
            .filter_map(done_id)
            .map(|id| id.nonce & 0xffff_ffff);
        let expected = (run.len() as i64, nonces.sum::<i64>());
        let read = |row: &mut Row<'_>| {
            ((row.int(), row.int()) == expected).then(|| (read_kind(row), row.int()))
        };
        let binds = params![first.head, last, run[0].lease.token];
        let Some((kind, end)) = self.first(&self.sql.held_run, binds, read)?.flatten() else {
            return Ok(false);
        };
        let binds = params![kind.name(), kind.version(), LEASED, end, first.head, last];
        Ok(self.execute(&self.sql.delete_run, binds)? > 0)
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
