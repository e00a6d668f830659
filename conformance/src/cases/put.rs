//! Plain puts.

use std::collections::BTreeSet;

use storage_core::backend::IdParts;
use storage_core::{
    ErrorKind, JobState, Key, Kind, NewJob, Outbox, Priority, Receipt, Result, StoreExt, Transactor,
};

use crate::check::{Outcome, holds, none, refused, same};
use crate::rig::{Rig, WORK, job, jobs, kind, labels, numbered, up_to};

pub(crate) fn keeps_every_field(t: Rig) -> Outcome {
    let payload: Vec<u8> = (0..=255).collect();
    let new = NewJob::new(("mail.é", 7), payload.clone())
        .priority(Priority::Low)
        .due(t.at(-5))
        .ordering_key("order 1")
        .group("tenant")
        .header("traceparent", "00-ab")
        .header("odd", "\0\n'\"")
        .header("empty", "");
    let id = t.add(new)?;
    let stored = t.row(id)?.job;

    let mut expected = storage_core::Job::new(id, Kind::new("mail.é", 7)?, payload, t.at(0));
    (expected.priority, expected.due) = (Priority::Low, t.at(-5));
    (expected.ordering_key, expected.group) =
        (Some(Key::new("order 1")?), Some(Key::new("tenant")?));
    for (name, value) in [("traceparent", "00-ab"), ("odd", "\0\n'\""), ("empty", "")] {
        expected.headers.insert(name, value)?;
    }
    same(&stored, &expected, "a job is stored as it was put");

    expected.attempts = 1;
    let held = t.claim(&up_to(1)?.with_kind(expected.kind.clone(), 1))?;
    same(
        held.into_iter().map(|held| held.job).collect::<Vec<_>>(),
        [expected],
        "a claim returns the whole job",
    );
    Ok(())
}

pub(crate) fn defaults_are_plain(t: Rig) -> Outcome {
    let id = t.add(job(""))?;
    let row = t.row(id)?;
    same(
        row.job,
        storage_core::Job::new(id, kind(WORK)?, Vec::new(), t.at(0)),
        "a job without options is due when put, and its payload may be empty",
    );
    same(
        (row.state, row.lease_end),
        (JobState::Available, None),
        "a new job has no lease",
    );
    Ok(())
}

pub(crate) fn delay_counts_from_the_stores_time(t: Rig) -> Outcome {
    let id = t.add(job("a").due(std::time::Duration::from_micros(1_500_999)))?;
    same(
        t.row(id)?.job.due,
        t.at(1500),
        "a delay is added to the store's time, cut to milliseconds",
    );
    Ok(())
}

pub(crate) fn receipts_are_in_input_order(t: Rig) -> Outcome {
    none(t.put_all(jobs(0))?, "an empty put gives no receipts");
    for count in [2, 33, 257] {
        let receipts = t.put_all(jobs(count))?;
        let held = t.claim_all()?;
        same(
            labels(&held),
            numbered(count),
            "a batch is put in its order",
        );
        same(
            receipts,
            held.iter()
                .map(|held| Receipt::created(held.job.id))
                .collect::<Vec<_>>(),
            "receipts are in the order of the jobs",
        );
    }
    Ok(())
}

pub(crate) fn large_batch_is_atomic(t: Rig) -> Outcome {
    // More values than one SQL statement can bind.
    const COUNT: usize = 7000;
    t.put(job("first").unique_key("key"))?;
    let spoiled = jobs(COUNT)
        .into_iter()
        .chain([job("other").unique_key("key")]);
    t.write(|tx| -> Result<()> {
        refused(
            tx.put_all(spoiled).map(|receipts| receipts.len()),
            ErrorKind::Conflict,
            "a conflict fails its batch",
        );
        Ok(())
    })?;
    same(
        t.stats()?.counts.total(),
        1,
        "a failed batch stores none of its jobs",
    );
    same(
        t.put_all(jobs(COUNT))?.len(),
        COUNT,
        "each job has a receipt",
    );
    same(
        t.stats()?.counts.total(),
        1 + COUNT as u64,
        "a batch may have any size",
    );
    Ok(())
}

pub(crate) fn ids_are_v7_and_never_reused(t: Rig) -> Outcome {
    let mut seen = BTreeSet::new();
    for _ in 0..5 {
        for receipt in t.put_all(jobs(3))? {
            holds(
                IdParts::split(receipt.id.as_u128()).is_some(),
                "a UUIDv7",
                receipt.id,
                "a job's id is a UUIDv7",
            );
            holds(
                seen.insert(receipt.id),
                "a new id",
                receipt.id,
                "an id is not reused, even after its job is gone",
            );
            let parsed = receipt.id.to_string().to_uppercase().parse()?;
            same(
                t.row(parsed)?.job.id,
                receipt.id,
                "an id is found in any letter case",
            );
        }
        t.drain()?;
    }
    Ok(())
}

pub(crate) fn order_holds_while_the_clock_stands_still(t: Rig) -> Outcome {
    let other = t.second_handle()?;
    for (index, job) in jobs(20).into_iter().enumerate() {
        [&t, &other][index % 2].put(job)?;
    }
    same(
        t.drain()?,
        numbered(20),
        "puts of one millisecond keep their order, across handles",
    );
    Ok(())
}

pub(crate) fn order_holds_when_the_clock_steps_back(t: Rig) -> Outcome {
    let (due, mut created) = (t.at(-10_000_000), Vec::new());
    for job in jobs(6) {
        created.push(t.at(0));
        t.put(job.due(due))?;
        t.step_back(if created.len() == 3 { -1500 } else { 1000 });
    }
    let held = t.claim_all()?;
    same(labels(&held), numbered(6), "put order depends on no clock");
    same(
        held.iter()
            .map(|held| held.job.created_at)
            .collect::<Vec<_>>(),
        created,
        "a job's creation time is the store's time",
    );
    Ok(())
}
