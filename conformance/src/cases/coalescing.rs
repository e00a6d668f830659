//! Coalescing keys.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use storage_core::worker::{Failure, HandlerResult};
use storage_core::{
    ErrorKind, JobOutcome, NewJob, OnWaiting, Outbox, PolicyChange, Priority, Released,
    Rescheduled, Result, StoreExt, Transactor,
};

use super::history::keep_history;
use crate::check::{Outcome, none, refused, same};
pub(crate) use crate::model::keys_agree_with_the_model as agrees_with_the_model;
pub(crate) use crate::race::last_put_of_each_key_is_run;
use crate::rig::{
    LEASE, MOMENT, Rig, abort, aborted, job, join, label, labels, ms, retrying, sorted,
};

fn keyed(label: &str, mode: OnWaiting) -> NewJob {
    job(label).coalesce("k", mode)
}

pub(crate) fn put_keeps_updates_or_replaces_the_waiting_job(t: Rig) -> Outcome {
    for (mode, payload, delay) in [
        (OnWaiting::Keep, "first", 10),
        (OnWaiting::Update, "second", 10),
        (OnWaiting::Replace, "second", 99),
    ] {
        let first = t.put(keyed("first", mode).due(ms(10)).header("n", "first"))?;
        same(
            (first.created, first.coalesced),
            (true, None),
            "the first put of a key makes a job",
        );
        let second = t.put(keyed("second", mode).due(ms(99)).header("n", "second"))?;
        let receipt = (second.id, second.created, second.coalesced);
        same(
            receipt,
            (first.id, false, Some(mode)),
            "the receipt says what happened",
        );
        let job = t.row(first.id)?.job;
        let rule = "each mode changes what it says";
        same(
            (label(&job), job.due),
            (payload.to_owned(), t.at(delay)),
            rule,
        );
        same(
            Vec::from_iter(job.headers.iter()),
            [("n", payload)],
            "headers go with the payload",
        );
        same(
            job.coalescing_key(),
            Some("k"),
            "a job shows its coalescing key",
        );
        let _ = t.cancel(first.id, false)?;
    }
    Ok(())
}

pub(crate) fn key_belongs_to_its_name(t: Rig) -> Outcome {
    let other = |name, key| NewJob::new(name, "").coalesce(key, OnWaiting::Keep);
    let jobs = [
        other("a", "bc"),
        other("ab", "c"),
        other("a", "BC"),
        job("").unique_key("bc"),
    ];
    let created = Vec::from_iter(t.put_all(jobs)?.iter().map(|it| it.created));
    same(
        created,
        [true; 4],
        "keys of other names, and unique keys, never meet it",
    );
    Ok(())
}

pub(crate) fn puts_of_a_batch_act_in_sequence(t: Rig) -> Outcome {
    let receipts = t.put_all([
        keyed("a", OnWaiting::Replace).due(ms(5)),
        job("plain"),
        keyed("b", OnWaiting::Update).due(ms(50)),
        keyed("c", OnWaiting::Keep),
    ])?;
    let merged = Vec::from_iter(
        receipts
            .iter()
            .map(|it| (it.id == receipts[0].id, it.created)),
    );
    let rule = "puts of one batch merge as they would one by one";
    same(
        merged,
        [(true, true), (false, true), (true, false), (true, false)],
        rule,
    );
    let stored = t.row(receipts[0].id)?.job;
    same(
        (label(&stored), stored.due),
        ("b".to_owned(), t.at(5)),
        rule,
    );

    t.put(job("one").unique_key("u"))?;
    t.write(|tx| {
        let conflict = tx.put_all([
            keyed("lost", OnWaiting::Replace),
            job("two").unique_key("u"),
        ]);
        refused(conflict, ErrorKind::Conflict, "a conflict fails its batch");
        tx.put(job("after"))
    })?;
    aborted(t.write(|tx| {
        tx.put(keyed("undone", OnWaiting::Replace))
            .and_then(|_| abort())
    }))?;
    same(
        t.queued()?,
        ["after", "b", "one", "plain"],
        "a put that fails or rolls back changes no job",
    );
    Ok(())
}

pub(crate) fn maximum_wait_bounds_a_debounce(t: Rig) -> Outcome {
    let put = || t.add(job("a").debounce("k", ms(100)).max_wait(ms(250)));
    let (id, began) = (put()?, t.at(0).as_millis());
    let mut dues = Vec::new();
    for _ in 0..3 {
        t.advance(90);
        put()?;
        dues.push(t.row(id)?.job.due.as_millis() - began);
    }
    same(
        dues,
        [190, 250, 250],
        "the maximum wait counts from the first put",
    );
    t.claim_next("a")?;
    same(
        t.row(put()?)?.job.due,
        t.at(100),
        "a successor has a maximum wait of its own",
    );
    Ok(())
}

