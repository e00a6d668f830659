//! Records of jobs and entries of workers, as they are stored.

use std::sync::mpsc;
use std::time::Duration;

use proptest::prelude::*;
use storage_core::backend::{
    HistoryRow, HistoryStore, ReadHistory, ReadRecords, Record, RecordChange, RecordStore,
};
use storage_core::prelude::*;
use storage_core::worker::{Failure, Schedule, Worker};
use storage_core::{
    AttemptVerdict, Claim, HistoryFilter, JobOutcome, Kind, LeaseTtl, ManualClock, Name, Paging,
    PolicyChange, Priority, Result, Tally, Timestamp,
};
use storage_memory::MemoryStore;

use crate::{damaged, hex, seeded};

const MINUTE: Duration = Duration::from_secs(60);

fn outbox() -> Result<MemoryStore> {
    let store = MemoryStore::with_clock(ManualClock::default());
    store.set_policy(PolicyChange::new("a").history(MINUTE).history_payload(true))?;
    Ok(store)
}

/// A row with every field, and the entry of the worker that wrote it.
fn written() -> Result<(HistoryRow, Record)> {
    let store = outbox()?;
    let id = store
        .put(NewJob::new("a", "x").ordering_key("k").header("h", "v"))?
        .id;
    let (inner, (entries, entry)) = (store.clone(), mpsc::channel());
    let worker = Worker::builder(store.clone()).handle("a", move |_, context| {
        entries.send(inner.read(|tx| tx.range(b"l", b"m", 1))?)?;
        context.set_progress(1, 2, "half");
        context.set_result("42");
        match context.attempt() {
            1 => Err(Failure::retry_at(Duration::ZERO, "again")),
            _ => Ok(()),
        }
    });
    let schedule = Schedule::every("s", MINUTE, NewJob::new("tick", ""))?;
    worker.schedule(schedule).build()?.run_due()?;
    let row = store.read(|tx| tx.history_rows(&[id]))?.rows.remove(0);
    Ok((
        row,
        entry.try_iter().flatten().collect::<Vec<_>>().remove(0),
    ))
}

#[test]
fn a_record_is_frozen_and_may_grow_at_its_end() -> Result<()> {
    let store = outbox()?;
    let job = NewJob::new("a", "x")
        .priority(Priority::High)
        .ordering_key("k");
    let id = store.put(job.header("h", "v"))?.id;
    let claim = Claim::new(1, LeaseTtl::new(MINUTE)?)?.with_kind(Kind::new("a", 1)?, 1);
    store.write(|tx| tx.claim(&claim))?;
    let _ = store.cancel(id, true)?;
    let mut rows = store.read(|tx| tx.history_rows(&[id]))?.rows;
    assert_eq!(
        hex(&rows[0].data),
        [
            "00000000 01",
            "00000013 000001b8dac5b400 0000000000000000 07 00 00",
            "00000001 01 000001b8dac5b400 000001b8dac5b400 00000001 00000000",
            "01000000016b 00 0000000a00000001680000000176 00 00 00 010000000178",
        ]
        .concat()
        .replace(' ', "")
    );

    let record = store.find_job(id)?.unwrap();
    assert_eq!(
        record.attempt_log.attempts[0].verdict,
        AttemptVerdict::Cancel
    );
    rows[0].data.extend(b"a later release's field");
    store.write(|tx| tx.save_history(&rows, &[]))?;
    assert_eq!(store.find_job(id)?, Some(record));
    Ok(())
}

#[test]
fn the_codes_of_outcomes_are_frozen() {
    let outcomes = JobOutcome::ALL
        .iter()
        .map(|&it| (it.as_str(), JobOutcome::code(Some(it))));
    let expected = [("done", 1), ("dead", 2), ("cancelled", 3), ("expired", 4)];
    assert_eq!(Vec::from_iter(outcomes), expected);
}

#[test]
fn the_columns_of_a_tally_are_frozen() -> Result<()> {
    let columns = [1, 2, 3, 4, 5, 6, 7, 8];
    let it = Tally::from_columns(Name::new("a")?, Timestamp::MIN, columns);
    let counts = [
        it.done,
        it.dead,
        it.cancelled,
        it.expired,
        it.retried,
        it.runs,
    ];
    assert_eq!(counts, [1, 2, 3, 4, 5, 6]);
    assert_eq!(
        [it.run_time, it.longest_run],
        [7, 8].map(Duration::from_micros)
    );
    assert_eq!(it.columns(), columns);
    Ok(())
}

fn damaged_row() -> impl Strategy<Value = HistoryRow> {
    let (row, _) = written().unwrap_or_else(|error| panic!("{error}"));
    damaged(Just(row.data.clone())).prop_map(move |data| {
        let mut row = row.clone();
        row.data = data;
        row
    })
}

fn damaged_entry() -> impl Strategy<Value = Record> {
    let (_, entry) = written().unwrap_or_else(|error| panic!("{error}"));
    damaged(Just(entry.value)).prop_map(move |value| Record::new(entry.key.clone(), value, None))
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_damaged_record_is_still_found_and_listed_with_its_outcome(row in damaged_row()) {
        let (store, id) = (outbox()?, row.id);
        store.write(|tx| tx.save_history(&[row], &[]))?;
        let listed = store.history(HistoryFilter::all(), Paging::default())?.rows.pop();
        prop_assert_eq!(listed.as_ref().and_then(|it| it.outcome()), Some(JobOutcome::Done));
        prop_assert_eq!(store.find_job(id)?, listed);
    }

    #[test]
    fn a_damaged_entry_of_a_worker_stops_no_reader(entry in damaged_entry()) {
        let store = outbox()?;
        store.write(|tx| tx.apply(&[RecordChange::Put(entry)]))?;
        prop_assert!(store.workers()?.len() <= 1);
        prop_assert!(store.schedules()?.len() <= 1);
        prop_assert!(store.stats()?.live_workers.is_some());
    }
}
