//! Commit, rollback, isolation and the clock.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use storage_core::backend::{LastFailure, Position, Sweep};
use storage_core::{
    AnyStore, DeadFilter, DeadLetter, ErrorKind, InspectExt, JobFilter, JobId, LeaseTtl, Name,
    NewJob, Outbox, Owner, Paging, QueuedJob, ReadTransaction, Result, Stats, StoreExt, Timestamp,
    Transaction, Transactor, Verdict,
};

use crate::check::{Outcome, holds, none, refused, same};
use crate::rig::{
    LEASE, MOMENT, PATIENCE, Rig, WORK, abort, aborted, dead, job, join, kind, labels, ms,
    retrying, work,
};

pub(crate) fn begins_with_no_last_failure(t: Rig) -> Outcome {
    t.write(|tx| tx.put(job("a").unique_key("k")))?;
    let conflict = t.write(|tx| tx.put(job("b").unique_key("k")));
    refused(conflict, ErrorKind::Conflict, "a key with other content");
    let failure = t.write(|tx| Result::<_>::Ok(tx.last_failure()))?;
    let has_failed = matches!(failure, LastFailure::Failed(_));
    same(has_failed, false, "no failure outlives its transaction");
    Ok(())
}

pub(crate) fn commits_every_call(t: Rig) -> Outcome {
    t.write(|tx| {
        tx.put_all([job("a"), job("b")])?;
        let held = tx.claim(&work(1)?)?;
        same(labels(&held), ["a"], "a transaction sees its own puts");
        tx.settle(&[held[0].lease().settle(Verdict::Done)])?;
        tx.put(job("c"))
    })?;
    same(
        t.second_handle()?.queued()?,
        ["b", "c"],
        "every handle sees what was committed",
    );
    Ok(())
}

pub(crate) fn every_owner_commits_and_rolls_back(t: Rig) -> Outcome {
    let lease = LeaseTtl::new(PATIENCE)?;
    for owner in [
        Owner::Application,
        Owner::Call,
        Owner::Worker { lease },
        Owner::Status { lease },
        Owner::Handler { limit: PATIENCE },
        Owner::Handler {
            limit: Duration::MAX,
        },
    ] {
        aborted(t.write_as(owner, |tx| tx.put(job("undone")).and_then(|_| abort())))?;
        t.write_as(owner, |tx| {
            tx.put(job("first"))?;
            tx.expect_commit(lease)?;
            tx.put(job("second"))
        })?;
        let counts = t.read_as(owner, |tx| tx.stats())?.counts;
        same(counts.total(), 2, "a read sees commits, whoever owns it");
        same(
            t.drain()?,
            ["first", "second"],
            "a write commits whole or not at all, whoever owns it",
        );
    }
    Ok(())
}

pub(crate) fn error_rolls_back_every_call(t: Rig) -> Outcome {
    t.bury([job("replayed"), job("purged")])?;
    t.put_all([
        job("settled").ordering_key("k"),
        job("extended"),
        job("blocked").ordering_key("k"),
    ])?;
    let held = t.claim_all()?;
    let (cancelled, hurried) = (t.add(job("cancelled"))?, t.add(job("hurried").due(ms(5)))?);
    let before = (t.rows()?, t.letters()?, t.stats()?);
    let batch = Sweep::new(DeadFilter::all(), Position::from(&before.1[0]), 1);

    aborted(t.write(|tx| {
        tx.put(job("put").unique_key("key"))?;
        tx.settle(&[held[0].lease().settle(dead())])?;
        tx.extend(&[held[1].lease()], LeaseTtl::new(ms(2 * LEASE))?)?;
        let _ = (tx.cancel(cancelled, false)?, tx.run_now(hurried)?);
        tx.replay_batch(&batch)?;
        tx.purge_batch(&batch)?;
        tx.claim(&work(10)?)?;
        tx.set_paused(&Name::new(WORK)?, true)?;
        abort()
    }))?;

    same(
        (t.rows()?, t.letters()?, t.stats()?),
        before,
        "a rollback leaves no trace",
    );
    same(
        t.put(job("other").unique_key("key"))?.created,
        true,
        "a rollback frees its unique keys",
    );
    same(
        t.drain()?,
        ["cancelled", "other"],
        "the line is as it was before a rollback",
    );
    Ok(t.settle_all(&held, &Verdict::Done)?)
}

