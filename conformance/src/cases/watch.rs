//! Waking when work is committed. A watch may also wake for nothing, so no case forbids that.

use std::thread;
use std::time::Instant;

use storage_core::{LeasedJob, Outbox, Result, StoreExt, Transactor, Verdict, Wake};

pub(crate) use super::wake_ups::wakes_whatever_else_the_commit_does;
use crate::check::{Outcome, holds, none, same};
use crate::rig::{MOMENT, PATIENCE, Rig, WORK, dead, job, join, ms, retry_in, retrying};

/// Waits on `t` as a worker does, while another thread commits `change`, until a job is claimed.
fn wakes_for(
    t: &Rig,
    what: &str,
    change: impl FnOnce() -> Result<()> + Send,
) -> Outcome<Vec<LeasedJob>> {
    let (watch, start) = (t.watch(), Instant::now());
    let mut mark = watch.mark();
    none(t.claim_all()?, "nothing can be claimed before the change");
    thread::scope(|scope| {
        let changer = scope.spawn(|| {
            thread::sleep(MOMENT / 2);
            change()
        });
        let held = loop {
            let wake = watch.wait(mark, PATIENCE.saturating_sub(start.elapsed()));
            mark = watch.mark();
            // A read, since a write of ours could ring the bell that the change should ring.
            let due = retrying(|| t.next_due())?.is_some_and(|due| due <= t.at(0));
            if due || wake != Wake::Changed || start.elapsed() > PATIENCE {
                join(changer)?;
                same(
                    (wake, due),
                    (Wake::Changed, true),
                    &format!("a watch wakes once {what} is committed"),
                );
                break t.claim_all()?;
            }
        };
        Ok(held)
    })
}

pub(crate) fn wakes_for_a_put_on_any_handle(t: Rig) -> Outcome {
    wakes_for(&t, "a put on its own handle", || t.put(job("a")).map(drop))?;
    let other = t.second_handle()?;
    wakes_for(&t, "a put on another handle", || {
        other.put(job("b")).map(drop)
    })?;
    Ok(())
}

pub(crate) fn wakes_after_the_commit(t: Rig) -> Outcome {
    let other = t.second_handle()?;
    wakes_for(&t, "a slow transaction", || {
        other.write(|tx| tx.put(job("a")).map(|_| thread::sleep(MOMENT)))
    })?;
    Ok(())
}

pub(crate) fn wakes_for_whatever_frees_a_job(t: Rig) -> Outcome {
    let other = t.second_handle()?;
    t.put_all(["a", "b", "c", "d"].map(|label| job(label).ordering_key("k")))?;
    let held = t.claim_all()?;
    let held = wakes_for(&t, "a release", || {
        other.settle_all(&held, &Verdict::Release)
    })?;
    let held = wakes_for(&t, "a retry", || other.settle_all(&held, &retry_in(0)))?;
    let held = wakes_for(&t, "the end of a key's head", || {
        other.settle_all(&held, &Verdict::Done)
    })?;
    let held = wakes_for(&t, "the cancel of a key's head", || {
        other.cancel(held[0].job.id, true).map(drop)
    })?;
    let held = wakes_for(&t, "the death of a key's head", || {
        other.settle_all(&held, &dead())
    })?;
    t.settle_all(&held, &Verdict::Done)?;
    wakes_for(&t, "a replay", || other.replay_everything().map(drop))?;
    let later = t.add(job("later").due(ms(5)))?;
    wakes_for(&t, "a run-now", || other.run_now(later).map(drop))?;
    t.pause(WORK)?;
    t.put(job("paused"))?;
    wakes_for(&t, "a resume", || other.resume(WORK).map(drop))?;
    Ok(())
}

pub(crate) fn commit_between_mark_and_wait_is_not_missed(t: Rig) -> Outcome {
    let other = t.second_handle()?;
    let marked = [t.watch(), t.watch()].map(|watch| (watch.mark(), watch));
    other.put(job("a"))?;
    for (mark, watch) in marked {
        same(
            watch.wait(mark, PATIENCE),
            Wake::Changed,
            "every watch sees a commit that came after its mark",
        );
    }
    Ok(())
}

pub(crate) fn can_be_interrupted(t: Rig) -> Outcome {
    let (watch, bystander) = (t.watch(), t.watch());
    let wake = thread::scope(|scope| {
        scope.spawn(|| {
            thread::sleep(MOMENT / 2);
            watch.interrupt();
        });
        (0..1000)
            .map(|_| watch.wait(watch.mark(), PATIENCE))
            .find(|&wake| wake != Wake::Changed)
    });
    same(wake, Some(Wake::Interrupted), "an interrupt ends a wait");
    watch.interrupt();
    let wake = bystander.wait(bystander.mark(), ms(1));
    holds(
        wake != Wake::Interrupted,
        "a timeout or a change",
        wake,
        "each watch has its own interrupt",
    );
    Ok(())
}

pub(crate) fn holds_no_connection(t: Rig) -> Outcome {
    let watches: Vec<_> = (0..40).map(|_| t.watch()).collect();
    thread::scope(|scope| {
        let waiters: Vec<_> = watches
            .iter()
            .map(|watch| {
                let mark = watch.mark();
                scope.spawn(move || watch.wait(mark, PATIENCE))
            })
            .collect();
        t.put(job("a"))?;
        same(
            waiters.into_iter().map(join).collect::<Vec<_>>(),
            [Wake::Changed; 40],
            "more watches than a pool has connections can wait, and a put still works",
        );
        Ok(())
    })
}
