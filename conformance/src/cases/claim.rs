//! Which jobs a claim takes, and in what order.

use storage_core::{JobState, Kind, NewJob, Outbox, Priority};

use crate::check::{Outcome, holds, none, same};
use crate::rig::{LEASE, Rig, WORK, job, jobs, kind, labels, ms, sorted, up_to, work};

pub(crate) fn orders_by_priority_due_time_then_put(t: Rig) -> Outcome {
    let put = || {
        t.put_all([
            job("f").priority(Priority::Low).due(t.at(-9)),
            job("d"),
            job("e"),
            job("c").due(t.at(-1)),
            job("b").priority(Priority::High),
            job("a").priority(Priority::High).due(t.at(-1)),
        ])
    };
    let (order, rule) = (
        ["a", "b", "c", "d", "e", "f"],
        "a claim goes by priority, then due time, then put order",
    );
    put()?;
    same(labels(&t.claim_all()?), order, rule);
    put()?;
    same(t.drain()?, order, rule);
    Ok(())
}

pub(crate) fn merges_kinds_into_one_line(t: Rig) -> Outcome {
    t.put_all([
        NewJob::new("z", "b"),
        NewJob::new("y", "c"),
        NewJob::new("z", "d"),
        NewJob::new("y", "e"),
        NewJob::new("z", "a").priority(Priority::High),
    ])?;
    let claim = up_to(4)?.with_kind(kind("y")?, 4).with_kind(kind("z")?, 4);
    same(
        labels(&t.claim(&claim)?),
        ["a", "b", "c", "d"],
        "the order of a claim holds across its kinds",
    );
    Ok(())
}

pub(crate) fn due_means_at_or_before_now(t: Rig) -> Outcome {
    t.put(job("a").due(ms(10)))?;
    t.advance(9);
    none(t.claim_all()?, "a job is not claimed before it is due");
    t.advance(1);
    same(
        labels(&t.claim_all()?),
        ["a"],
        "a job is due at its due time",
    );
    Ok(())
}

pub(crate) fn due_job_waits_again_if_the_clock_steps_back(t: Rig) -> Outcome {
    t.put_all([job("a"), job("b")])?;
    t.claim_next("a")?;
    t.step_back(1);
    none(
        t.claim_all()?,
        "a job is not claimed before it is due, even if it was due once",
    );
    Ok(())
}

pub(crate) fn takes_only_exact_kinds(t: Rig) -> Outcome {
    t.put_all([
        NewJob::new((WORK, 2), "newer"),
        NewJob::new("work.more", "longer"),
        NewJob::new(("other", 1), "crossed"),
        job("a"),
        NewJob::new(("other", 2), "b"),
    ])?;
    none(
        t.claim(&up_to(10)?)?,
        "a claim that names no kind takes nothing",
    );
    let claim = work(10)?.with_kind(Kind::new("other", 2)?, 10);
    same(
        labels(&t.claim(&claim)?),
        ["a", "b"],
        "a claim takes only its exact names and versions",
    );
    let untouched = t
        .rows()?
        .into_iter()
        .filter(|row| (row.state, row.job.attempts) == (JobState::Available, 0));
    same(
        sorted(labels(&untouched.collect::<Vec<_>>())),
        ["crossed", "longer", "newer"],
        "other kinds stay pending, with no attempt",
    );
    Ok(())
}

pub(crate) fn takes_no_more_than_its_total(t: Rig) -> Outcome {
    t.put_all(jobs(1000))?;
    t.claim_next("0000")?;
    same(
        labels(&t.claim(&work(2)?)?),
        ["0001", "0002"],
        "a claim takes at most its total",
    );
    same(
        t.stats()?.counts.processing,
        3,
        "a claim leases only what it returns",
    );
    Ok(())
}

