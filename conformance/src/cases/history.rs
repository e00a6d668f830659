//! What becomes of jobs, as core records it with a backend's help.

use std::time::Duration;

use storage_core::backend::Claimer;
use storage_core::worker::{Failure, Worker};
use storage_core::{
    AttemptVerdict, HistoryFilter, JobId, JobOutcome, JobRecord, JobStatus, NewJob, Outbox, Paging,
    PolicyChange, Result, Timestamp, Transactor, Waited,
};

use crate::check::{Outcome, holds, none, same};
pub(crate) use crate::model::history_agrees_with_the_model as agrees_with_the_model;
pub(crate) use crate::race::each_job_has_one_end;
use crate::rig::{LEASE, PATIENCE, Rig, WORK, abort, aborted, job, join, label, ms, work};

pub(crate) const DAY: Duration = Duration::from_secs(86_400);

pub(crate) fn keep_history(t: &Rig) -> Result<()> {
    let policy = PolicyChange::new(WORK).history(DAY).history_payload(true);
    t.set_policy(policy).map(drop)
}

#[track_caller]
fn record(t: &Rig, id: JobId) -> Result<JobRecord> {
    let mut found = Vec::from_iter(t.find_job(id)?);
    same(found.len(), 1, "a job with a history is found by its id");
    Ok(found.remove(0))
}

pub(crate) fn verdicts(record: &JobRecord) -> Vec<AttemptVerdict> {
    let attempts = record.attempt_log.attempts.iter();
    attempts.map(|attempt| attempt.verdict).collect()
}

/// The label and the outcome of each record, by label.
fn ends(t: &Rig) -> Result<Vec<(String, Option<JobOutcome>)>> {
    let page = t.history(HistoryFilter::all(), Paging::limit(1000))?;
    let mut ends = Vec::from_iter(page.rows.iter().map(|it| (label(&it.job), it.outcome())));
    ends.sort();
    Ok(ends)
}

fn end(label: &str, outcome: JobOutcome) -> (String, Option<JobOutcome>) {
    (label.to_owned(), Some(outcome))
}

pub(crate) fn record_has_the_job_its_attempts_and_its_result(t: Rig) -> Outcome {
    keep_history(&t)?;
    let id = t.add(job("a").group("acme").ordering_key("k").header("h", "v"))?;
    t.run(|_, _| Err(Failure::retry_at(ms(10), "no answer")))?;
    t.advance(10);
    let mut expected = t.row(id)?.job;
    t.run(|_, context| {
        context.set_result("42");
        Ok(())
    })?;

    let done = record(&t.second_handle()?, id)?;
    expected.attempts = 2;
    same(
        &done.job,
        &expected,
        "a record has the job as it was at its end",
    );
    same(
        (done.outcome(), done.finished_at(), done.result.as_deref()),
        (Some(JobOutcome::Done), Some(t.at(0)), Some(&b"42"[..])),
        "a record has the outcome, its time and the result",
    );
    same(
        verdicts(&done),
        [AttemptVerdict::Retry, AttemptVerdict::Done],
        "a record has each attempt, oldest first",
    );
    let tallies = t.history_by_minute(None, Timestamp::MIN..Timestamp::MAX)?;
    same(
        tallies
            .iter()
            .fold((0, 0), |sum, it| (sum.0 + it.done, sum.1 + it.retried)),
        (1, 1),
        "each attempt and each end is counted once",
    );
    Ok(())
}

pub(crate) fn cancel_is_recorded_in_its_transaction(t: Rig) -> Outcome {
    keep_history(&t)?;
    let running = t.add(job("running"))?;
    t.claim_next("running")?;
    let waiting = t.add(job("waiting").group("acme").header("h", "v"))?;
    let before = t.row(waiting)?.job;
    aborted(t.write(|tx| tx.cancel(waiting, false).and_then(|_| abort())))?;
    let _ = t.cancel(running, false)?;
    none(
        ends(&t)?,
        "a cancel that is undone or refused leaves no record",
    );

    let _ = (t.cancel(waiting, false)?, t.cancel(running, true)?);
    same(
        ends(&t)?,
        ["running", "waiting"].map(|label| end(label, JobOutcome::Cancelled)),
        "a cancel is recorded",
    );
    same(
        record(&t, waiting)?.job,
        before,
        "a record has the whole job",
    );
    same(
        verdicts(&record(&t, running)?),
        [AttemptVerdict::Cancel],
        "a cancel ends the attempt that was running",
    );
    Ok(())
}

pub(crate) fn name_without_a_history_leaves_none(t: Rig) -> Outcome {
    t.set_policy(PolicyChange::new("other").history(DAY))?;
    let ids = ["lapsed", "cancelled", "dead", "done"].map(|label| t.add(job(label)));
    let [lapsed, cancelled, dead, done] = ids;
    t.claim_next("lapsed")?;
    t.advance(LEASE);
    let cancelled = cancelled?;
    let _ = t.cancel(cancelled, false)?;
    t.run(|label, _| match label {
        b"dead" => Err(Failure::permanent("bad")),
        _ => Ok(()),
    })?;
    let rule = "history is off unless a policy sets it";
    none(ends(&t)?, rule);
    for id in [lapsed?, cancelled, done?] {
        same(t.find_job(id)?, None, rule);
    }
    same(
        record(&t, dead?)?.outcome(),
        Some(JobOutcome::Dead),
        "a dead letter is found with no history",
    );
    Ok(())
}

