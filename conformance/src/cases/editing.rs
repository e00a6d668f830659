//! The editor's own steps.

use std::thread;

use storage_core::backend::{
    CheckedJob, Edit, Editor, Hold, JobLock, LockedValue, Presence, Record, RecordChange,
    RecordLock, StoredJob,
};
use storage_core::{
    Blocker, Error, ErrorKind, ErrorText, Fenced, Job, JobFilter, JobId, JobState, Key, Outbox,
    Paging, Result, Timestamp, Transactor, Verdict, Wake,
};

use crate::check::{Outcome, holds, none, refused, same};
use crate::rig::{
    Factory, LEASE, MOMENT, Rig, WORK, abort, aborted, job, join, kind, labels, ms, retry_in,
    retrying,
};
use crate::suite::Parts;

fn edit<T>(t: &Rig, mut work: impl FnMut(&mut dyn Editor) -> Result<T>) -> Result<T> {
    let mut value = None;
    t.write(|tx| tx.edit(&mut |tx| work(tx).map(|it| value = Some(it))))?;
    value.ok_or_else(|| Error::new(ErrorKind::Other, "the backend did not run the edit"))
}

fn find(t: &Rig, jobs: &[JobId], lock: JobLock) -> Result<Vec<Presence>> {
    edit(t, |tx| Ok(tx.find_jobs(jobs, lock)?.jobs))
}

/// Locks the job `id`, and makes the edit that `change` gives for it.
fn change(t: &Rig, id: JobId, change: impl Fn(Job) -> Edit) -> Result<()> {
    edit(t, |tx| {
        match tx.find_jobs(&[id], JobLock::All)?.jobs.pop() {
            Some(Presence::Queued(stored)) => tx.change(&[change(stored.job)], &[]),
            _ => Err(Error::new(
                ErrorKind::Other,
                "the editor did not find a queued job",
            )),
        }
    })
}

fn add_waiting(t: &Rig, label: &str) -> Result<JobId> {
    let jobs = [CheckedJob::new(job(label))?];
    edit(t, |tx| Ok(tx.insert_jobs(&jobs, Hold::Waiting)?[0].id))
}

fn blocked(t: &Rig) -> Result<Vec<String>> {
    let page = t.jobs(JobFilter::all().state(JobState::Blocked), Paging::default())?;
    Ok(labels(&page.rows))
}

pub(crate) fn commits_or_rolls_back_as_one_call(t: Rig) -> Outcome {
    let id = t.add(job("a"))?;
    aborted(edit(&t, |tx| {
        tx.find_jobs(&[id], JobLock::All)?;
        tx.change(&[Edit::Remove(id)], &[])?;
        tx.insert_jobs(&[CheckedJob::new(job("b"))?], Hold::None)?;
        abort()
    }))?;
    same(
        t.queued()?,
        ["a"],
        "an edit rolls back with its transaction",
    );

    t.write(|tx| {
        let invalid = tx.edit(&mut |_| Err(Error::new(ErrorKind::Invalid, "no")));
        refused(
            invalid,
            ErrorKind::Invalid,
            "an edit gives the error of its work",
        );
        tx.insert(&[CheckedJob::new(job("c"))?])
    })?;
    same(
        t.queued()?,
        ["a", "c"],
        "an invalid edit leaves the transaction usable",
    );
    Ok(())
}

pub(crate) fn find_says_where_each_job_is(t: Rig) -> Outcome {
    t.bury([job("dead")])?;
    let (dead, gone) = (t.letter()?.job.id, t.add(job("gone"))?);
    t.drain()?;
    t.put(job("leased").header("h", "v").group("g").ordering_key("k"))?;
    let (leased, waiting) = (t.claim_next("leased")?, add_waiting(&t, "waiting")?);
    let stored = |mut job: Job, lease, hold| {
        job.payload.clear();
        Presence::Queued(StoredJob::new(job, lease, hold))
    };
    let expected = [
        stored(t.row(waiting)?.job, None, Hold::Waiting),
        Presence::Gone,
        stored(
            leased.job.clone(),
            Some((leased.token, leased.lease_end)),
            Hold::None,
        ),
        Presence::Dead,
    ];
    for lock in [
        JobLock::None,
        JobLock::All,
        JobLock::Unclaimed,
        JobLock::IfFree,
    ] {
        let found = find(&t, &[waiting, gone, leased.job.id, dead], lock)?;
        same(
            &found[..],
            &expected[..],
            "each job is found where it is, in the order given",
        );
    }
    let payloads = edit(&t, |tx| Ok([tx.payload_of(waiting)?, tx.payload_of(gone)?]))?;
    same(
        payloads,
        [Some(b"waiting".to_vec()), None],
        "a queued job has its payload",
    );
    Ok(())
}