pub(crate) fn panic_rolls_back(t: Rig) -> Outcome {
    // More often than a pool has connections, so that a leak of one shows.
    for _ in 0..12 {
        let ended = catch_unwind(AssertUnwindSafe(|| {
            t.write(|tx| -> Result<()> {
                tx.put(job("lost"))?;
                resume_unwind(Box::new("on purpose"))
            })
        }));
        holds(
            ended.is_err(),
            "the panic",
            ended.ok(),
            "a panic in a transaction reaches its caller",
        );
    }
    t.put(job("kept"))?;
    t.second_handle()?.put(job("other"))?;
    same(
        t.queued()?,
        ["kept", "other"],
        "a panic rolls back, and the next transaction works",
    );
    Ok(())
}

pub(crate) fn refused_call_leaves_it_usable(t: Rig) -> Outcome {
    t.put(job("first").unique_key("key"))?;
    t.write(|tx| {
        tx.put(job("before"))?;
        refused(
            tx.put_all([job("x"), NewJob::new("", "x")]),
            ErrorKind::Invalid,
            "a name is not empty",
        );
        refused(
            tx.put_all([job("y").ordering_key("k"), job("z").unique_key("key")]),
            ErrorKind::Conflict,
            "a key has one content",
        );
        tx.put(job("after").ordering_key("k"))
    })?;
    same(
        t.drain()?,
        ["first", "before", "after"],
        "a refused call writes nothing, and the rest commits",
    );
    Ok(())
}

pub(crate) fn re_entry_never_deadlocks(t: Rig) -> Outcome {
    let (store, (done, finished)) = (AnyStore::clone(&t), mpsc::channel());
    // Not scoped, so that a deadlock fails the test and does not hang it.
    let writer = thread::spawn(move || {
        done.send(store.write(|tx| {
            tx.put(job("outer"))
                .map(|_| store.clone().put(job("inner")))
        }))
        .is_ok()
    });
    let rule = "re-entering a handle works, or fails at once as misuse";
    let ended = finished.recv_timeout(PATIENCE);
    holds(ended.is_ok(), "an answer", &ended, rule);
    drop(writer.join());
    match ended?? {
        Ok(_) => same(t.queued()?, ["inner", "outer"], rule),
        inner => {
            refused(inner, ErrorKind::Misuse, rule);
            same(
                t.queued()?,
                ["outer"],
                "a refused re-entry leaves the outer transaction whole",
            );
        }
    }
    Ok(())
}

pub(crate) fn read_sees_nothing_uncommitted(t: Rig) -> Outcome {
    let (other, (done, finished)) = (t.second_handle()?, mpsc::channel());
    thread::scope(|scope| {
        let mut reader = None;
        aborted(t.write(|tx| {
            tx.put(job("uncommitted"))?;
            reader = Some(scope.spawn(|| (retrying(|| other.queued()), done.send(())).0));
            let _ = finished.recv_timeout(MOMENT);
            abort()
        }))?;
        none(
            reader.map(join).transpose()?.unwrap_or_default(),
            "a reader sees nothing uncommitted",
        );
        Ok(())
    })
}

/// The answer to every question that a reader can ask.
#[derive(Debug, PartialEq)]
struct View {
    stats: Stats,
    jobs: Vec<QueuedJob>,
    by_id: Option<QueuedJob>,
    by_key: [Option<QueuedJob>; 2],
    letters: Vec<DeadLetter>,
    next_due: [Option<Timestamp>; 2],
}

