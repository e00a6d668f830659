//! Looking on while jobs move between the queue and the dead letters.

use std::collections::BTreeMap;

use storage_core::backend::{KeySpace, KeySweep, Position, Sweep};
use storage_core::{
    DeadFilter, InspectExt, JobFilter, Outbox, Paging, Result, StoreExt, Timestamp, Transactor,
    Verdict,
};

use super::{Racer, race};
use crate::check::{Outcome, none, same};
use crate::rig::{Rig, dead, job, label, numbered, retrying, sorted, work};

const JOBS: usize = 8;

/// Lets a job die, or replays one.
fn bury_or_replay(racer: &mut Racer<'_>) -> Result<()> {
    let end = Position {
        time: Timestamp::MAX,
        id: u128::MAX,
    };
    let (buries, claim) = (racer.one_in(2), work(1)?);
    let moved = racer.commit_or_not(|tx| {
        if !buries {
            return tx
                .replay_batch(&Sweep::new(DeadFilter::all(), end, 1))
                .map(drop);
        }
        let held = tx.claim(&claim)?;
        let deaths: Vec<_> = held.iter().map(|it| it.lease().settle(dead())).collect();
        tx.settle(&deaths).map(drop)
    });
    moved.map(drop)
}

pub(crate) fn no_reader_sees_half_a_transaction(t: Rig) -> Outcome {
    let labels = numbered(JOBS);
    t.put_all(labels.iter().map(|label| job(label)))?;
    // Every transaction leaves one job or dead letter for each label, and no lease.
    let look = |t: &Rig| {
        t.read(|tx| {
            let counts = tx.stats()?.counts;
            let jobs = tx.jobs(JobFilter::all(), Paging::limit(100))?.rows;
            std::thread::yield_now();
            let letters = tx.dead_letters(DeadFilter::all(), Paging::limit(100))?.rows;
            let seen = jobs
                .iter()
                .map(|it| &it.job)
                .chain(letters.iter().map(|it| &it.job));
            let rule = "a reader sees all of a transaction or none of it";
            same(&sorted(seen.map(label).collect()), &labels, rule);
            same(
                BTreeMap::from([("available", counts.available), ("dead", counts.dead)]),
                BTreeMap::from([
                    ("available", jobs.len() as u64),
                    ("dead", letters.len() as u64),
                ]),
                "stats and listings of one read come from one snapshot",
            );
            Ok(())
        })
    };
    race::<()>(&t, |racer, _| {
        if racer.number % 2 == 0 {
            return (0..3).try_for_each(|_| retrying(|| look(racer.t)));
        }
        bury_or_replay(racer)?;
        let (claim, linger) = (work(2)?, racer.linger());
        let replaced = racer.commit_or_not(|tx| {
            for held in tx.claim(&claim)? {
                tx.settle(&[held.lease().settle(Verdict::Done)])?;
                std::thread::sleep(linger);
                tx.put(job(&label(&held.job)))?;
            }
            Ok(())
        });
        replaced.map(drop)
    })?;
    Ok(look(&t)?)
}

pub(crate) fn key_of_a_live_job_is_never_pruned(t: Rig) -> Outcome {
    t.put_all(numbered(JOBS).iter().map(|key| job(key).unique_key(key)))?;
    let sweep = KeySweep::new(KeySpace::Job, t.at(0), JOBS);
    let pruned = race(&t, |racer, pruned| {
        bury_or_replay(racer)?;
        pruned.extend(racer.commit(|tx| tx.prune_batch(&sweep))?);
        Ok(())
    })?;
    none(
        pruned,
        "a key stays while its job moves between the queue and the dead letters",
    );
    Ok(())
}
