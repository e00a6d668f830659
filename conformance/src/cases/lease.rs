//! Leases, lapses and the fence.

use storage_core::{
    Fenced, JobId, Lease, LeaseTtl, LeasedJob, Outbox, Result, Token, Transactor, Verdict, When,
};

use crate::check::{Outcome, holds, none, same};
use crate::rig::{LEASE, Rig, dead, job, jobs, labels, ms, retry_in};

/// A job's first lease, and the one that took the job over.
fn taken_over(t: &Rig) -> Result<(LeasedJob, LeasedJob)> {
    t.put(job("a"))?;
    let stale = t.claim_next("a")?;
    t.advance(LEASE);
    Ok((stale, t.claim_next("a")?))
}

pub(crate) fn hides_the_job_until_it_ends(t: Rig) -> Outcome {
    t.put(job("a"))?;
    t.claim_next("a")?;
    t.advance(LEASE - 1);
    let other = t.second_handle()?;
    none(other.claim_all()?, "a leased job is invisible to claims");
    t.advance(1);
    same(
        labels(&other.claim_all()?),
        ["a"],
        "any claim may take a job once its lease ends",
    );
    Ok(())
}

pub(crate) fn takeover_adds_a_lapse_not_an_attempt(t: Rig) -> Outcome {
    let (stale, current) = taken_over(&t)?;
    let rule = "taking a job over adds a lapse instead of an attempt";
    same((current.job.attempts, current.job.lapses), (1, 1), rule);
    holds(
        current.token != stale.token,
        "another token",
        current.token,
        "a takeover has a new token",
    );
    t.advance(LEASE);
    let third = t.claim_next("a")?.job;
    same((third.attempts, third.lapses), (1, 2), rule);
    Ok(())
}

pub(crate) fn lapsed_job_keeps_its_place(t: Rig) -> Outcome {
    t.put_all([job("b"), job("c")])?;
    let due = t.claim_next("b")?.job.due;
    t.put(job("a").due(t.at(-1)))?;
    t.advance(LEASE);
    let held = t.claim_all()?;
    same(
        labels(&held),
        ["a", "b", "c"],
        "a lapsed job has its old place in line",
    );
    same(held[1].job.due, due, "a lapse leaves the due time alone");
    Ok(())
}

pub(crate) fn stale_holder_cannot_settle(t: Rig) -> Outcome {
    let (stale, current) = taken_over(&t)?;
    let before = t.rows()?;
    for verdict in [
        retry_in(0),
        Verdict::Defer(When::NOW),
        Verdict::Release,
        dead(),
        Verdict::Done,
    ] {
        same(
            t.try_settle(&stale, verdict)?,
            [Fenced::LeaseLost],
            "only the current token settles a job",
        );
        same(&t.rows()?, &before, "a lost lease changes nothing");
    }
    none(t.letters()?, "a lost lease makes no dead letter");
    Ok(t.settle(&current, Verdict::Done)?)
}

pub(crate) fn stale_holder_cannot_extend(t: Rig) -> Outcome {
    let (stale, current) = taken_over(&t)?;
    same(
        t.extend(&stale, 9 * LEASE)?,
        [Fenced::LeaseLost],
        "only the current token extends a lease",
    );
    same(
        t.row(current.job.id)?.lease_end,
        Some(current.lease_end),
        "a lost lease changes nothing",
    );
    Ok(())
}

pub(crate) fn lapsed_lease_that_nobody_took_is_good(t: Rig) -> Outcome {
    t.put_all([job("a"), job("b")])?;
    let held = t.claim_all()?;
    t.advance(10 * LEASE);
    let rule = "safety rests on the token, so a lease that nobody took over still works";
    same(t.extend(&held[0], LEASE)?, [Fenced::Applied], rule);
    same(
        t.try_settle(&held[1], Verdict::Done)?,
        [Fenced::Applied],
        rule,
    );
    none(t.claim_all()?, "an extended lease hides its job again");
    Ok(())
}

