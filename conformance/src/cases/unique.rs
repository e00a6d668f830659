//! Puts that happen once.

use std::thread;

use storage_core::backend::{CheckedJob, KeySpace, KeySweep};
use storage_core::{
    Cancelled, DeadFilter, ErrorKind, NewJob, Outbox, Priority, Receipt, Result, StoreExt,
    Transactor, Verdict,
};

use crate::check::{Outcome, none, refused, same};
use crate::rig::{MOMENT, Rig, WORK, abort, aborted, dead, job, join, ms, retrying};

fn keyed(label: &str) -> NewJob {
    job(label).unique_key("key")
}

pub(crate) fn repeat_returns_the_first_id(t: Rig) -> Outcome {
    let id = t.add(keyed("a").due(ms(5)))?;
    let before = t.rows()?;
    t.advance(1);
    let again = keyed("a")
        .due(ms(9))
        .priority(Priority::High)
        .group("g")
        .header("h", "v");
    same(
        t.second_handle()?.put(again)?,
        Receipt::repeated(id),
        "priority, group, headers and a delay are not content",
    );
    same(t.rows()?, before, "a repeat changes nothing");
    Ok(())
}

pub(crate) fn other_content_conflicts(t: Rig) -> Outcome {
    t.put(keyed("a"))?;
    for other in [
        keyed("b"),
        NewJob::new("other", "a"),
        NewJob::new((WORK, 2), "a"),
        job("a").ordering_key("k"),
        job("a").due(t.at(0)),
    ] {
        refused(
            t.put(other.unique_key("key")),
            ErrorKind::Conflict,
            "kind, payload, ordering key and a due instant are content",
        );
    }
    same(t.queued()?, ["a"], "a conflict writes nothing");
    Ok(())
}

pub(crate) fn key_outlives_its_job(t: Rig) -> Outcome {
    for end in ["done", "cancelled", "dead", "purged"] {
        let id = t.add(job(end).unique_key(end))?;
        match end {
            "cancelled" => same(
                t.cancel(id, false)?,
                Cancelled::Removed,
                "a waiting job can be cancelled",
            ),
            "done" => t.settle(&t.claim_next(end)?, Verdict::Done)?,
            _ => t.settle(&t.claim_next(end)?, dead())?,
        }
        if end == "purged" {
            t.purge_all(DeadFilter::all())?.total()?;
        }
        let rule = format!("a key is kept after its job is {end}");
        same(
            t.put(job(end).unique_key(end))?,
            Receipt::repeated(id),
            &rule,
        );
        refused(
            t.put(job("other").unique_key(end)),
            ErrorKind::Conflict,
            &rule,
        );
        none(t.queued()?, &rule);
    }
    Ok(())
}

pub(crate) fn repeats_in_a_batch_act_in_sequence(t: Rig) -> Outcome {
    let rule = "repeats within a batch act in sequence";
    refused(
        t.put_all([keyed("x"), keyed("y")]),
        ErrorKind::Conflict,
        rule,
    );
    let a = || keyed("a").ordering_key("k");
    let receipts = t.put_all([a(), job("b").ordering_key("k"), a(), job("c")])?;
    same(
        receipts
            .iter()
            .map(|receipt| receipt.created)
            .collect::<Vec<_>>(),
        [true, true, false, true],
        rule,
    );
    same(receipts[2].id, receipts[0].id, rule);
    same(t.drain()?, ["a", "b", "c"], rule);
    t.put_all([a(), job("d").ordering_key("k")])?;
    same(
        t.drain()?,
        ["d"],
        "a repeat takes no place in its ordering key",
    );
    Ok(())
}

pub(crate) fn conflict_frees_the_batchs_other_keys(t: Rig) -> Outcome {
    t.put(keyed("a"))?;
    t.write(|tx| -> Result<()> {
        refused(
            tx.put_all([
                job("x").unique_key("new"),
                keyed("b"),
                job("y").unique_key("newer"),
            ]),
            ErrorKind::Conflict,
            "a conflict fails its batch",
        );
        Ok(())
    })?;
    t.put_all([job("c").unique_key("new"), job("d").unique_key("newer")])?;
    same(
        t.queued()?,
        ["a", "c", "d"],
        "a failed batch keeps none of its keys",
    );
    Ok(())
}

pub(crate) fn key_spaces_never_meet(t: Rig) -> Outcome {
    let mut tick = CheckedJob::new(keyed("tick"))?;
    if let Some(unique) = &mut tick.unique {
        unique.space = KeySpace::Tick;
    }
    let rule = "a schedule's ticks and an application's keys are in separate spaces";
    let receipts = t.commit_jobs(vec![tick.clone(), CheckedJob::new(keyed("a"))?, tick])?;
    same(receipts[2], Receipt::repeated(receipts[0].id), rule);
    same(t.queued()?, ["a", "tick"], rule);
    same(
        t.job_by_key("key")?.map(|row| row.job.id),
        Some(receipts[1].id),
        rule,
    );
    t.drain()?;
    let sweep = KeySweep::new(KeySpace::Tick, t.at(0), 10);
    same(t.write(|tx| tx.prune_batch(&sweep))?, [t.at(0)], rule);
    same(t.put(keyed("a"))?, Receipt::repeated(receipts[1].id), rule);
    Ok(())
}

/// Puts the key on a second handle while the first holds it uncommitted.
fn race(t: &Rig, commit: bool) -> Outcome<(Option<Receipt>, Option<Receipt>)> {
    let other = t.second_handle()?;
    thread::scope(|scope| {
        let (mut first, mut second) = (None, None);
        let ended = t.write(|tx| {
            first = Some(tx.put(keyed("a"))?);
            second = Some(scope.spawn(|| retrying(|| other.put(keyed("a")))));
            thread::sleep(MOMENT);
            if commit { Ok(()) } else { abort() }
        });
        if commit { ended } else { aborted(ended) }?;
        Ok((first, second.map(join).transpose()?))
    })
}

pub(crate) fn first_of_two_racers_creates(t: Rig) -> Outcome {
    let (first, second) = race(&t, true)?;
    same(
        second,
        first.map(|first| Receipt::repeated(first.id)),
        "of two racing puts exactly one creates",
    );
    same(t.queued()?, ["a"], "of two racing puts exactly one creates");
    Ok(())
}

pub(crate) fn second_racer_creates_after_a_rollback(t: Rig) -> Outcome {
    let (_, second) = race(&t, false)?;
    let stored = t.job_by_key("key")?.map(|row| Receipt::created(row.job.id));
    same(
        second,
        stored,
        "if the first put of a key rolls back, the second creates",
    );
    Ok(())
}
