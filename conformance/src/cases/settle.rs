//! What each verdict does, alone and in batches.

use storage_core::{
    Cancelled, ErrorText, Fenced, Lease, LeasedJob, Outbox, Result, Token, Transactor, Verdict,
};

use crate::check::{Outcome, none, same};
use crate::rig::{LEASE, Rig, dead, job, jobs, label, labels, ms, retry_in, work};

/// A leased job with two attempts, one lapse and a last error.
fn veteran(t: &Rig) -> Result<LeasedJob> {
    t.put(job("a"))?;
    t.settle(&t.claim_next("a")?, retry_in(0))?;
    t.claim_next("a")?;
    t.advance(LEASE);
    t.claim_next("a")
}

pub(crate) fn done_deletes_the_job(t: Rig) -> Outcome {
    t.put_all([job("a"), job("b")])?;
    t.settle(&t.claim_all()?[0], Verdict::Done)?;
    same(
        t.queued()?,
        ["b"],
        "done deletes its job, and no other of the claim",
    );
    none(t.letters()?, "done leaves no dead letter");
    Ok(())
}

pub(crate) fn retry_keeps_the_attempt_and_the_error(t: Rig) -> Outcome {
    let (held, error) = (veteran(&t)?, ErrorText::new("again"));
    t.settle(&held, Verdict::Retry(ms(50).into(), error.clone()))?;
    let (mut expected, row) = (held.job, t.rows()?.remove(0));
    (
        expected.due,
        expected.attempts,
        expected.lapses,
        expected.last_error,
    ) = (t.at(50), 2, 0, Some(error));
    same(
        (row.job, row.lease_end),
        (expected, None),
        "retry sets the due time and error, keeps the attempt and resets lapses",
    );
    none(t.claim_all()?, "a retry waits for its time");
    t.advance(50);
    same(
        t.claim_next("a")?.job.attempts,
        3,
        "the claim after a retry is a new attempt",
    );
    Ok(())
}

pub(crate) fn defer_gives_the_attempt_back(t: Rig) -> Outcome {
    let held = veteran(&t)?;
    t.settle(&held, Verdict::Defer(t.at(50).into()))?;
    let (mut expected, row) = (held.job, t.rows()?.remove(0));
    (expected.due, expected.attempts, expected.lapses) = (t.at(50), 1, 0);
    same(
        (row.job, row.lease_end),
        (expected, None),
        "defer sets the due time, gives the attempt back and resets lapses",
    );
    Ok(())
}

pub(crate) fn release_keeps_the_place_and_the_lapses(t: Rig) -> Outcome {
    let held = veteran(&t)?;
    t.put(job("b").due(held.job.due))?;
    t.settle(&held, Verdict::Release)?;
    let (row, mut expected) = (t.row(held.job.id)?, held.job);
    (expected.attempts, expected.lapses) = (1, 1);
    same(
        (row.job, row.lease_end),
        (expected, None),
        "release gives the attempt back, and changes nothing else",
    );
    same(
        t.drain()?,
        ["a", "b"],
        "a released job keeps its place in line",
    );
    Ok(())
}

pub(crate) fn retried_job_keeps_its_put_order(t: Rig) -> Outcome {
    t.put_all([job("b"), job("a").due(ms(4)), job("c").due(ms(5))])?;
    t.settle(&t.claim_next("b")?, retry_in(5))?;
    t.advance(5);
    same(
        t.drain()?,
        ["a", "b", "c"],
        "a retried job goes by its new due time, then its old put order",
    );
    Ok(())
}

pub(crate) fn repeated_lease_acts_once(t: Rig) -> Outcome {
    none(
        t.write(|tx| tx.settle(&[]))?,
        "an empty batch has no results",
    );
    t.put_all(["deleted", "retried", "dead", "late"].map(job))?;
    let held = t.claim_all()?;
    let item = |index: usize, verdict| held[index].lease().settle(verdict);
    let batch = [
        item(0, Verdict::Done),
        item(0, Verdict::Done),
        item(0, dead()),
        item(1, retry_in(5)),
        item(1, Verdict::Done),
        item(2, dead()),
        item(2, dead()),
        item(2, Verdict::Release),
        Lease::new(held[3].job.id, Token::random()?).settle(Verdict::Done),
        item(3, Verdict::Release),
    ];
    let applied = [
        true, false, false, true, false, true, false, false, false, true,
    ];
    let rule = "items act in sequence, so only the first good one for a job applies";
    same(
        t.write(|tx| tx.settle(&batch))?,
        applied.map(Fenced::from_match),
        rule,
    );
    same(t.queued()?, ["late", "retried"], rule);
    same(labels(&t.letters()?), ["dead"], rule);
    Ok(())
}

pub(crate) fn large_mixed_batch_skips_only_stale_leases(t: Rig) -> Outcome {
    t.put_all(jobs(600))?;
    let mut held = t.claim(&work(300)?)?;
    held.extend(t.claim(&work(300)?)?);
    t.advance(LEASE);
    t.claim(&work(7)?)?;
    same(
        t.cancel(held[400].job.id, true)?,
        Cancelled::Removed,
        "a job can be cancelled by force",
    );
    let stale = |index: usize| index < 7 || index == 400;

    let mut order: Vec<_> = (0..held.len()).collect();
    fastrand::Rng::with_seed(1).shuffle(&mut order);
    let verdict = |index: usize| match index % 5 {
        0 => Verdict::Done,
        1 => dead(),
        2 => Verdict::Retry(ms(index as u64).into(), ErrorText::new(index.to_string())),
        3 => Verdict::Defer(ms(index as u64).into()),
        _ => Verdict::Release,
    };
    let batch: Vec<_> = order
        .iter()
        .map(|&index| held[index].lease().settle(verdict(index)))
        .collect();
    let expected: Vec<_> = order
        .iter()
        .map(|&index| Fenced::from_match(!stale(index)))
        .collect();
    same(
        t.write(|tx| tx.settle(&batch))?,
        expected,
        "each item has its own result, in order",
    );

    let rows = t.rows()?;
    for (index, held) in held.iter().enumerate() {
        let (due, later) = (held.job.due, t.at(index as i64));
        let expected = match index % 5 {
            _ if index < 7 => Some((true, 1, due, None)),
            2 => Some((false, 1, later, Some(ErrorText::new(index.to_string())))),
            3 => Some((false, 0, later, None)),
            4 => Some((false, 0, due, None)),
            _ => None,
        };
        let row = rows.iter().find(|row| row.job.id == held.job.id);
        let came = row.map(|row| {
            (
                row.lease_end.is_some(),
                row.job.attempts,
                row.job.due,
                row.job.last_error.clone(),
            )
        });
        same(
            came,
            expected,
            "each job gets its own verdict (leased, attempts, due time, error)",
        );
    }
    let died = order
        .iter()
        .rev()
        .filter(|&&index| index % 5 == 1 && !stale(index));
    same(
        labels(&t.letters()?),
        died.map(|&index| label(&held[index].job))
            .collect::<Vec<_>>(),
        "the jobs of a batch die in its order",
    );
    Ok(())
}