pub(crate) fn waiting_job_is_blocked_until_it_is_let_go(t: Rig) -> Outcome {
    let id = add_waiting(&t, "a")?;
    let _ = t.run_now(id)?;
    none(
        t.claim_all()?,
        "no claim takes a waiting job, not even after a run-now",
    );
    same(t.next_due()?, None, "a waiting job is never due");
    same(
        t.stats()?.counts.blocked,
        1,
        "a waiting job counts as blocked",
    );
    same(blocked(&t)?, ["a"], "a waiting job is listed as blocked");

    let due = t.at(5);
    change(&t, id, |mut job| {
        job.due = due;
        Edit::Unblock(job)
    })?;
    same(
        t.next_due()?,
        Some(due),
        "a job that is let go has the due time that it was given",
    );
    t.advance(5);
    same(
        t.claim_next("a")?.job.id,
        id,
        "a job that is let go keeps its id",
    );
    Ok(())
}

pub(crate) fn job_that_is_let_go_goes_last_in_its_key(t: Rig) -> Outcome {
    let ids = [add_waiting(&t, "third")?, add_waiting(&t, "second")?];
    t.put(job("first").ordering_key("k"))?;
    let key = Key::new("k")?;
    edit(&t, |tx| {
        let mut edits = Vec::new();
        for found in tx.find_jobs(&ids, JobLock::All)?.jobs.into_iter().rev() {
            if let Presence::Queued(StoredJob { mut job, .. }) = found {
                job.ordering_key = Some(key.clone());
                edits.push(Edit::Unblock(job));
            }
        }
        tx.change(&edits, &[])
    })?;
    t.put(job("fourth").ordering_key("k"))?;
    same(
        t.row(ids[0])?.blocked_by,
        Some(Blocker::OrderingKey),
        "it keeps its id, and has its key",
    );
    let rule = "jobs join their ordering key in the order of their edits";
    same(t.drain()?, ["first", "second", "third", "fourth"], rule);
    Ok(())
}

pub(crate) fn save_rewrites_a_job_and_ends_its_lease(t: Rig) -> Outcome {
    let id = t.add(job("old").header("a", "1").ordering_key("k"))?;
    let follower = t.add(job("follower").ordering_key("k"))?;
    let held = t.claim_next("old")?;
    let mut expected = held.job.clone();
    (expected.due, expected.attempts, expected.lapses) = (t.at(-7), 4, 2);
    expected.last_error = Some(ErrorText::new("why"));
    expected.headers.insert("b", "2")?;
    change(&t, id, |_| Edit::Save(expected.clone(), None))?;
    same(
        &t.row(id)?.job,
        &expected,
        "a save changes these fields, and keeps the payload",
    );
    let stale = t.try_settle(&held, Verdict::Done)?;
    same(stale, [Fenced::LeaseLost], "a save ends the lease");

    change(&t, id, |job| Edit::Save(job, Some(b"new".to_vec())))?;
    change(&t, follower, |job| Edit::Save(job, Some(Vec::new())))?;
    same(
        labels(&t.claim_all()?),
        ["new"],
        "a saved job keeps its place in its ordering key",
    );
    same(
        t.row(follower)?.job.payload,
        [0_u8; 0],
        "an empty payload is a payload",
    );
    Ok(())
}

