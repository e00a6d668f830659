//! Moving a job, ending a lease, forgetting a key, and holding an ordering key.

use storage_core::backend::Claimer;
use storage_core::worker::{Failure, Route};
use storage_core::{
    AttemptVerdict, Blocker, Fenced, JobId, Outbox, PolicyChange, Released, Rescheduled, Result,
    SteerExt, Transactor, Verdict,
};

use super::history::{keep_history, verdicts};
use crate::check::{Outcome, none, same};
use crate::rig::{LEASE, Rig, WORK, abort, aborted, job, label, labels, ms, work};

pub(crate) fn waiting_job_moves_to_any_time(t: Rig) -> Outcome {
    let id = t.add(job("a").due(ms(100)))?;
    t.put(job("b"))?;
    same(
        t.reschedule(id, ms(5000))?,
        Rescheduled::Due(t.at(5000)),
        "a job moves later",
    );
    t.advance(100);
    same(
        t.next_due()?,
        Some(t.at(-100)),
        "and is not due at its old time",
    );
    aborted(t.write(|tx| tx.reschedule(id, ms(0)).and_then(|_| abort())))?;
    same(
        t.row(id)?.job.due,
        t.at(4900),
        "a move rolls back with its transaction",
    );

    let _ = t.reschedule(id, t.at(-5000))?;
    let held = t.claim_next("a")?;
    same(
        held.job.id,
        id,
        "a job that moves into the past keeps its id, and goes first",
    );
    same(
        t.reschedule(id, ms(1))?,
        Rescheduled::Running,
        "a running job is left alone",
    );
    t.advance(LEASE);
    let _ = t.reschedule(id, ms(1))?;
    let moved = t.row(id)?.job;
    same(
        (moved.attempts, moved.lapses),
        (0, 1),
        "a lease that had run out counts as a lapse",
    );
    same(
        t.try_settle(&held, Verdict::Done)?,
        [Fenced::LeaseLost],
        "and its holder is fenced off",
    );
    same(
        t.reschedule(JobId::from_u128(1), ms(0))?,
        Rescheduled::NotFound,
        "an unknown job is said",
    );
    Ok(())
}

pub(crate) fn move_never_jumps_a_key(t: Rig) -> Outcome {
    let head = t.add(job("head").ordering_key("k").due(ms(LEASE)))?;
    let follower = t.add(job("follower").ordering_key("k").due(ms(LEASE)))?;
    let _ = t.reschedule(follower, t.at(-10))?;
    none(
        t.claim_all()?,
        "a job that is moved still waits for its key",
    );
    let _ = t.reschedule(head, ms(0))?;
    same(
        t.drain()?,
        ["head", "follower"],
        "a head that is moved earlier is claimed then",
    );
    Ok(())
}

pub(crate) fn release_fences_off_the_holder(t: Rig) -> Outcome {
    keep_history(&t)?;
    let id = t.add(job("a"))?;
    t.put(job("b"))?;
    same(
        t.release(id)?,
        Released::NotRunning,
        "a waiting job has no lease to end",
    );
    let held = t.claim_next("a")?;
    same(t.release(id)?, Released::Available, "a lease ends now");
    same(
        t.extend(&held, LEASE)?,
        [Fenced::LeaseLost],
        "its holder cannot extend",
    );
    same(
        t.try_settle(&held, Verdict::Done)?,
        [Fenced::LeaseLost],
        "its holder cannot settle",
    );
    let again = t.claim_next("a")?.job;
    same(
        (again.attempts, again.lapses),
        (1, 0),
        "the job keeps its place, and loses no attempt",
    );
    let log = t.find_job(id)?.map(|record| verdicts(&record));
    same(
        log,
        Some(vec![AttemptVerdict::Release]),
        "the history has the attempt as released",
    );
    same(
        t.release(JobId::from_u128(1))?,
        Released::NotFound,
        "an unknown job is said",
    );
    Ok(())
}

