//! Claimers that share limits, and writers of one record.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use storage_core::backend::Claimer;
use storage_core::{LeasedJob, Outbox, PolicyChange, Rate, Result, Transactor, Verdict};

use super::{THREADS, race, rounds};
use crate::cases::groups::grouped;
use crate::cases::records::{get, put, records};
use crate::check::{Outcome, holds, same};
use crate::rig::{LEASE, Rig, WORK, ms, work};

pub(crate) fn locked_record_loses_no_update(t: Rig) -> Outcome {
    // A key of its own for every few rounds, since an absent key must be locked too.
    let key = |round: usize| (round / 4).to_be_bytes().to_vec();
    let committed = race(&t, |racer, committed| {
        let key = key(racer.round);
        let counted = racer.commit_or_not(|tx| {
            let mut locked = records(tx)?.lock(std::slice::from_ref(&key))?;
            let mut marks = locked.values.pop().flatten().unwrap_or_default();
            marks.push(0);
            records(tx)?.apply(&[put(&key, &marks, None)])
        })?;
        committed.extend(counted.map(|()| key));
        Ok(())
    })?;
    for key in (0..rounds()?).step_by(4).map(key) {
        same(
            get(&t, &[&key])?.into_iter().flatten().flatten().count(),
            committed.iter().filter(|it| **it == key).count(),
            "a lock reads all that its earlier holders committed",
        );
    }
    Ok(())
}

const IN_ALL: usize = 5;
const IN_A_GROUP: usize = 2;

/// The clock stands still, so the rate allows one burst and no more. That lasts for most of the race.
pub(crate) fn no_limit_is_passed(t: Rig) -> Outcome {
    let burst = THREADS * rounds()?;
    t.set_policy(
        PolicyChange::new(WORK)
            .concurrency(IN_ALL as u32)
            .group_concurrency(IN_A_GROUP as u32)
            .rate(Rate::new(1, ms(LEASE))?)
            .burst(u32::try_from(burst)?),
    )?;
    let labels = ["a", "a", "a", "b", "b", "-", "c"];
    t.put_all(labels.repeat(rounds()?).into_iter().map(grouped))?;

    let hosts: [Mutex<(Claimer, Vec<LeasedJob>)>; THREADS] = Default::default();
    // A lease is in the ledger only while it is live: from after its claim to before its end.
    let live = Mutex::new(BTreeMap::<_, usize>::new());
    let count = |jobs: &[LeasedJob], change: isize| {
        let mut live = live.lock().unwrap_or_else(PoisonError::into_inner);
        for leased in jobs {
            let count = live.entry(leased.job.group.clone()).or_default();
            *count = count.saturating_add_signed(change);
        }
        live.clone()
    };
    let claims = race(&t, |racer, claims| {
        let host = hosts[racer.number].lock();
        let (claimer, held) = &mut *host.unwrap_or_else(PoisonError::into_inner);
        count(held, -1);
        let done = Vec::from_iter(held.drain(..).map(|it| it.lease().settle(Verdict::Done)));
        racer.commit(|tx| tx.settle(&done))?;
        let total = racer.random.usize(1..=3);
        match racer.commit_or_not(|tx| claimer.claim(tx, &work(total)?))? {
            Some(jobs) => *held = jobs,
            None => claimer.undo(),
        }
        claims.push((held.len(), count(held, 1)));
        // The leases must stay in the ledger while other threads claim.
        thread::sleep(Duration::from_micros(300));
        Ok(())
    })?;

    for (_, live) in &claims {
        holds(
            live.values().all(|&it| it <= IN_A_GROUP) && live.values().sum::<usize>() <= IN_ALL,
            &format!("at most {IN_A_GROUP} leases in a group and {IN_ALL} in all"),
            live,
            "no race between claims passes a limit on concurrency",
        );
    }
    let started = claims.iter().map(|(jobs, _)| jobs).sum::<usize>();
    same(
        started + use_up_permits(&t, &hosts)?,
        burst,
        "each permit of a rate starts one job, whatever the races and rollbacks",
    );
    Ok(())
}

/// Ends the leases that are left, and finishes jobs until none can start. Returns how many did.
fn use_up_permits(t: &Rig, hosts: &[Mutex<(Claimer, Vec<LeasedJob>)>]) -> Result<usize> {
    for host in hosts {
        let (_, held) = &*host.lock().unwrap_or_else(PoisonError::into_inner);
        t.settle_all(held, &Verdict::Done)?;
    }
    let (mut claimer, mut started) = (Claimer::new(), 0);
    while let held @ [_, ..] = &t.write(|tx| claimer.claim(tx, &work(9)?))?[..] {
        t.settle_all(held, &Verdict::Done)?;
        started += held.len();
    }
    Ok(started)
}
