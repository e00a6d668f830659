//! Jobs that must not start after a time.

use storage_core::worker::Failure;
use storage_core::{JobOutcome, NewJob, OnWaiting, Outbox, Result};

use super::history::keep_history;
use crate::check::{Outcome, holds, none, same};
use crate::rig::{LEASE, Rig, WORK, job, label, labels, ms, sorted};

/// Runs what is due, has each job fail and come back in 10 s, and returns the labels that started.
fn start_all(t: &Rig) -> Result<Vec<String>> {
    t.run(|_, _| Err(Failure::retry_at(ms(10_000), "it is down")))
}

pub(crate) fn job_never_starts_after_its_expiry(t: Rig) -> Outcome {
    let retried = t.add(job("retried").expires(ms(10_000)))?;
    t.put(job("late").due(ms(5000)).expires(t.at(10_000)))?;
    t.put(job("in time").due(ms(5000)).expires(ms(15_000)))?;
    same(
        t.row(retried)?.job.expires_at(),
        Some(t.at(10_000)),
        "an expiry counts from the put",
    );
    same(
        start_all(&t)?,
        ["retried"],
        "a job starts before its expiry",
    );
    t.advance(10_000);
    same(
        start_all(&t)?,
        ["in time"],
        "neither a first attempt nor a retry starts at its expiry",
    );

    let letters = t.letters()?;
    same(
        sorted(labels(&letters)),
        ["late", "retried"],
        "an expired job becomes a dead letter",
    );
    for letter in letters {
        let (reason, attempts) = (letter.reason.as_str(), u32::from(letter.job.id == retried));
        holds(
            reason.starts_with("expired"),
            "`expired`",
            reason,
            "its reason says so",
        );
        same(
            letter.job.attempts,
            attempts,
            "an attempt that never started is not counted",
        );
    }
    Ok(())
}

pub(crate) fn housekeeping_ends_a_job_that_no_claim_takes(t: Rig) -> Outcome {
    let soon = |job: NewJob| job.expires(ms(1000));
    t.put(soon(job("running")))?;
    t.claim_next("running")?;
    t.pause("paused")?;
    t.put_all([
        soon(NewJob::new("paused", "paused")),
        soon(NewJob::new("unhandled", "unhandled")),
        job("head").ordering_key("k"),
        soon(job("blocked").ordering_key("k")),
        job("follower").ordering_key("k"),
        soon(job("dropped")).drop_when_expired(),
    ])?;
    t.advance(999);
    t.do_housekeeping()?;
    same(t.queued()?.len(), 7, "no job is removed before its expiry");
    t.advance(1);
    t.do_housekeeping()?;
    same(
        t.queued()?,
        ["follower", "head", "running"],
        "an attempt that has started is left to end",
    );
    let dead = sorted(labels(&t.letters()?));
    same(
        dead,
        ["blocked", "paused", "unhandled"],
        "only a job that asks for it is dropped",
    );
    t.advance(LEASE);
    t.do_housekeeping()?;
    same(
        t.drain()?,
        ["head", "follower"],
        "a job whose lease has lapsed expires too",
    );
    Ok(())
}

pub(crate) fn replay_clears_the_expiry(t: Rig) -> Outcome {
    let id = t.add(job("a").header("h", "v").expires(ms(1)))?;
    t.advance(1);
    none(start_all(&t)?, "an expired job does not start");
    t.replay_everything()?;
    let replayed = t.row(id)?.job;
    let rule = "a replay clears the expiry, and keeps the headers";
    same(
        (replayed.expires_at(), replayed.headers.get("h")),
        (None, Some("v")),
        rule,
    );
    same(start_all(&t)?, ["a"], rule);
    Ok(())
}

pub(crate) fn expiry_is_recorded(t: Rig) -> Outcome {
    keep_history(&t)?;
    let dead = t.add(job("dead").expires(ms(1)))?;
    let dropped = t.add(job("dropped").expires(ms(1)).drop_when_expired())?;
    t.advance(1);
    start_all(&t)?;
    for (id, payload) in [(dead, "dead"), (dropped, "dropped")] {
        let record = t.find_job(id)?.map(|it| (it.outcome(), label(&it.job)));
        let expected = (Some(JobOutcome::Expired), payload.to_owned());
        same(
            record,
            Some(expected),
            "the history has an expired job as such",
        );
    }
    let tallies = t.history_by_minute(Some(WORK), t.at(-1)..t.at(1))?;
    same(
        tallies.iter().map(|it| it.expired).sum::<u64>(),
        2,
        "and counts it once",
    );
    Ok(())
}

pub(crate) fn expiry_follows_the_content_of_a_coalesced_job(t: Rig) -> Outcome {
    let put = |label, mode, life| t.add(job(label).coalesce("k", mode).expires(ms(life)));
    let first = put("a", OnWaiting::Replace, 1000)?;
    put("b", OnWaiting::Update, 20_000)?;
    t.advance(10_000);
    t.do_housekeeping()?;
    same(t.queued()?, ["b"], "new content brings its own expiry");
    t.advance(10_000);
    let second = put("c", OnWaiting::Keep, 20_000)?;
    holds(
        first != second,
        "a new job",
        second,
        "a put is never merged into an expired job",
    );
    same(
        (t.queued()?, labels(&t.letters()?)),
        (vec!["c".into()], vec!["b".into()]),
        "that job dies",
    );
    Ok(())
}

pub(crate) fn repeat_of_a_unique_put_leaves_the_expiry(t: Rig) -> Outcome {
    let id = t.add(job("a").unique_key("u").expires(ms(LEASE)))?;
    same(
        t.add(job("a").unique_key("u").expires(ms(1)))?,
        id,
        "an expiry is not content",
    );
    t.advance(10_000);
    same(start_all(&t)?, ["a"], "a repeat changes nothing");
    Ok(())
}
