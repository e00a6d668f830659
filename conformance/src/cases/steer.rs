//! Cancel, run now and pause.

use storage_core::backend::Claimer;
use storage_core::{
    Cancelled, ErrorKind, Fenced, HistoryFilter, JobFilter, JobId, JobOutcome, Kind, NewJob,
    OnWaiting, Outbox, Paging, Pause, PolicyChange, RanNow, Result, SteerExt, StoreExt, Transactor,
    Verdict, Workflow,
};

use crate::check::{Outcome, holds, none, refused, same};
use crate::rig::{
    LEASE, Rig, WORK, abort, aborted, dead, job, jobs, kind, labels, ms, retry_in, work,
};

pub(crate) fn cancel_removes_a_job_that_is_not_running(t: Rig) -> Outcome {
    t.bury([job("dead")])?;
    t.put(job("lapsed"))?;
    let lapsed = t.claim_next("lapsed")?;
    t.advance(LEASE);
    for id in [
        lapsed.job.id,
        t.add(job("due"))?,
        t.add(job("later").due(ms(5)))?,
    ] {
        same(
            [t.cancel(id, false)?, t.cancel(id, true)?],
            [Cancelled::Removed, Cancelled::NotFound],
            "a job without a live lease is removed, once",
        );
    }
    none(t.queued()?, "a cancelled job is gone");
    same(
        t.try_settle(&lapsed, retry_in(0))?,
        [Fenced::LeaseLost],
        "a cancelled job cannot be settled",
    );
    for id in [t.letter()?.job.id, JobId::from_u128(7)] {
        same(
            t.cancel(id, true)?,
            Cancelled::NotFound,
            "cancel finds only jobs in the queue",
        );
    }
    Ok(())
}

pub(crate) fn cancel_of_a_running_job_needs_force(t: Rig) -> Outcome {
    let id = t.add(job("a"))?;
    let held = t.claim_next("a")?;
    let rule = "a running job is removed only with force";
    same(t.cancel(id, false)?, Cancelled::Running, rule);
    same(t.extend(&held, LEASE)?, [Fenced::Applied], rule);
    same(t.cancel(id, true)?, Cancelled::Removed, rule);
    same(
        t.try_settle(&held, dead())?,
        [Fenced::LeaseLost],
        "the holder of a cancelled job has lost its lease",
    );
    Ok(())
}

pub(crate) fn run_now_makes_a_job_due(t: Rig) -> Outcome {
    let (later, overdue) = (
        t.add(job("later").due(ms(500)))?,
        t.add(job("overdue").due(t.at(-5)))?,
    );
    same(
        [t.run_now(later)?, t.run_now(overdue)?],
        [RanNow::Due; 2],
        "run-now works on a job without a lease",
    );
    same(
        [t.row(later)?.job.due, t.row(overdue)?.job.due],
        [t.at(0), t.at(-5)],
        "run-now moves a due time back to now, and never forwards",
    );
    same(
        t.drain()?,
        ["overdue", "later"],
        "a hurried job can be claimed",
    );
    same(
        t.run_now(later)?,
        RanNow::NotFound,
        "run-now finds only jobs in the queue",
    );
    Ok(())
}

pub(crate) fn run_now_leaves_a_lease_alone(t: Rig) -> Outcome {
    let id = t.add(job("a"))?;
    t.claim_next("a")?;
    same(
        t.run_now(id)?,
        RanNow::Running,
        "run-now reports a running job",
    );
    none(t.claim_all()?, "run-now does not end a lease");
    t.advance(LEASE);
    same(
        t.run_now(id)?,
        RanNow::Due,
        "a job whose lease ran out is not running",
    );
    same(
        t.claim_next("a")?.job.lapses,
        1,
        "run-now does not hide a lapse",
    );
    Ok(())
}

pub(crate) fn run_now_never_jumps_a_key(t: Rig) -> Outcome {
    let receipts = t.put_all(["a", "b"].map(|label| job(label).ordering_key("k").due(ms(500))))?;
    same(
        t.run_now(receipts[1].id)?,
        RanNow::Due,
        "run-now works on a blocked job",
    );
    none(t.claim_all()?, "run-now never jumps an ordering key");
    let _ = t.run_now(receipts[0].id)?;
    same(
        t.drain()?,
        ["a", "b"],
        "a blocked job that was hurried is due when its turn comes",
    );
    Ok(())
}

pub(crate) fn pause_holds_every_version_on_every_handle(t: Rig) -> Outcome {
    let other = t.second_handle()?;
    let claim = work(10)?
        .with_kind(Kind::new(WORK, 2)?, 10)
        .with_kind(kind("other")?, 10);
    none(other.claim(&claim)?, "an empty outbox has nothing to claim");
    t.put(job("a"))?;
    same(
        [t.resume(WORK)?, t.pause(WORK)?, other.pause(WORK)?],
        [false, true, false],
        "pause and resume say whether they changed anything",
    );
    t.put_all([NewJob::new((WORK, 2), "b"), NewJob::new("other", "free")])?;
    same(
        labels(&other.claim(&claim)?),
        ["free"],
        "a pause holds every version of its name, and no other name",
    );
    same(t.resume(WORK)?, true, "resume undoes a pause");
    same(
        labels(&other.claim(&claim)?),
        ["a", "b"],
        "resumed jobs can be claimed",
    );
    Ok(())
}

