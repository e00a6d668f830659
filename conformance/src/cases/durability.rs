//! What is still there after every handle was dropped.

use storage_core::{JobFilter, Outbox, Paging, Receipt, StoreExt, Transactor, Verdict};

use crate::check::{Outcome, none, same};
use crate::rig::{Rig, abort, aborted, job, jobs, numbered, retry_in};

pub(crate) fn everything_committed_survives(t: Rig) -> Outcome {
    let finished = t.add(job("finished").unique_key("key"))?;
    t.drain()?;
    t.bury([job("dead")])?;
    t.put_all([
        job("head").ordering_key("k"),
        job("next").ordering_key("k"),
        job("retried").header("h", "v"),
    ])?;
    let held = t.claim_all()?;
    t.settle(&held[1], retry_in(5))?;
    t.pause("other")?;
    aborted(t.write(|tx| tx.put(job("rolled back")).and_then(|_| abort())))?;
    let before = (t.rows()?, t.letters()?, t.stats()?);

    let t = t.reopen()?;

    same(
        (t.rows()?, t.letters()?, t.stats()?),
        before,
        "jobs, leases, dead letters and pauses survive a reopen",
    );
    same(
        t.put(job("finished").unique_key("key"))?,
        Receipt::repeated(finished),
        "keys survive a reopen",
    );
    none(t.claim_all()?, "a reopen ends no lease and frees no key");
    t.settle(&held[0], Verdict::Done)?;
    same(
        t.drain()?,
        ["next"],
        "an ordering key goes on after a reopen",
    );
    Ok(())
}

pub(crate) fn put_order_goes_on(mut t: Rig) -> Outcome {
    let due = t.at(-1000);
    for (job, back) in jobs(4).into_iter().zip([0, 10, 0, 0]) {
        t.put(job.due(due))?;
        t.step_back(back);
        t = t.reopen()?;
    }
    same(
        t.drain()?,
        numbered(4),
        "put order goes on across a reopen, whatever the clock does",
    );
    Ok(())
}

pub(crate) fn cursor_still_works(t: Rig) -> Outcome {
    t.put_all(jobs(3))?;
    let (rows, cursor) = (t.rows()?, t.jobs(JobFilter::all(), Paging::limit(1))?.next);
    let page = t
        .reopen()?
        .jobs(JobFilter::all(), Paging::default().after(cursor))?;
    same(
        page.rows,
        &rows[1..],
        "an outbox keeps its id, so a cursor survives a reopen",
    );
    Ok(())
}