pub(crate) fn survives_a_claim_that_passes_it_over(t: Rig) -> Outcome {
    t.put_all(["a", "b", "c"].map(job))?;
    let held = t.claim_all()?;
    t.advance(LEASE);
    t.claim_next("a")?;
    let rule = "a lease is lost only when a claim takes its own job";
    same(t.row(held[1].job.id)?.job.lapses, 0, rule);
    same(t.extend(&held[1], LEASE)?, [Fenced::Applied], rule);
    same(
        t.try_settle(&held[2], Verdict::Done)?,
        [Fenced::Applied],
        rule,
    );
    none(t.claim_all()?, "an extended lease hides its job again");
    Ok(())
}

pub(crate) fn extend_counts_from_now_and_never_shortens(t: Rig) -> Outcome {
    t.put(job("a"))?;
    let held = t.claim_next("a")?;
    t.advance(1000);
    let end = t.at(LEASE as i64);
    for (back, length) in [(0, LEASE), (0, 1), (3_600_000, LEASE)] {
        t.step_back(back);
        same(
            t.extend(&held, length)?,
            [Fenced::Applied],
            "the holder can extend",
        );
        let row = t.row(held.job.id)?;
        same(
            (row.lease_end, &row.job),
            (Some(end), &held.job),
            "a lease lasts until at least its length from now, and is never shortened",
        );
    }
    t.clock.set(held.lease_end);
    none(
        t.claim_all()?,
        "an extended lease hides its job past the old end",
    );
    Ok(())
}

pub(crate) fn extend_reports_on_each_lease(t: Rig) -> Outcome {
    t.put_all(jobs(3))?;
    let held = t.claim_all()?;
    let wrong = Lease::new(held[1].job.id, Token::random()?);
    let unknown = Lease::new(JobId::from_u128(7), held[0].token);
    let (ttl, batch) = (
        LeaseTtl::new(ms(2 * LEASE))?,
        [wrong, held[0].lease(), unknown, held[0].lease()],
    );
    none(
        t.write(|tx| tx.extend(&[], ttl))?,
        "an empty batch has no results",
    );
    same(
        t.write(|tx| tx.extend(&batch, ttl))?,
        [false, true, false, true].map(Fenced::from_match),
        "each lease has its own result, in order",
    );
    t.advance(LEASE);
    same(
        labels(&t.claim_all()?),
        ["0001", "0002"],
        "only the named jobs of a claim are extended",
    );
    Ok(())
}

pub(crate) fn ends_with_any_verdict(t: Rig) -> Outcome {
    for verdict in [
        Verdict::Done,
        dead(),
        retry_in(5),
        Verdict::Defer(ms(5).into()),
        Verdict::Release,
    ] {
        t.put(job("a"))?;
        let held = t.claim_next("a")?;
        t.settle(&held, verdict.clone())?;
        let rule = format!("{verdict:?} clears the token");
        same(t.extend(&held, LEASE)?, [Fenced::LeaseLost], &rule);
        same(
            t.try_settle(&held, Verdict::Done)?,
            [Fenced::LeaseLost],
            &rule,
        );
    }
    Ok(())
}

/// A backend may treat the jobs of one claim together, but must look at each token.
pub(crate) fn each_lease_of_a_batch_is_fenced_by_its_own_token(t: Rig) -> Outcome {
    const JOBS: usize = 8;
    let rule = "a wrong token loses its own lease, among any others";
    for wrong in [0, JOBS / 2, JOBS - 1] {
        // Once without an extend, as a backend may group only leases that end together.
        for extends in [false, true] {
            t.put_all(jobs(JOBS))?;
            let held = t.claim_all()?;
            let mut leases = Vec::from_iter(held.iter().map(LeasedJob::lease));
            let mut expected = [Fenced::Applied; JOBS];
            leases[wrong] = Lease::new(leases[wrong].job, Token::random()?);
            expected[wrong] = Fenced::LeaseLost;

            if extends {
                let ttl = LeaseTtl::new(ms(2 * LEASE))?;
                same(t.write(|tx| tx.extend(&leases, ttl))?, expected, rule);
            }
            let ends = Vec::from_iter(leases.iter().map(|lease| lease.settle(Verdict::Done)));
            same(t.write(|tx| tx.settle(&ends))?, expected, rule);
            t.settle(&held[wrong], Verdict::Done)?;
        }
    }
    Ok(())
}
