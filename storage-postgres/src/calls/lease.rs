//! Claim, extend and settle.

use std::collections::HashSet;

use diesel::QueryableByName;
use diesel::sql_types::{self, Array, BigInt, Bool, Nullable, SmallInt, Text};
use storage_core::backend::RowReader;
use storage_core::{
    Claim, Fenced, Lease, LeaseTtl, LeasedJob, Result, Settlement, Timestamp, Token, Verdict, When,
};
use uuid::Uuid;

use super::row::JobRow;
use super::{Query, Session, bigint, delay, instant, millis, only, sparse};

#[derive(QueryableByName)]
struct Claimed {
    #[diesel(embed)]
    job: JobRow,
    #[diesel(sql_type = BigInt)]
    seq: i64,
    #[diesel(sql_type = BigInt)]
    lease_end: i64,
}

#[derive(QueryableByName)]
struct Settled {
    #[diesel(sql_type = Array<Bool>)]
    applied: Vec<bool>,
    #[diesel(sql_type = Bool)]
    wakes: bool,
}

/// A settlement in the terms of `outbox_settle_leases`.
struct Item<'a> {
    lease: Lease,
    verdict: &'static str,
    due: Option<When>,
    error: Option<&'a str>,
}

impl<'a> Item<'a> {
    fn new(settlement: &'a Settlement) -> Result<Self> {
        let (verdict, due, error) = match &settlement.verdict {
            Verdict::Done => ("done", None, None),
            Verdict::Retry(when, error) => ("retry", Some(*when), Some(error.as_str())),
            Verdict::Defer(when) => ("defer", Some(*when), None),
            Verdict::Release => ("release", None, None),
            Verdict::Dead(reason) => ("dead", None, Some(reason.as_str())),
            unknown => return Err(unknown.unsupported()),
        };
        Ok(Self {
            lease: settlement.lease,
            verdict,
            due,
            error,
        })
    }
}

fn bind_leases(query: Query<'_>, leases: impl Iterator<Item = Lease>) -> Query<'_> {
    let (ids, tokens): (Vec<_>, Vec<_>) = leases
        .map(|lease| (Uuid::from_u128(lease.job.as_u128()), lease.token.as_i64()))
        .unzip();
    query
        .bind::<Array<sql_types::Uuid>, _>(ids)
        .bind::<Array<BigInt>, _>(tokens)
}

impl Session<'_> {
    pub(crate) fn claim(&mut self, claim: &Claim) -> Result<Vec<LeasedJob>> {
        loop {
            let token = Token::random()?;
            let (mut jobs, mut damaged) = (Vec::new(), Vec::new());
            for row in self.lease_rows(claim, token)? {
                let mut reader = RowReader::new();
                let lease_end = Timestamp::clamped(row.lease_end);
                let leased = LeasedJob::new(row.job.read(&mut reader), token, lease_end);
                match reader.damage(leased.job.id) {
                    Some(reason) => damaged.push(leased.lease().settle(Verdict::Dead(reason))),
                    None => jobs.push((row.seq, leased)),
                }
            }
            self.settle(&damaged)?;
            // An empty claim means that nothing is due, so damaged rows must not cause one.
            if damaged.is_empty() || !jobs.is_empty() {
                jobs.sort_by_key(|(seq, leased)| (leased.job.priority, leased.job.due, *seq));
                return Ok(jobs.into_iter().map(|(_, leased)| leased).collect());
            }
        }
    }

    fn lease_rows(&mut self, claim: &Claim, token: Token) -> Result<Vec<Claimed>> {
        let (names, versions, maxima): (Vec<_>, Vec<_>, Vec<_>) = (claim.kinds().iter())
            .map(|(kind, max)| {
                (
                    kind.name().as_str(),
                    i64::from(kind.version()),
                    bigint(*max),
                )
            })
            .collect();
        let query = self
            .settings
            .timed_query("SELECT * FROM outbox_claim_jobs($1, $2, $3, $4, $5, $6, $7, $8, $9)")
            .bind::<Array<Text>, _>(names)
            .bind::<Array<BigInt>, _>(versions)
            .bind::<Array<BigInt>, _>(maxima)
            .bind::<SmallInt, _>(claim.lowest_priority().rank() as i16)
            .bind::<BigInt, _>(bigint(claim.total()))
            .bind::<BigInt, _>(bigint(claim.byte_budget()))
            .bind::<BigInt, _>(token.as_i64())
            .bind::<BigInt, _>(millis(claim.ttl().get()));
        self.rows(query)
    }

    pub(crate) fn extend(&mut self, leases: &[Lease], ttl: LeaseTtl) -> Result<Vec<Fenced>> {
        if leases.is_empty() {
            return Ok(Vec::new());
        }
        let sql = "SELECT outbox_extend_leases($1, $2, $3, $4) AS value";
        let query = bind_leases(self.settings.timed_query(sql), leases.iter().copied())
            .bind::<BigInt, _>(millis(ttl.get()));
        let applied: Vec<bool> = only(self.values::<Array<Bool>, _>(query)?)?;
        Ok(applied.into_iter().map(Fenced::from_match).collect())
    }

    pub(crate) fn settle(&mut self, settlements: &[Settlement]) -> Result<Vec<Fenced>> {
        if settlements.is_empty() {
            return Ok(Vec::new());
        }
        // Every verdict ends its lease, so a lease's later items are lost without asking.
        let mut seen = HashSet::with_capacity(settlements.len());
        let is_first: Vec<_> = settlements.iter().map(|s| seen.insert(s.lease)).collect();
        let items = (settlements.iter().zip(&is_first))
            .filter(|&(_, &first)| first)
            .map(|(settlement, _)| Item::new(settlement))
            .collect::<Result<Vec<_>>>()?;

        let sql = "SELECT * FROM outbox_settle_leases($1, $2, $3, $4, $5, $6, $7, $8)";
        let query = self.settings.timed_query(sql);
        let query = query.bind::<Bool, _>(self.notifies());
        let query = bind_leases(query, items.iter().map(|item| item.lease))
            .bind::<Array<Text>, _>(items.iter().map(|item| item.verdict).collect::<Vec<_>>())
            .bind::<Array<Nullable<BigInt>>, _>(sparse(&items, |item| instant(item.due?)))
            .bind::<Array<Nullable<BigInt>>, _>(sparse(&items, |item| delay(item.due?)))
            .bind::<Array<Nullable<Text>>, _>(sparse(&items, |item| item.error));
        let settled: Settled = only(self.rows(query)?)?;
        self.wakes |= settled.wakes;

        let mut applied = settled.applied.into_iter();
        let fence = |first| Fenced::from_match(first && applied.next() == Some(true));
        Ok(is_first.into_iter().map(fence).collect())
    }
}
