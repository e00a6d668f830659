//! Jobs that share an ordering key.

use std::thread;

use storage_core::{NewJob, Outbox, Priority, Result, StoreExt, Timestamp, Transactor, Verdict};

use crate::check::{Outcome, none, same};
use crate::rig::{LEASE, MOMENT, Rig, dead, job, join, labels, ms, retry_in, retrying, work};

fn keyed(label: &str) -> NewJob {
    job(label).ordering_key("k")
}

pub(crate) fn one_at_a_time_in_put_order(t: Rig) -> Outcome {
    t.put_all([
        keyed("a").priority(Priority::Low),
        keyed("b").priority(Priority::High),
    ])?;
    t.step_back(1000);
    t.put(keyed("c").due(Timestamp::MIN))?;
    t.advance(1000);
    for label in ["a", "b", "c"] {
        let held = t.claim_all()?;
        same(
            labels(&held),
            [label],
            "a key's jobs go in put order, whatever their priority, due time or the clock",
        );
        none(t.claim_all()?, "a key has one job under lease at a time");
        t.settle(&held[0], Verdict::Done)?;
    }
    Ok(())
}

pub(crate) fn keys_are_independent(t: Rig) -> Outcome {
    t.put_all([
        keyed("a"),
        keyed("x"),
        job("b").ordering_key("other"),
        job("y").ordering_key("other"),
        job("c"),
    ])?;
    let held = t.claim_all()?;
    same(
        labels(&held),
        ["a", "b", "c"],
        "a claim takes the head of every key",
    );
    t.settle_all(&held, &Verdict::Done)?;
    same(
        labels(&t.claim_all()?),
        ["x", "y"],
        "one batch frees every key in it",
    );
    Ok(())
}

pub(crate) fn waiting_head_is_never_displaced(t: Rig) -> Outcome {
    t.pause("paused")?;
    for (why, head) in [
        ("scheduled", job("").due(ms(5))),
        ("paused", NewJob::new("paused", "")),
        ("of another kind", NewJob::new("other", "")),
    ] {
        t.put_all([head.ordering_key(why), job(why).ordering_key(why)])?;
        none(
            t.claim_all()?,
            &format!("a head that is {why} blocks its key"),
        );
    }
    Ok(())
}

pub(crate) fn unfinished_head_keeps_the_key(t: Rig) -> Outcome {
    t.put_all([keyed("a"), keyed("b").priority(Priority::High)])?;
    for verdict in [
        Some(retry_in(5)),
        Some(Verdict::Defer(ms(5).into())),
        Some(Verdict::Release),
        None,
        None,
    ] {
        let held = t.claim_all()?;
        same(
            labels(&held),
            ["a"],
            "a head stays the head through retry, defer, release and lapse",
        );
        verdict
            .map(|verdict| t.settle(&held[0], verdict))
            .transpose()?;
        t.advance(LEASE);
    }
    Ok(())
}

pub(crate) fn done_dead_or_cancelled_head_frees_the_key(t: Rig) -> Outcome {
    let receipts = t.put_all(["done", "dead", "forced", "cancelled", "last"].map(keyed))?;
    t.settle(&t.claim_next("done")?, Verdict::Done)?;
    t.settle(&t.claim_next("dead")?, dead())?;
    t.claim_next("forced")?;
    let _ = (
        t.cancel(receipts[2].id, true)?,
        t.cancel(receipts[3].id, false)?,
    );
    same(
        t.drain()?,
        ["last"],
        "a head that leaves the queue frees its key",
    );
    t.put(keyed("new"))?;
    same(t.drain()?, ["new"], "an empty key blocks nothing");
    Ok(())
}

pub(crate) fn cancelling_a_follower_frees_nothing(t: Rig) -> Outcome {
    let receipts = t.put_all(["a", "x", "b", "y"].map(keyed))?;
    let head = t.claim_next("a")?;
    let _ = (
        t.cancel(receipts[1].id, false)?,
        t.cancel(receipts[3].id, false)?,
    );
    t.put(keyed("c"))?;
    none(t.claim_all()?, "only the head frees a key");
    t.settle(&head, Verdict::Done)?;
    same(
        t.drain()?,
        ["b", "c"],
        "a key's order closes over a cancelled job",
    );
    Ok(())
}

pub(crate) fn freed_job_keeps_its_time_and_place(t: Rig) -> Outcome {
    t.put_all([keyed("a"), keyed("b"), job("c"), keyed("later").due(ms(5))])?;
    same(
        t.drain()?,
        ["a", "b", "c"],
        "a freed job has its old place in line, and still waits for its due time",
    );
    Ok(())
}

pub(crate) fn holds_within_one_transaction(t: Rig) -> Outcome {
    t.write(|tx| {
        tx.put(keyed("a"))?;
        tx.put(keyed("b"))?;
        for label in ["a", "b"] {
            let held = tx.claim(&work(10)?)?;
            same(
                labels(&held),
                [label],
                "a claim sees the keys that its own transaction took and freed",
            );
            tx.settle(&[held[0].lease().settle(Verdict::Done)])?;
        }
        Ok(())
    })
}

pub(crate) fn put_that_overlaps_the_heads_end_is_not_stranded(t: Rig) -> Outcome {
    t.put(keyed("head"))?;
    let (head, other) = (t.claim_next("head")?, t.second_handle()?);
    thread::scope(|scope| {
        join(t.write(|tx| -> Result<_> {
            tx.put(keyed("a"))?;
            let settler = scope.spawn(|| retrying(|| other.settle(&head, Verdict::Done)));
            thread::sleep(MOMENT);
            Ok(settler)
        })?)
    })?;
    let held = t.claim_next("a")?;
    thread::scope(|scope| {
        join(t.write(|tx| -> Result<_> {
            tx.settle(&[held.lease().settle(Verdict::Done)])?;
            let putter = scope.spawn(|| retrying(|| other.put(keyed("b"))));
            thread::sleep(MOMENT);
            Ok(putter)
        })?)
    })?;
    same(
        t.drain()?,
        ["b"],
        "no interleaving of a put and a settle strands a job",
    );
    Ok(())
}

pub(crate) fn late_commit_never_joins_a_running_head(t: Rig) -> Outcome {
    let other = t.second_handle()?;
    let mut held = thread::scope(|scope| {
        join(t.write(|tx| -> Result<_> {
            tx.put(keyed("slow"))?;
            let rival = scope.spawn(|| {
                retrying(|| other.put(keyed("quick"))).and_then(|_| retrying(|| other.claim_all()))
            });
            thread::sleep(MOMENT);
            Ok(rival)
        })?)
    })?;
    held.extend(t.claim_all()?);
    same(
        held.len(),
        1,
        "overlapping puts may go either way, but one at a time",
    );
    t.settle_all(&held, &Verdict::Done)?;
    same(
        t.drain()?.len(),
        1,
        "the other of two overlapping puts follows",
    );
    Ok(())
}