pub(crate) fn stopped_job_holds_its_key(t: Rig) -> Outcome {
    let id = t.add(job("head").ordering_key("k"))?;
    t.put(job("follower").ordering_key("k").due(Timestamp::MAX))?;
    t.put(job("far").due(Timestamp::MAX))?;
    t.settle(&t.claim_next("head")?, retry_in(0))?;
    change(&t, id, |job| Edit::Stop(job.id))?;

    let (stats, row) = (t.stats()?, t.row(id)?);
    let counts = (
        stats.counts.blocked,
        stats.counts.scheduled,
        stats.kinds[&kind(WORK)?].stopped,
    );
    same(
        counts,
        (2, 1, 1),
        "a stopped job counts as blocked, and one that is merely far off does not",
    );
    same(
        blocked(&t)?,
        ["follower", "head"],
        "a stopped job is listed as blocked",
    );
    same(
        (row.blocked_by, row.job.due),
        (Some(Blocker::Stopped), Timestamp::MAX),
        "and says why",
    );
    let scheduled = t.jobs(
        JobFilter::all().state(JobState::Scheduled),
        Paging::default(),
    )?;
    same(
        labels(&scheduled.rows),
        ["far"],
        "a stopped job is not listed as scheduled",
    );
    let found = find(&t, &[id], JobLock::None)?;
    let is_stopped = matches!(&found[0], Presence::Queued(it) if it.hold == Hold::Stopped);
    holds(
        is_stopped,
        "`Hold::Stopped`",
        found,
        "a stopped job is found with its hold",
    );
    none(t.claim_all()?, "no claim takes a stopped job");

    let _ = t.run_now(id)?;
    t.claim_next("head")?;
    Ok(())
}

pub(crate) fn removal_and_burial_free_the_key(t: Rig) -> Outcome {
    let ids = t.put_all(["a", "b", "c"].map(|label| job(label).ordering_key("k")))?;
    change(&t, ids[0].id, |job| Edit::Remove(job.id))?;
    let before = t.row(ids[1].id)?.job;
    change(&t, ids[1].id, |job| {
        Edit::Bury(job.id, ErrorText::new("why"))
    })?;
    let letter = t.letter()?;
    same(
        (letter.reason.as_str(), &letter.job),
        ("why", &before),
        "a burial keeps the whole job",
    );
    same(
        t.drain()?,
        ["c"],
        "a job that is removed or buried frees its ordering key",
    );
    Ok(())
}

pub(crate) fn locked_record_is_read_as_its_holder_left_it(t: Rig) -> Outcome {
    let (other, keys) = (
        t.second_handle()?,
        [b"absent".to_vec(), b"present".to_vec()],
    );
    let put = |key: &Vec<u8>, value: &[u8]| {
        RecordChange::Put(Record::new(key.clone(), value.into(), None))
    };
    let value = |value: &[u8]| LockedValue::Value(value.into());
    edit(&t, |tx| tx.change(&[], &[put(&keys[1], b"0")]))?;
    for lock in [
        RecordLock::Stored,
        RecordLock::IfFree,
        RecordLock::Probe,
        RecordLock::Any,
    ] {
        let values = edit(&t, |tx| tx.lock_records(&keys, lock))?.values;
        same(
            values,
            [value(b""), value(b"0")],
            "a key with no record has the empty value",
        );
    }

    for (key, lock) in [
        (b"new".to_vec(), RecordLock::Any),
        (keys[1].clone(), RecordLock::Stored),
    ] {
        let keys = [key];
        let seen = thread::scope(|scope| {
            join(edit(&t, |tx| {
                tx.lock_records(&keys, lock)?;
                let rival =
                    scope.spawn(|| retrying(|| edit(&other, |tx| tx.lock_records(&keys, lock))));
                thread::sleep(MOMENT);
                tx.change(&[], &[put(&keys[0], b"1")]).map(|()| rival)
            })?)
        })?;
        same(
            seen.values,
            [value(b"1")],
            "a lock waits for its holder, and sees what that wrote",
        );
    }
    Ok(())
}

pub(crate) fn commit_wakes_for_an_edit(factory: Factory, parts: Parts) -> Outcome {
    let t = factory()?;
    let id = t.add(job("a").due(ms(LEASE)))?;
    let other = t.second_handle()?;
    let (watch, now) = (other.watch(), t.at(0));
    // A backend may begin to listen late, and then wakes for nothing.
    while watch.wait(watch.mark(), MOMENT) == Wake::Changed {}
    let mark = watch.mark();
    change(&t, id, |mut job| {
        job.due = now;
        Edit::Save(job, None)
    })?;
    same(
        watch.wait(mark, parts.wake_patience()),
        Wake::Changed,
        "an edit wakes every watch",
    );
    Ok(())
}
