//! What holds for every sort of record: damage to its key or its value causes no panic, and
//! only damage to a policy stops other work.

use std::time::Duration;

use proptest::prelude::*;
use proptest::sample::select;
use storage_core::backend::{ReadRecords, Record, RecordChange, RecordStore};
use storage_core::prelude::*;
use storage_core::worker::{Route, Worker};
use storage_core::{
    ErrorKind, ManualClock, OnWaiting, Paging, Pause, PolicyChange, Rate, Result, Workflow,
};
use storage_memory::MemoryStore;

use crate::{damaged, seeded};

const HOUR: Duration = Duration::from_secs(3600);

fn run_due(store: &MemoryStore, names: &str) -> Result<u64> {
    let worker = Worker::builder(store.clone()).handle(Route::matching(names), |_, context| {
        context.set_result("42");
        Ok(())
    });
    Ok(worker.build()?.run_due()?.done)
}

fn outbox() -> Result<(MemoryStore, ManualClock)> {
    let clock = ManualClock::default();
    let store = MemoryStore::with_clock(clock.clone());
    let rate = Rate::per_second(1)?;
    store.set_policy(
        PolicyChange::new("a")
            .rate(rate)
            .group_rate(rate)
            .history(HOUR),
    )?;
    store.set_policy(PolicyChange::new("b").group("g").group_concurrency(1))?;
    store.set_pause(Pause::new("b").group("h").until(HOUR))?;
    let [a, b] = ["a", "b"].map(|name| NewJob::new(name, "").group("g"));
    store.put_workflow(Workflow::batch("w", [a, b.clone()], b.clone()))?;
    store.put(b.coalesce("k", OnWaiting::Keep).expires(HOUR))?;
    assert_eq!(run_due(&store, "a")?, 1);
    store.set_policy(PolicyChange::new("a").history(None))?;
    Ok((store, clock))
}

fn damaged_record() -> impl Strategy<Value = Record> {
    let records = outbox().and_then(|(store, _)| store.read(|tx| tx.range(&[0], &[0xff], 100)));
    let records = records.unwrap_or_else(|error| panic!("{error}"));
    let any = select(records).prop_flat_map(|Record { key, value, .. }| {
        prop_oneof![
            (damaged(Just(key.clone())), Just(value.clone())),
            (Just(key), damaged(Just(value))),
        ]
    });
    let record =
        |(key, value): (Vec<u8>, _)| (!key.is_empty()).then(|| Record::new(key, value, None));
    any.prop_filter_map("a key has a byte", record)
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_damaged_record_is_passed_over_or_an_error(record in damaged_record()) {
        let (store, clock) = outbox()?;
        let letter = record.key[0];
        store.write(|tx| tx.apply(&[RecordChange::Put(record)]))?;
        store.put(NewJob::new("unrelated", ""))?;
        clock.advance(2 * HOUR);

        store.pauses()?;
        store.workers()?;
        store.workflows(Paging::default())?;
        if let Err(error) = store.step_results("w", "jobs", Paging::default()) {
            // A step whose record cannot be read counts as one that the workflow lacks.
            let is_expected = matches!(error.kind(), ErrorKind::Corrupt | ErrorKind::Invalid);
            prop_assert!(letter == b'f' && is_expected, "{}", error);
        }
        // To go on without a policy would be to pass its limit in silence.
        match run_due(&store, "*") {
            Ok(done) => prop_assert!(done >= 1),
            Err(error) => prop_assert!(letter == b'p' && error.kind() == ErrorKind::Corrupt, "{}", error),
        }
    }
}
