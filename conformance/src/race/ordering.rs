//! Producers and workers on a few ordering keys.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use storage_core::{Fenced, JobId, Key, LeasedJob, Priority, Result, StoreExt, Verdict};

use super::{Racer, race};
use crate::check::{Outcome, holds, none, same};
use crate::rig::{Rig, dead, job, retry_in, work};

const KEYS: u8 = 3;

/// A stretch of the race, on a counter that all threads share.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Span {
    from: u64,
    to: u64,
}

#[derive(Default)]
struct Ticks(AtomicU64);

impl Ticks {
    fn next(&self) -> u64 {
        self.0.fetch_add(1, SeqCst)
    }
}

enum Entry {
    /// The span is around the transaction, in which the job had this place.
    Put(JobId, Span, usize),
    /// The span is within the lease.
    Ran(Option<Key>, Span, JobId),
}

pub(crate) fn each_key_keeps_its_order(t: Rig) -> Outcome {
    let ticks = Ticks::default();
    let mut ledger = race(&t, |racer, ledger| {
        // Keys run dry now and then, since that is when a put can be stranded.
        if racer.one_in(3) {
            produce(racer, &ticks, ledger)?;
        }
        consume(racer, &ticks, ledger)
    })?;
    while let held @ [_, ..] = &t.claim_all()?[..] {
        ledger.extend(runs(held, ticks.next(), ticks.next()));
        t.settle_all(held, &Verdict::Done)?;
    }
    none(t.queued()?, "no interleaving strands a job");
    check(ledger);
    Ok(())
}

fn produce(racer: &mut Racer<'_>, ticks: &Ticks, ledger: &mut Vec<Entry>) -> Result<()> {
    let mut jobs = Vec::new();
    for part in 0..racer.random.usize(1..3) {
        let priority = Priority::ALL[racer.random.usize(..3)];
        let key = racer.random.u8(..KEYS).to_string();
        jobs.push(job(&racer.label(part)).ordering_key(key).priority(priority));
    }
    let from = ticks.next();
    let receipts: Option<Vec<_>> =
        racer.commit_or_not(|tx| jobs.iter().map(|job| tx.put(job.clone())).collect())?;
    let to = ticks.next();
    for (place, receipt) in receipts.into_iter().flatten().enumerate() {
        ledger.push(Entry::Put(receipt.id, Span { from, to }, place));
    }
    Ok(())
}

fn consume(racer: &mut Racer<'_>, ticks: &Ticks, ledger: &mut Vec<Entry>) -> Result<()> {
    let claim = work(racer.random.usize(1..4))?;
    let held = racer
        .commit_or_not(|tx| tx.claim(&claim))?
        .unwrap_or_default();
    let from = ticks.next();
    std::thread::sleep(racer.linger());
    ledger.extend(runs(&held, from, ticks.next()));
    let settlement = |held: &LeasedJob| {
        held.lease().settle(match racer.random.u8(..8) {
            0 => retry_in(0),
            1 => Verdict::Release,
            2 => dead(),
            _ => Verdict::Done,
        })
    };
    let batch: Vec<_> = held.iter().map(settlement).collect();
    same(
        racer.commit(|tx| tx.settle(&batch))?,
        vec![Fenced::Applied; batch.len()],
        "no lease is lost while the clock stands still",
    );
    Ok(())
}

fn runs(held: &[LeasedJob], from: u64, to: u64) -> impl Iterator<Item = Entry> {
    held.iter().map(move |held| {
        Entry::Ran(
            held.job.ordering_key.clone(),
            Span { from, to },
            held.job.id,
        )
    })
}

fn check(ledger: Vec<Entry>) {
    let (mut puts, mut keys) = (BTreeMap::new(), BTreeMap::<_, Vec<_>>::new());
    for entry in ledger {
        match entry {
            Entry::Put(job, span, place) => drop(puts.insert(job, (span, place))),
            Entry::Ran(key, span, job) => keys.entry(key).or_default().push((span, job)),
        }
    }
    let ran: BTreeSet<_> = keys.values().flatten().map(|&(_, job)| job).collect();
    let put: BTreeSet<_> = puts.keys().copied().collect();
    none(
        ran.symmetric_difference(&put).collect(),
        "the jobs that run are those whose puts committed",
    );
    for mut runs in keys.into_values() {
        runs.sort();
        for pair in runs.windows(2) {
            let rule = "a key has one job under lease at a time";
            holds(pair[0].0.to < pair[1].0.from, "no overlap", pair, rule);
        }
        runs.dedup_by_key(|&mut (_, job)| job);
        let (mut seen, mut last_place, mut latest_begin) = (BTreeSet::new(), BTreeMap::new(), 0);
        for (_, job) in runs {
            let rule = "a head that has run is never displaced";
            holds(seen.insert(job), "its runs in a row", job, rule);
            let (span, place) = puts[&job];
            let rule = "a job that was committed before another was put goes first";
            holds(span.to > latest_begin, "an earlier turn", job, rule);
            latest_begin = latest_begin.max(span.from);
            let rule = "the jobs of one transaction go in put order";
            holds(
                last_place.insert(span, place) < Some(place),
                "an earlier turn",
                job,
                rule,
            );
        }
    }
}
