//! Producers and workers, some of which stall past their leases.

use std::collections::{BTreeMap, BTreeSet};

use storage_core::{
    Fenced, Lease, LeaseTtl, LeasedJob, Outbox, Result, StoreExt, Timestamp, Verdict,
};

use super::{Racer, race};
use crate::check::{Outcome, holds, none, same};
use crate::rig::{LEASE, Rig, job, label, ms, retrying, work};

enum Entry {
    Put(String),
    Claimed(LeasedJob),
    /// The lease was made to last until this time or later.
    Extended(Lease, Timestamp),
    Finished(Lease),
}

pub(crate) fn no_job_is_lost_or_under_two_leases(t: Rig) -> Outcome {
    let mut ledger = race(&t, |racer, ledger| {
        produce(racer, ledger)?;
        consume(racer, ledger)
    })?;
    t.advance(2 * LEASE);
    while let held @ [_, ..] = &t.claim_all()?[..] {
        t.settle_all(held, &Verdict::Done)?;
        ledger.extend(held.iter().cloned().map(Entry::Claimed));
        ledger.extend(held.iter().map(|held| Entry::Finished(held.lease())));
    }
    none(t.queued()?, "every job can be claimed and finished");
    check(ledger);
    Ok(())
}

fn produce(racer: &mut Racer<'_>, ledger: &mut Vec<Entry>) -> Result<()> {
    let labels: Vec<_> = (0..racer.random.usize(1..3))
        .map(|n| racer.label(n))
        .collect();
    let jobs = || labels.iter().map(|label| job(label));
    let committed = match racer.one_in(2) {
        true => Some(retrying(|| racer.t.put_all(jobs()))?),
        false => racer.commit_or_not(|tx| tx.put_all(jobs()))?,
    };
    if committed.is_some() {
        ledger.extend(labels.into_iter().map(Entry::Put));
    }
    Ok(())
}

fn consume(racer: &mut Racer<'_>, ledger: &mut Vec<Entry>) -> Result<()> {
    let claim = work(racer.random.usize(1..6))?;
    let held = racer
        .commit_or_not(|tx| tx.claim(&claim))?
        .unwrap_or_default();
    let leases: Vec<_> = held.iter().map(LeasedJob::lease).collect();
    ledger.extend(held.into_iter().map(Entry::Claimed));
    if racer.one_in(3) {
        racer.t.advance(racer.random.u64(LEASE / 2..2 * LEASE));
    }
    let applied = |results: Vec<Fenced>| {
        let results = leases.iter().copied().zip(results);
        results.filter_map(|(lease, result)| (result == Fenced::Applied).then_some(lease))
    };
    if racer.one_in(2) {
        let (until, ttl) = (racer.t.at(LEASE as i64), LeaseTtl::new(ms(LEASE))?);
        let results = racer.commit(|tx| tx.extend(&leases, ttl))?;
        ledger.extend(applied(results).map(|lease| Entry::Extended(lease, until)));
    }
    let done: Vec<_> = leases.iter().map(|it| it.settle(Verdict::Done)).collect();
    let results = racer.commit_or_not(|tx| tx.settle(&done))?;
    ledger.extend(applied(results.unwrap_or_default()).map(Entry::Finished));
    Ok(())
}

#[derive(Default)]
struct Life {
    claims: Vec<LeasedJob>,
    extensions: Vec<(Lease, Timestamp)>,
    finishers: Vec<Lease>,
}

fn check(ledger: Vec<Entry>) {
    let (mut put, mut lives) = (BTreeSet::new(), BTreeMap::<_, Life>::new());
    for entry in ledger {
        match entry {
            Entry::Put(label) => drop(put.insert(label)),
            Entry::Claimed(held) => lives.entry(held.job.id).or_default().claims.push(held),
            Entry::Extended(lease, until) => {
                let life = lives.entry(lease.job).or_default();
                life.extensions.push((lease, until));
            }
            Entry::Finished(lease) => lives.entry(lease.job).or_default().finishers.push(lease),
        }
    }
    for mut life in lives.into_values() {
        life.claims.sort_by_key(|held| held.lease_end);
        for (lapses, held) in life.claims.iter().enumerate() {
            same(
                (held.job.attempts, held.job.lapses as usize),
                (1, lapses),
                "each claim of a job after its first is one takeover (attempts, lapses)",
            );
        }
        for (old, new) in life.claims.iter().zip(&life.claims[1..]) {
            let extensions = life.extensions.iter().filter(|it| it.0 == old.lease());
            let end = extensions.fold(old.lease_end, |end, it| end.max(it.1));
            let start = new.lease_end.checked_sub(ms(LEASE));
            let expected = format!("a takeover at {end} or later");
            holds(
                start >= Some(end),
                &expected,
                start,
                "no job is under two live leases",
            );
        }
        let last = &life.claims[life.claims.len() - 1];
        same(
            &life.finishers[..],
            [last.lease()],
            "a job is finished once, by its last holder",
        );
        let (label, rule) = (
            label(&last.job),
            "only a committed put makes a job, and only one",
        );
        holds(put.remove(&label), "a committed put", label, rule);
    }
    none(Vec::from_iter(put), "no committed put is lost");
}
