//! The records of workflows, coalescing keys and expiries.

use std::time::Duration;

use proptest::prelude::*;
use proptest::sample::Index;
use storage_core::backend::{ReadRecords, Record, RecordChange, RecordStore};
use storage_core::prelude::*;
use storage_core::worker::Worker;
use storage_core::{ErrorKind, JobFilter, ManualClock, OnWaiting, Paging, Result, Workflow};
use storage_memory::MemoryStore;

use crate::{damaged, hex, seeded};

const HOUR: Duration = Duration::from_secs(3600);

fn worker(store: &MemoryStore, names: &[&str]) -> Result<Worker> {
    let handle = |worker: storage_core::worker::WorkerBuilder<_>, &name: &&str| {
        worker.handle(name, |payload, context| {
            context.set_result(payload);
            Ok(())
        })
    };
    names
        .iter()
        .fold(Worker::builder(store.clone()).unlisted(), handle)
        .build()
}

/// An outbox with a record of every sort.
fn outbox() -> Result<(MemoryStore, Vec<Record>)> {
    let store = MemoryStore::with_clock(ManualClock::default());
    let parts = [NewJob::new("quick", "42"), NewJob::new("slow", "")];
    store.put_workflow(Workflow::batch("w", parts, NewJob::new("slow", "")))?;
    store.put(
        NewJob::new("slow", "")
            .coalesce("k", OnWaiting::Keep)
            .expires(HOUR),
    )?;
    worker(&store, &["quick"])?.run_due()?;
    let records = store.read(|tx| tx.range(&[0], &[0xff], 100))?;
    Ok((store, records))
}

/// Ids are random but for their time, which the clock fixes.
fn without_ids(bytes: &[u8]) -> String {
    let mut text = hex(bytes);
    let time = format!(
        "{:012x}",
        storage_core::Clock::now(&ManualClock::default()).as_millis()
    );
    let inverted = format!(
        "{:012x}",
        !u64::from_str_radix(&time, 16).unwrap_or(0) & 0xffff_ffff_ffff
    );
    for start in [format!("{time}7"), format!("{inverted}8")] {
        while let Some(at) = text.find(&start) {
            text.replace_range(at..at + 32, "<id>");
        }
    }
    text
}

#[test]
fn the_records_are_frozen() -> Result<()> {
    let line = |it: &Record| format!("{} {}", without_ids(&it.key), without_ids(&it.value));
    let lines = Vec::from_iter(outbox()?.1.iter().map(line));
    let expected = [
        "61000001b8dafca28065<id> ",
        "610000e677d21fdbff7777 ",
        "63736c6f77006b 000001b8dac5b40000000001<id>00",
        "667700 000000203632fcdf2bbf4ffd055301aae221efed7fecfae03819abefa5bc2c55244285e6\
         000001b8dac5b400<id>00000000240c8400000200000003000000010000000000000000\
         00000000000000000000020000e677d21fdbff00",
        "667700610000 000000046a6f62730000000001000100010000000200000001000000000000000000000000000100000000000000010000000000",
        "667700610001 0000000863616c6c6261636b0000010000000000000000000100000000000000000000000000010001000100000000000000010000000000",
        "6677006d000000000000 02<id>02<id>00",
        "6677006d000100000000 01<id>00",
        "6677006e63616c6c6261636b 00010000000101",
        "6677006e6a6f6273 000000000000",
        "6677007200000000000000000000 <id>000000023432",
        "690000e4bef75a27ff<id> 77",
    ];
    assert_eq!(lines, expected);
    Ok(())
}

#[test]
fn a_record_may_grow_at_its_end() -> Result<()> {
    let (store, mut records) = outbox()?;
    let before = store.workflow("w")?;
    records.retain(|record| !record.key.starts_with(b"i"));
    for record in &mut records {
        record.value.extend(b"later");
    }
    store.write(|tx| tx.apply(&Vec::from_iter(records.into_iter().map(RecordChange::Put))))?;
    assert_eq!(store.workflow("w")?, before);
    assert_eq!(
        store.step_results("w", "jobs", Paging::default())?.rows[0].result,
        b"42"
    );
    assert!(
        !store
            .put(NewJob::new("slow", "").coalesce("k", OnWaiting::Keep))?
            .created
    );
    assert_eq!(worker(&store, &["slow"])?.run_due()?.done, 3);
    Ok(())
}

fn one_damaged() -> impl Strategy<Value = (usize, Vec<u8>)> {
    let records = outbox().map(|(_, records)| records).unwrap_or_default();
    any::<Index>().prop_flat_map(move |index| {
        let place = index.index(records.len());
        (Just(place), damaged(Just(records[place].value.clone())))
    })
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn damage_ends_no_worker_and_keeps_no_job_from_being_cancelled((place, value) in one_damaged()) {
        let (store, mut records) = outbox()?;
        records[place].value = value;
        store.write(|tx| tx.apply(&[RecordChange::Put(records.remove(place))]))?;

        let kind = store.workflow("w").err().map(|error| error.kind());
        prop_assert!(matches!(kind, None | Some(ErrorKind::Corrupt)));
        store.workflows(Paging::default())?;
        prop_assert!(worker(&store, &["slow"])?.run_due()?.done >= 1);
        store.cancel_all(JobFilter::all())?.total()?;
        prop_assert_eq!(store.stats()?.counts.total(), 0);
    }
}
