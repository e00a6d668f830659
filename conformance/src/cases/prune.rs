//! Forgetting unique keys.

use storage_core::backend::{KeySpace, KeySweep};
use storage_core::{DeadFilter, NewJob, Outbox, Transactor, Verdict};

use crate::check::{Outcome, holds, none, same};
use crate::rig::{LEASE, Rig, job, ms, numbered};

fn keyed(key: &str) -> NewJob {
    job(key).unique_key(key)
}

pub(crate) fn age_counts_from_the_first_put(t: Rig) -> Outcome {
    let old = t.add(keyed("old"))?;
    t.advance(1);
    t.put(keyed("young"))?;
    t.advance(99);
    t.drain()?;
    t.put(keyed("old"))?;
    let rule = "a key is pruned once its first put is old enough, whatever came later";
    same(t.prune_keys(ms(101))?.total()?, 0, rule);
    same(t.prune_keys(ms(100))?.total()?, 1, rule);
    same(t.put(keyed("young"))?.created, false, rule);
    let again = t.put(job("other content").unique_key("old"))?;
    holds(
        again.created && again.id != old,
        "a new job",
        again,
        "a pruned key is free",
    );
    Ok(())
}

pub(crate) fn spares_keys_of_queued_and_dead_jobs(t: Rig) -> Outcome {
    t.bury([keyed("replayed")])?;
    t.replay_everything()?;
    t.claim_next("replayed")?;
    t.bury([keyed("dead")])?;
    t.put_all([
        keyed("waiting").ordering_key("k"),
        keyed("blocked").ordering_key("k"),
        keyed("scheduled").due(ms(100 * LEASE)),
    ])?;
    t.advance(10);
    same(
        t.prune_keys(ms(0))?.total()?,
        0,
        "a key stays while its job is queued or dead",
    );
    t.purge_all(DeadFilter::all())?.total()?;
    same(
        t.prune_keys(ms(0))?.total()?,
        1,
        "the key of a purged job can be pruned",
    );
    Ok(())
}

pub(crate) fn batch_is_bounded_and_oldest_first(t: Rig) -> Outcome {
    t.put(NewJob::new("other", "").unique_key("held"))?;
    let times = [1, 2, 3, 4, 5].map(|step| t.at(step));
    for index in [3, 0, 4, 2, 1] {
        t.clock.set(times[index]);
        t.put(keyed(&index.to_string()))?;
    }
    t.advance(10);
    t.drain()?;
    let mut sweep = KeySweep::new(KeySpace::Job, times[3], 2);
    same(
        t.write(|tx| tx.prune_batch(&sweep))?,
        &times[..2],
        "a batch takes the oldest free keys, up to its limit",
    );
    sweep.from = times[3];
    same(
        t.write(|tx| tx.prune_batch(&sweep))?,
        [times[3]],
        "a batch stays within both of its times, which it includes",
    );
    let other_space = KeySweep::new(KeySpace::Tick, t.at(0), 10);
    none(
        t.write(|tx| tx.prune_batch(&other_space))?,
        "a batch stays within its key space",
    );
    Ok(())
}

pub(crate) fn works_through_many_keys_of_one_time(t: Rig) -> Outcome {
    t.put_all(numbered(620).iter().map(|key| keyed(key)))?;
    t.settle_all(&t.claim_all()?[10..], &Verdict::Done)?;
    same(
        t.prune_keys(ms(0))?.total()?,
        610,
        "pruning misses no key where a batch ends within a millisecond",
    );
    Ok(())
}

pub(crate) fn count_is_what_a_prune_takes(t: Rig) -> Outcome {
    t.bury([keyed("dead")])?;
    t.put_all(["a", "b", "c"].map(keyed))?;
    t.put(keyed("scheduled").due(ms(100 * LEASE)))?;
    let sweep = KeySweep::new(KeySpace::Job, t.read(|tx| tx.now())?, 2);
    t.advance(1);
    t.put(keyed("young"))?;
    t.drain()?;
    let counted = t.read(|tx| tx.count_keys(&sweep))?;
    same(
        t.prune_keys(ms(1))?.total()?,
        3,
        "old keys of jobs that are gone are pruned",
    );
    holds(
        counted.is_none_or(|keys| keys == 3),
        "3, or no count",
        counted,
        "a count of keys is what a prune would take, whatever the limit of a batch",
    );
    Ok(())
}