pub(crate) fn replay_reopens_a_record(t: Rig) -> Outcome {
    keep_history(&t)?;
    let id = t.add(job("a"))?;
    t.run(|_, _| Err(Failure::permanent("bad")))?;
    same(
        ends(&t)?,
        [end("a", JobOutcome::Dead)],
        "a death is recorded",
    );

    t.replay_everything()?;
    none(ends(&t)?, "a replay takes the end back");
    t.run(|_, _| Ok(()))?;
    same(
        ends(&t)?,
        [end("a", JobOutcome::Done)],
        "a job has one record",
    );
    same(
        verdicts(&record(&t, id)?),
        [AttemptVerdict::Dead, AttemptVerdict::Done],
        "attempts are kept across a replay",
    );
    Ok(())
}

pub(crate) fn record_outlives_its_dead_letter(t: Rig) -> Outcome {
    keep_history(&t)?;
    let id = t.add(job("a"))?;
    t.run(|_, _| Err(Failure::permanent("bad")))?;
    let letter = t.letter()?.id;
    let letter_of = |record: JobRecord| match record.status {
        JobStatus::Ended { dead_letter, .. } => Some(dead_letter),
        JobStatus::Queued { .. } => None,
    };
    let rule = "a dead job names its letter for as long as it has one";
    same(letter_of(record(&t, id)?), Some(Some(letter)), rule);
    t.purge(letter)?;
    same(letter_of(record(&t, id)?), Some(None), rule);
    Ok(())
}

pub(crate) fn every_way_to_end_a_lapsed_lease_records_it(t: Rig) -> Outcome {
    keep_history(&t)?;
    let id = t.add(job("a"))?;
    let mut lapses = Vec::new();
    let mut after_a_lapse = |rule: &str, end_it: &dyn Fn() -> Result<()>| {
        t.advance(LEASE);
        end_it()?;
        lapses.push(AttemptVerdict::Lapse);
        same(&verdicts(&record(&t, id)?), &lapses, rule);
        Result::<()>::Ok(())
    };
    t.claim_next("a")?;
    after_a_lapse(
        "a claim records the lapse of a job that it takes over",
        &|| t.claim_next("a").map(drop),
    )?;
    after_a_lapse("a lease of chosen jobs records a lapse", &|| {
        let claim = work(1)?;
        let lease =
            |tx: &mut _| super::groups::groups(tx)?.lease(&[id], claim.token()?, claim.ttl());
        t.write(|tx| lease(tx)).map(drop)
    })?;
    t.set_policy(PolicyChange::new(WORK).concurrency(1))?;
    after_a_lapse("a claim under a limit records a lapse once", &|| {
        t.write(|tx| Claimer::new().claim(tx, &work(1)?)).map(drop)
    })?;
    after_a_lapse("a cancel records a lapse", &|| {
        t.cancel(id, false).map(drop)
    })?;
    Ok(())
}

pub(crate) fn stale_holder_records_nothing(t: Rig) -> Outcome {
    keep_history(&t)?;
    let (id, other) = (t.add(job("a"))?, (*t.second_handle()?).clone());
    t.run(move |_, context| {
        let _ = other.cancel(context.id(), true)?;
        context.set_result("too late");
        Ok(())
    })?;
    let record = record(&t, id)?;
    same(
        (record.outcome(), verdicts(&record), record.result),
        (
            Some(JobOutcome::Cancelled),
            vec![AttemptVerdict::Cancel],
            None,
        ),
        "a worker that has lost its lease records nothing",
    );
    Ok(())
}

pub(crate) fn leased_job_names_its_worker(t: Rig) -> Outcome {
    keep_history(&t)?;
    let other = (*t.second_handle()?).clone();
    let mut worker = Worker::builder((*t).clone())
        .handle(WORK, move |_, context| {
            let holder = other.job(context.id())?.and_then(|row| row.worker);
            let listed = other.workers()?.pop().map(|it| it.identity.id);
            context.set_result(format!("{holder:?} {listed:?}"));
            Ok(())
        })
        .build()?;
    let id = Some(worker.id());
    for limit in [None, Some(1)] {
        t.set_policy(PolicyChange::new(WORK).concurrency(limit))?;
        let job = t.add(job("a"))?;
        worker.run_due()?;
        same(
            String::from_utf8(record(&t, job)?.result.unwrap_or_default())?,
            format!("{id:?} {id:?}"),
            "a lease has the token that its claim gave, which names a listed worker",
        );
    }
    Ok(())
}

pub(crate) fn waiter_learns_of_an_end_on_another_handle(t: Rig) -> Outcome {
    keep_history(&t)?;
    let (id, other) = (t.add(job("a"))?, t.second_handle()?);
    let unrecorded = t.add(NewJob::new("other", ""))?;
    let waits = [id, unrecorded, JobId::from_u128(7)].map(|id| other.wait_for(id, Duration::ZERO));
    holds(
        matches!(
            waits,
            [
                Ok(Waited::TimedOut(_)),
                Ok(Waited::NotRecorded(_)),
                Ok(Waited::Unknown)
            ]
        ),
        "`TimedOut`, `NotRecorded` and `Unknown`",
        &waits,
        "a wait that sees no end says why",
    );
    let waited = std::thread::scope(|scope| {
        let waiter = scope.spawn(|| other.wait_for(id, PATIENCE));
        t.run(|_, _| Ok(()))?;
        join(waiter)
    })?;
    same(
        waited,
        Waited::Ended(record(&t, id)?),
        "a wait returns the record",
    );
    Ok(())
}