pub(crate) fn limited_claims_see_a_job_that_was_moved_or_released(t: Rig) -> Outcome {
    t.set_policy(PolicyChange::new(WORK).group_concurrency(1).fair(true))?;
    let mut claimer = Claimer::default();
    let mut claim = || t.write(|tx| claimer.claim(tx, &work(10)?));
    let first = t.add(job("first").group("a"))?;
    let later = t.add(job("later").group("b").due(ms(10 * LEASE)))?;
    same(labels(&claim()?), ["first"], "a claim takes what is due");
    none(claim()?, "and then nothing");
    let _ = (t.release(first)?, t.reschedule(later, t.at(-3_600_000))?);
    t.advance(2000);
    let mut taken = labels(&claim()?);
    taken.extend(labels(&claim()?));
    taken.sort();
    same(
        taken,
        ["first", "later"],
        "a release frees its slot, and a move is noticed",
    );
    Ok(())
}

pub(crate) fn forgotten_key_can_be_put_again(t: Rig) -> Outcome {
    let first = t.add(job("a").unique_key("u"))?;
    t.put(job("other").unique_key("U"))?;
    aborted(t.write(|tx| tx.forget_key("u").and_then(|_| abort())))?;
    same(
        [t.forget_key("u")?, t.forget_key("u")?],
        [true, false],
        "a key is forgotten once",
    );
    let second = t.put(job("b").unique_key("u"))?;
    same(
        (second.created, t.row(first)?.job.id),
        (true, first),
        "its first job is left alone",
    );
    same(
        t.put(job("other").unique_key("U"))?.created,
        false,
        "no other key is forgotten",
    );
    t.drain()?;
    same(
        t.prune_keys(ms(0))?.total()?,
        2,
        "a forgotten key leaves nothing to prune",
    );
    Ok(())
}

pub(crate) fn dead_letter_is_replayed_by_its_job_or_key(t: Rig) -> Outcome {
    t.bury([job("a").unique_key("u"), job("b"), job("c")])?;
    let by_key = t.dead_letter_by_key("u")?;
    same(
        by_key.as_ref().map(|it| label(&it.job)),
        Some("a".into()),
        "a letter is found by its key",
    );
    same(
        t.replay_by_key("u")?,
        by_key.map(|it| it.job.id),
        "and replayed by it",
    );
    same(
        (t.replay_by_key("u")?, t.replay_by_key("none")?),
        (None, None),
        "once",
    );
    let last = t.letters()?[0].job.id;
    same(
        [t.replay_job(last)?, t.replay_job(last)?],
        [true, false],
        "or by its job's id",
    );
    same(t.queued()?, ["a", "c"], "no other letter is replayed");
    Ok(())
}

/// Runs what is due on a route that holds keys, and returns the labels that started.
fn run_holding_keys(t: &Rig, fails: &'static str) -> Result<Vec<String>> {
    t.run_on(Route::raw(WORK).hold_key(), move |payload, _| {
        match payload == fails.as_bytes() {
            true => Err(Failure::permanent("declined")),
            false => Ok(()),
        }
    })
}

pub(crate) fn job_that_would_die_holds_its_key(t: Rig) -> Outcome {
    let ids = t.put_all(["created", "paid", "shipped"].map(|it| job(it).ordering_key("order")))?;
    t.put(job("created"))?;
    same(
        run_holding_keys(&t, "created")?,
        ["created"; 2],
        "no later job of a held key starts",
    );
    let head = t.row(ids[0].id)?;
    let seen = (
        head.blocked_by,
        head.job.last_error.map(|it| it.to_string()),
    );
    same(
        seen,
        (Some(Blocker::Stopped), Some("declined".into())),
        "the head stays, with its error",
    );
    same(
        t.letter()?.job.ordering_key,
        None,
        "a job with no ordering key dies as ever",
    );

    let _ = t.run_now(ids[0].id)?;
    same(
        run_holding_keys(&t, "paid")?,
        ["created", "paid"],
        "an operator can run it",
    );
    let _ = t.cancel(ids[1].id, false)?;
    same(run_holding_keys(&t, "")?, ["shipped"], "or cancel it");
    Ok(())
}