pub(crate) fn job_that_cannot_change_in_place_is_exchanged(t: Rig) -> Outcome {
    keep_history(&t)?;
    let old = t.add(keyed("old", OnWaiting::Update).due(ms(10)))?;
    let new = t.put(keyed("new", OnWaiting::Update).priority(Priority::High))?;
    same(
        (new.created, new.coalesced),
        (true, Some(OnWaiting::Update)),
        "the receipt says so",
    );
    let stored = t.row(new.id)?.job;
    same(
        (stored.priority, stored.due),
        (Priority::High, t.at(10)),
        "an update leaves the due time",
    );
    let outcome = t.find_job(old)?.and_then(|record| record.outcome());
    same(
        outcome,
        Some(JobOutcome::Cancelled),
        "the job that gave way is recorded as cancelled",
    );
    Ok(())
}

pub(crate) fn put_while_the_job_runs_makes_one_successor(t: Rig) -> Outcome {
    t.put(keyed("running", OnWaiting::Replace))?;
    let running = t.claim_next("running")?.job.id;
    let first = t.put(keyed("a", OnWaiting::Keep))?;
    t.advance(LEASE);
    let second = t.put(keyed("b", OnWaiting::Replace))?;
    same(
        (first.created, second.id),
        (true, first.id),
        "later puts merge into the successor",
    );
    same(
        t.queued()?,
        ["b", "running"],
        "a job under a lease, lapsed or not, is left alone",
    );
    same(
        t.release(running)?,
        Released::Ended,
        "a job that is released gives way to its successor",
    );
    same(
        t.queued()?,
        ["b"],
        "a job that is released gives way to its successor",
    );
    Ok(())
}

/// Runs a job that puts its own successor, and then ends as `end` says.
fn run_beside_a_successor(t: &Rig, end: fn() -> HandlerResult) -> Result<Option<JobOutcome>> {
    let (id, store) = (t.add(keyed("first", OnWaiting::Replace))?, (**t).clone());
    t.run(move |_, _| {
        store.put(keyed("successor", OnWaiting::Replace).due(ms(LEASE)))?;
        end()
    })?;
    same(t.queued()?, ["successor"], "only the successor stays");
    Ok(t.find_job(id)?.and_then(|record| record.outcome()))
}

pub(crate) fn job_is_dropped_for_its_successor_unless_it_dies(t: Rig) -> Outcome {
    keep_history(&t)?;
    let ends: [fn() -> HandlerResult; 3] = [
        || Err(Failure::retry_at(ms(0), "again")),
        || Err(Failure::defer(ms(0))),
        || Err(Failure::permanent("never")),
    ];
    let outcomes = ends.map(|end| run_beside_a_successor(&t, end));
    let expected = [
        JobOutcome::Cancelled,
        JobOutcome::Cancelled,
        JobOutcome::Dead,
    ]
    .map(Some);
    let rule = "a retry or a deferral is dropped, and a permanent failure dies";
    same(
        outcomes.into_iter().collect::<Result<Vec<_>>>()?,
        expected,
        rule,
    );

    let dead = t.letter()?.job.id;
    t.replay_everything()?;
    same(
        t.row(dead)?.job.coalescing_key(),
        None,
        "a replay has no coalescing key",
    );
    t.run(|_, _| Err(Failure::defer(ms(1))))?;
    t.put(keyed("later", OnWaiting::Replace))?;
    same(
        t.queued()?,
        ["first", "later"],
        "a replay is neither dropped nor replaced",
    );
    Ok(())
}

/// A direct settle leaves the key's record as it is, as does one beside an open put.
pub(crate) fn replay_takes_no_put_however_the_job_died(t: Rig) -> Outcome {
    t.bury([keyed("first", OnWaiting::Replace)])?;
    t.replay_everything()?;
    t.put(keyed("later", OnWaiting::Replace))?;
    same(
        t.drain()?,
        ["first", "later"],
        "a put does not merge into a replay",
    );
    Ok(())
}

