//! Extend and settle.

use std::collections::HashSet;

use diesel::QueryableByName;
use diesel::sql_types::{self, Array, BigInt, Bool, Nullable, Text};
use storage_core::{Fenced, Lease, LeaseTtl, Result, Settlement, Verdict, When};
use uuid::Uuid;

use super::{Query, Session, millis, only};
use storage_drivers::statements::postgres::sparse;
use storage_drivers::statements::{delay, instant};

/// For each lease, whether it ends within `$4` and another transaction has locked its job.
const STAYS_LOCKED: &str = "
    SELECT CASE
        WHEN (SELECT lease_end FROM outbox_jobs WHERE id = lease.id AND token = lease.token)
            < outbox_read_clock($1) + $4
        THEN NOT EXISTS (SELECT FROM outbox_jobs WHERE id = lease.id FOR UPDATE SKIP LOCKED)
        ELSE false END AS value
    FROM unnest($2, $3) WITH ORDINALITY lease (id, token, n) ORDER BY n";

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

fn bind_leases(query: Query, leases: impl Iterator<Item = Lease>) -> Query {
    let (ids, tokens): (Vec<_>, Vec<_>) = leases
        .map(|lease| (Uuid::from_u128(lease.job.as_u128()), lease.token.as_i64()))
        .unzip();
    query
        .bind::<Array<sql_types::Uuid>, _>(ids)
        .bind::<Array<BigInt>, _>(tokens)
}

impl Session<'_> {
    /// Like [`extend`](Self::extend), but a lease that is past its middle counts as lost if its job
    /// is locked. A worker first tries at a third, so that lock has lasted, and waiting for it any
    /// longer would cost all the other leases too.
    pub(crate) fn extend_unlocked(
        &mut self,
        leases: &[Lease],
        ttl: LeaseTtl,
    ) -> Result<Vec<Fenced>> {
        let query = bind_leases(
            self.settings.timed_query(STAYS_LOCKED),
            leases.iter().copied(),
        )
        .bind::<BigInt, _>(millis(ttl.get() / 2));
        let locked: Vec<bool> = self.values::<Bool, _>(query)?;
        let unlocked = leases.iter().zip(&locked).filter(|&(_, &locked)| !locked);
        let unlocked = Vec::from_iter(unlocked.map(|(&lease, _)| lease));

        let mut results = self.extend(&unlocked, ttl)?.into_iter();
        let fence =
            |locked: bool| Fenced::from_match(!locked && results.next() == Some(Fenced::Applied));
        Ok(locked.into_iter().map(fence).collect())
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
            .bind::<Array<Nullable<Text>>, _>(sparse(&items, |item| item.error.map(str::to_owned)));
        let settled: Settled = only(self.rows(query)?)?;
        self.wakes |= settled.wakes;

        let mut applied = settled.applied.into_iter();
        let fence = |first| Fenced::from_match(first && applied.next() == Some(true));
        Ok(is_first.into_iter().map(fence).collect())
    }
}
