//! Puts of a few coalescing keys, beside claims and releases.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};

use storage_core::{JobState, OnWaiting, Outbox, SteerExt, StoreExt, Verdict};

use super::race;
use crate::check::{Outcome, none, same};
use crate::rig::{Rig, job, label, retrying, work};

enum Entry {
    /// A committed put of a key, and when it had the key's lock.
    Put(String, u64, String),
    Ran(String),
    TwoFresh(String),
}

pub(crate) fn last_put_of_each_key_is_run(t: Rig) -> Outcome {
    let turns = AtomicU64::new(0);
    let ledger = race(&t, |racer, ledger| {
        let (key, text) = (racer.random.u8(..3).to_string(), racer.label(0));
        let mode = [OnWaiting::Update, OnWaiting::Replace][racer.random.usize(..2)];
        let turn = racer.commit_or_not(|tx| {
            tx.put(job(&text).coalesce(&key, mode))?;
            Ok(turns.fetch_add(1, Ordering::SeqCst))
        })?;
        ledger.extend(turn.map(|turn| Entry::Put(key, turn, text)));

        if racer.one_in(2) {
            for held in racer.commit(|tx| tx.claim(&work(1)?))? {
                if racer.one_in(2) {
                    let _ = racer.commit(|tx| tx.release(held.job.id))?;
                } else {
                    racer.commit(|tx| tx.settle(&[held.lease().settle(Verdict::Done)]))?;
                    ledger.push(Entry::Ran(label(&held.job)));
                }
            }
        }
        let mut fresh = BTreeMap::<_, usize>::new();
        for row in retrying(|| racer.t.rows())? {
            if row.state != JobState::Processing && row.job.attempts == 0 {
                *fresh
                    .entry(row.job.coalescing_key().map(str::to_owned))
                    .or_default() += 1;
            }
        }
        let twice = fresh.into_iter().filter(|&(_, jobs)| jobs > 1);
        ledger.extend(twice.map(|(key, _)| Entry::TwoFresh(key.unwrap_or_default())));
        Ok(())
    })?;

    let (mut ran, mut last, mut twice) = (t.drain()?, BTreeMap::new(), Vec::new());
    for entry in ledger {
        match entry {
            Entry::Put(key, turn, text) => {
                let latest = last.entry(key).or_insert((turn, text.clone()));
                *latest = (turn, text).max(latest.clone());
            }
            Entry::Ran(text) => ran.push(text),
            Entry::TwoFresh(key) => twice.push(key),
        }
    }
    none(
        twice,
        "no key has two jobs that wait for their first attempt",
    );
    let lost = last
        .into_values()
        .map(|(_, text)| text)
        .filter(|text| !ran.contains(text));
    none(lost.collect(), "the last committed put of each key is run");
    same(t.stats()?.counts.total(), 0, "no job is stranded");
    Ok(())
}