pub(crate) fn keeps_to_each_kinds_maximum(t: Rig) -> Outcome {
    let other = |label| NewJob::new("other", label);
    t.put_all([
        job("a").priority(Priority::High),
        job("b"),
        job("left"),
        job("low").priority(Priority::Low),
        other("c"),
        other("d"),
        other("late"),
    ])?;
    let claim = up_to(4)?
        .with_kind(kind(WORK)?, 2)
        .with_kind(kind("other")?, 4);
    let rule = "a kind's maximum counts all its priorities and lapsed jobs, and leaves room for other kinds";
    same(labels(&t.claim(&claim)?), ["a", "b", "c", "d"], rule);
    t.advance(LEASE);
    same(labels(&t.claim(&claim)?), ["a", "b", "c", "d"], rule);
    Ok(())
}

pub(crate) fn stops_at_the_byte_budget(t: Rig) -> Outcome {
    t.put_all(["aaa", "bb", "cc", "dddd", "e"].map(job))?;
    let within = |bytes| {
        t.claim(&work(10)?.with_byte_budget(bytes))
            .map(|held| labels(&held))
    };
    same(
        within(5)?,
        ["aaa", "bb"],
        "payloads may fill the budget exactly",
    );
    same(
        within(5)?,
        ["cc"],
        "a claim stops at the first job that does not fit",
    );
    same(
        within(0)?,
        ["dddd"],
        "a claim takes at least one job, whatever its size",
    );
    same(
        t.claim_next("e")?.job.attempts,
        1,
        "a job that did not fit is untouched",
    );
    Ok(())
}

pub(crate) fn budget_ignores_jobs_past_a_maximum(t: Rig) -> Outcome {
    t.put_all([job("a"), job("far too large"), NewJob::new("other", "b")])?;
    let claim = up_to(5)?
        .with_kind(kind(WORK)?, 1)
        .with_kind(kind("other")?, 5)
        .with_byte_budget(2);
    same(
        labels(&t.claim(&claim)?),
        ["a", "b"],
        "only jobs within their kind's maximum count against the budget",
    );
    Ok(())
}

pub(crate) fn leaves_lower_priorities_alone(t: Rig) -> Outcome {
    t.put_all(Priority::ALL.map(|priority| job(priority.as_str()).priority(priority)))?;
    // The second round finds the same jobs with their leases run out.
    for _ in 0..2 {
        for lowest in Priority::ALL {
            same(
                labels(&t.claim(&work(10)?.with_lowest_priority(lowest))?),
                [lowest.as_str()],
                "a claim takes nothing below its lowest priority",
            );
        }
        t.advance(LEASE);
    }
    Ok(())
}

pub(crate) fn leases_under_one_fresh_token(t: Rig) -> Outcome {
    t.put_all(jobs(3))?;
    let (held, later) = (t.claim(&work(2)?)?, t.claim_next("0002")?);
    let end = t.at(LEASE as i64);
    for job in &held {
        same(
            (job.token, job.lease_end, job.job.attempts, job.job.lapses),
            (held[0].token, end, 1, 0),
            "a claim has one token and lease end, and adds an attempt",
        );
        let row = t.row(job.job.id)?;
        same(
            (&row.job, row.state, row.lease_end),
            (&job.job, JobState::Processing, Some(end)),
            "a claim stores what it returns",
        );
    }
    holds(
        later.token != held[0].token,
        "another token",
        later.token,
        "each claim has a fresh token",
    );
    Ok(())
}

pub(crate) fn looks_past_what_it_cannot_take(t: Rig) -> Outcome {
    let urgent = |job: NewJob| job.priority(Priority::High);
    t.put(NewJob::new("other", "").ordering_key("k"))?;
    t.pause("paused")?;
    for obstacle in [
        job("future").due(ms(1)),
        job("blocked").ordering_key("k"),
        NewJob::new("paused", ""),
        NewJob::new("other", ""),
    ] {
        t.put_all(vec![urgent(obstacle); 300])?;
    }
    t.put(job("a").priority(Priority::Low))?;
    let claim = work(1)?.with_kind(kind("paused")?, 1);
    same(
        labels(&t.claim(&claim)?),
        ["a"],
        "future, blocked, paused and other-kind jobs hide no claimable one",
    );
    Ok(())
}