impl View {
    fn of(tx: &mut dyn ReadTransaction, id: JobId) -> Result<Self> {
        Ok(Self {
            stats: tx.stats()?,
            jobs: tx.jobs(JobFilter::all(), Paging::default())?.rows,
            by_id: tx.job(id)?,
            by_key: [tx.job_by_key("old")?, tx.job_by_key("new")?],
            letters: tx.dead_letters(DeadFilter::all(), Paging::default())?.rows,
            next_due: [tx.next_due(&[kind(WORK)?])?, tx.next_due(&[kind("idle")?])?],
        })
    }
}

pub(crate) fn read_sees_one_snapshot(t: Rig) -> Outcome {
    t.bury([job("buried")])?;
    let old = t.add(job("old").unique_key("old"))?;
    t.put(NewJob::new("idle", "idle"))?;
    t.pause("resumed")?;
    let letter = Position::from(&t.letter()?);
    let change_everything = |tx: &mut dyn Transaction| {
        tx.purge_batch(&Sweep::new(DeadFilter::all(), letter, 1))?;
        for held in tx.claim(&work(1)?)? {
            tx.settle(&[held.lease().settle(dead())])?;
        }
        tx.put(job("new").unique_key("new").due(ms(1)))?;
        tx.set_paused(&Name::new("resumed")?, false)?;
        tx.set_paused(&Name::new("idle")?, true)
    };

    let before = t.read(|tx| View::of(tx, old))?;
    let (other, (done, finished)) = (t.second_handle()?, mpsc::channel());
    let write = || retrying(|| other.write(|tx| change_everything(tx)));
    thread::scope(|scope| {
        let writer = t.read(|tx| -> Result<_> {
            // A backend may take its snapshot at the first call. This one asks about little.
            tx.job(old)?;
            let writer = scope.spawn(|| (write(), done.send(())).0);
            let _ = finished.recv_timeout(5 * MOMENT);
            let rule = "a read transaction sees one snapshot";
            same(&View::of(tx, old)?, &before, rule);
            Ok(writer)
        })?;
        join(writer)
    })?;
    same(
        t.queued()?,
        ["idle", "new"],
        "the next read sees what was committed meanwhile",
    );
    Ok(())
}

pub(crate) fn time_is_the_stores_clock(t: Rig) -> Outcome {
    for step in [0, 1, -3_600_000] {
        t.clock.set(t.at(step));
        let rule = "the store reads the clock that it was given";
        same(t.read(|tx| tx.now())?, t.at(0), rule);
        same(t.write(|tx| tx.now())?, t.at(0), rule);
        same(t.stats()?.observed_at, t.at(0), rule);
    }
    Ok(())
}

pub(crate) fn clock_is_read_after_the_lock(t: Rig) -> Outcome {
    t.put(job("a"))?;
    let other = t.second_handle()?;
    thread::scope(|scope| {
        let claimer = t.write(|tx| -> Result<_> {
            tx.put(NewJob::new("other", ""))?;
            // A backend with many writers need not wait, and then rightly sees the earlier time.
            let claimer = scope.spawn(|| {
                retrying(|| {
                    other
                        .write(|tx| -> Result<_> { Ok((t.at(LEASE as i64), tx.claim(&work(1)?)?)) })
                })
            });
            thread::sleep(MOMENT);
            t.advance(10 * LEASE);
            Ok(claimer)
        })?;
        let (earliest, held) = join(claimer)?;
        let ends: Vec<_> = held.iter().map(|held| held.lease_end).collect();
        let rule = "time spent waiting for a lock does not shorten a lease";
        holds(
            matches!(ends[..], [end] if end >= earliest),
            &format!("one lease until {earliest} or later"),
            ends,
            rule,
        );
        Ok(())
    })
}

pub(crate) fn outboxes_are_separate(t: Rig) -> Outcome {
    let other = (t.other_outbox)()?;
    t.put(job("a").unique_key("key").ordering_key("k"))?;
    t.pause(WORK)?;
    other.put(job("b").unique_key("key").ordering_key("k"))?;
    same(
        other.drain()?,
        ["b"],
        "jobs, keys and pauses belong to one outbox",
    );
    Ok(())
}