pub(crate) fn lapsed_job_gives_way_to_its_successor(t: Rig) -> Outcome {
    let crash_beside = |successor: NewJob| -> Result<_> {
        t.put(keyed("stale", OnWaiting::Replace))?;
        let stale = t.claim_next("stale")?.job.id;
        t.put(successor).map(|_| stale)
    };
    let fresh = || keyed("fresh", OnWaiting::Replace);

    crash_beside(fresh())?;
    t.advance(LEASE);
    let rule = "a job is not retaken beside its successor";
    same(t.run(|_, _| Ok(()))?, ["fresh"], rule);

    crash_beside(fresh())?;
    t.run(|_, _| Ok(()))?;
    let _ = t.cancel(t.add(keyed("cancelled", OnWaiting::Replace))?, false)?;
    t.advance(LEASE);
    none(t.run(|_, _| Ok(()))?, "nor after it, whatever came since");

    let stale = crash_beside(fresh())?;
    t.advance(LEASE);
    same(
        (t.reschedule(stale, ms(1))?, t.queued()?),
        (Rescheduled::Ended, vec!["fresh".into()]),
        "nor does a reschedule make it wait beside it",
    );
    Ok(())
}

pub(crate) fn lapsed_job_gives_way_under_a_limit_too(t: Rig) -> Outcome {
    t.set_policy(PolicyChange::new("*").concurrency(1))?;
    t.put(keyed("stale", OnWaiting::Replace))?;
    t.claim_next("stale")?;
    t.put(keyed("fresh", OnWaiting::Replace))?;
    t.advance(LEASE);
    let rule = "a lapse that a limit has ended still makes a job give way";
    same(t.run(|_, _| Ok(()))?, ["fresh"], rule);
    none(t.queued()?, "and the job is dropped");
    Ok(())
}

pub(crate) fn job_gives_way_to_a_successor_that_is_done(t: Rig) -> Outcome {
    t.put(keyed("stale", OnWaiting::Replace))?;
    let stale = t.claim_next("stale")?.job.id;
    t.put(keyed("fresh", OnWaiting::Replace))?;
    t.run(|_, _| Ok(()))?;
    let _ = t.release(stale)?;
    none(t.queued()?, "an old payload does not run after a newer one");

    t.put(keyed("kept", OnWaiting::Replace))?;
    let kept = t.claim_next("kept")?.job.id;
    let _ = t.cancel(t.add(keyed("cancelled", OnWaiting::Replace))?, false)?;
    same(
        t.release(kept)?,
        Released::Available,
        "a successor that was cancelled is none",
    );
    same(
        t.add(keyed("last", OnWaiting::Replace))?,
        kept,
        "a job that waits again has its key",
    );
    Ok(())
}

pub(crate) fn kept_job_starts_only_after_the_put_commits(t: Rig) -> Outcome {
    let (other, is_open) = (t.second_handle()?, AtomicBool::new(true));
    t.put(keyed("a", OnWaiting::Keep))?;
    let early = thread::scope(|scope| {
        join(t.write(|tx| -> Result<_> {
            tx.put(keyed("b", OnWaiting::Keep))?;
            let rival = scope.spawn(|| {
                let claimed = retrying(|| other.claim_all())?;
                Ok(if is_open.load(Ordering::SeqCst) {
                    labels(&claimed)
                } else {
                    Vec::new()
                })
            });
            thread::sleep(MOMENT);
            is_open.store(false, Ordering::SeqCst);
            Ok(rival)
        })?) as Result<_>
    })?;
    none(early, "no claim takes the job that an open put has kept");
    Ok(())
}

pub(crate) fn release_beside_an_open_put_leaves_one_fresh_job(t: Rig) -> Outcome {
    let other = t.second_handle()?;
    t.put(keyed("old", OnWaiting::Replace))?;
    let old = t.claim_next("old")?.job.id;
    let _ = thread::scope(|scope| {
        join(t.write(|tx| -> Result<_> {
            tx.put(keyed("new", OnWaiting::Replace).due(ms(LEASE)))?;
            let rival = scope.spawn(|| retrying(|| other.release(old)));
            thread::sleep(MOMENT);
            Ok(rival)
        })?)
    })?;
    let fresh = t.rows()?.into_iter().filter(|row| row.job.attempts == 0);
    let fresh = sorted(Vec::from_iter(fresh.map(|row| label(&row.job))));
    same(
        fresh,
        ["new"],
        "no key has two jobs that wait for their first attempt",
    );
    t.advance(10_000);
    t.do_housekeeping()?;
    same(
        t.queued()?,
        ["new"],
        "the older job is dropped once the put has committed",
    );
    Ok(())
}