pub(crate) fn pause_lets_leased_jobs_finish(t: Rig) -> Outcome {
    t.put_all([job("a"), job("b")])?;
    let held = t.claim_all()?;
    t.pause(WORK)?;
    same(
        t.extend(&held[0], LEASE)?,
        [Fenced::Applied],
        "a paused job's lease can be extended",
    );
    t.settle(&held[0], Verdict::Done)?;
    t.advance(LEASE);
    none(t.claim_all()?, "a paused job is not taken over");
    Ok(())
}

/// For every backend, whether or not it has policies.
pub(crate) fn policy_is_obeyed_or_refused(t: Rig) -> Outcome {
    t.put_all([job("a"), job("b"), job("c").group("paused")])?;
    let changes = [
        t.set_policy(PolicyChange::new(WORK).concurrency(1)),
        t.set_pause(Pause::new(WORK).group("paused")),
    ];
    let rule = "a policy that a backend cannot keep is refused, and never ignored";
    let expected: &[&str] = match changes.map(|it| it.map_err(|error| error.kind())) {
        [Ok(_), Ok(_)] => &["a"],
        refusals => {
            let kinds = [ErrorKind::Unsupported, ErrorKind::NotMigrated];
            let is_refused = kinds.iter().any(|&kind| refusals == [Err(kind); 2]);
            holds(is_refused, "`Unsupported` for both", refusals, rule);
            &["a", "b", "c"]
        }
    };
    let held = t.write(|tx| Claimer::new().claim(tx, &work(9)?))?;
    same(&labels(&held)[..], expected, rule);
    Ok(())
}

/// For every backend, whether or not it has a history.
pub(crate) fn history_is_kept_or_refused(t: Rig) -> Outcome {
    let id = t.add(job("a"))?;
    let change = t.set_policy(PolicyChange::new(WORK).history(ms(LEASE)));
    let queued = t.find_job(id)?.map(|record| record.job.id);
    same(queued, Some(id), "a queued job is found on any backend");
    let _ = t.cancel(id, false)?;
    let outcome = t.find_job(id)?.and_then(|record| record.outcome());
    let rule = "a history that a backend cannot keep is refused, and never ignored";
    match change.map_err(|error| error.kind()) {
        Ok(_) => same(outcome, Some(JobOutcome::Cancelled), rule),
        Err(kind) => {
            let is_refused = matches!(kind, ErrorKind::Unsupported | ErrorKind::NotMigrated);
            holds(is_refused, "`Unsupported`", kind, rule);
            let page = t.history(HistoryFilter::all(), Paging::default());
            refused(page, kind, rule);
        }
    }
    Ok(())
}

/// For every backend, whether or not it has an editor.
pub(crate) fn options_are_obeyed_or_refused(t: Rig) -> Outcome {
    let keyed = |label| job(label).coalesce("k", OnWaiting::Replace);
    let results = t.write(|tx| -> Result<_> {
        let id = tx.put(job("plain"))?.id;
        Ok([
            tx.put_all([keyed("first"), keyed("last")]).map(drop),
            tx.put(job("expiring").expires(ms(LEASE))).map(drop),
            tx.put_workflow(Workflow::batch("w", [job("part")], job("zip")))
                .map(drop),
            tx.reschedule(id, ms(LEASE)).map(drop),
        ])
    })?;
    let rule =
        "what a backend cannot do is refused, never ignored, and leaves the transaction usable";
    let kinds = results.map(|result| result.err().map(|error| error.kind()));
    match kinds[0] {
        None => same(t.drain()?, ["last", "expiring", "part"], rule),
        Some(kind) => {
            let is_refused = matches!(kind, ErrorKind::Unsupported | ErrorKind::NotMigrated);
            holds(is_refused, "`Unsupported`", kind, rule);
            same(
                (kinds, t.drain()?),
                ([Some(kind); 4], vec!["plain".to_owned()]),
                rule,
            );
        }
    }
    Ok(())
}

pub(crate) fn cancel_by_filter_takes_bounded_batches(t: Rig) -> Outcome {
    t.put(job("running").group("g"))?;
    t.claim_next("running")?;
    t.put_all(
        jobs(600)
            .into_iter()
            .map(|job| job.group("g").ordering_key("k")),
    )?;
    t.put(job("other").group("h"))?;
    let filter = JobFilter::all().try_group("g")?;
    aborted(t.write(|tx| tx.cancel_all(filter.clone()).and_then(|_| abort())))?;

    let batches = t.cancel_all(filter)?;
    t.advance(1);
    t.put(job("later").group("g").ordering_key("k"))?;
    let sizes = batches.collect::<Result<Vec<_>>>()?;
    same(
        sizes,
        [500, 100],
        "a cancel by filter works in batches of at most 500",
    );
    same(
        t.queued()?,
        ["later", "other", "running"],
        "it leaves what runs, and what was put since",
    );
    same(
        t.drain()?,
        ["other", "later"],
        "and strands no ordering key",
    );
    Ok(())
}

pub(crate) fn cancel_by_ids_takes_only_those(t: Rig) -> Outcome {
    let running = t.add(job("running"))?;
    t.claim_next("running")?;
    let head = t.add(job("head").ordering_key("k"))?;
    t.put(job("spared").ordering_key("k"))?;
    let ids = [head, running, JobId::from_u128(7), head];
    same(
        t.write(|tx| tx.cancel_jobs(&ids))?,
        1,
        "a cancel by ids counts each job that it removes, once",
    );
    same(t.queued()?, ["running", "spared"], "it leaves the others");
    same(t.drain()?, ["spared"], "and strands no ordering key");
    Ok(())
}
