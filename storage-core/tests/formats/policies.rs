//! Policies, pauses and the state of rates, as they are stored.

use std::time::Duration;

use proptest::prelude::*;
use storage_core::backend::{Claimer, ReadRecords, Record, RecordChange, RecordStore};
use storage_core::prelude::*;
use storage_core::{
    Claim, ErrorKind, Kind, LeaseTtl, ManualClock, Pause, PolicyChange, Rate, Result, limits,
};
use storage_memory::MemoryStore;

use crate::{damaged, damaged_text, hex, seeded};

const MINUTE: Duration = Duration::from_secs(60);

fn claim(store: &MemoryStore) -> Result<usize> {
    let claim = Claim::new(9, LeaseTtl::new(MINUTE)?)?.with_kind(Kind::new("a.b", 1)?, 9);
    Ok(store.write(|tx| Claimer::new().claim(tx, &claim))?.len())
}

/// An outbox with a record of every sort.
fn outbox() -> Result<(MemoryStore, Vec<Record>)> {
    let store = MemoryStore::with_clock(ManualClock::default());
    let limits = PolicyChange::new("a.*").concurrency(1).burst(3);
    let limits = limits.rate(Rate::per_second(2)?).group_concurrency(4);
    store.set_policy(limits.group_rate(Rate::new(5, MINUTE)?).fair(true))?;
    store.set_policy(PolicyChange::new("a.b").group("g").group_concurrency(6))?;
    store.set_policy(PolicyChange::new("c").history(MINUTE))?;
    store.clear_policy("c")?;
    store.set_pause(Pause::new("a.b").group("h").until(MINUTE))?;
    store.put_all(["g", "g", "h"].map(|group| NewJob::new("a.b", "").group(group)))?;
    assert_eq!(claim(&store)?, 1);
    let records = store.read(|tx| tx.range(&[0], &[0xff], 100))?;
    Ok((store, records))
}

#[test]
fn the_records_are_frozen() -> Result<()> {
    let shown = outbox()?.1.into_iter().map(|mut record| {
        // A revision ends with a random number.
        if record.key.len() == 1 {
            record.value.truncate(4);
        }
        format!("{} {}", record.key.escape_ascii(), hex(&record.value))
    });
    assert_eq!(
        Vec::from_iter(shown),
        [
            "ga.b\\x00h 000001b8dac69e60",
            "h=c 000000000000ea6000000000",
            "na.b 0000000000000000000001b8dac788c0",
            "p*a.\\x00 000000010000000200000000000003e8000000030000000400000005000000000000ea6001000000000000000000",
            "p=a.b\\x00g 00000006000000000000000000000000",
            "r*a. 0000000200000000000003e8000001b8dac5b40000000000000000010000000000000000",
            "r*a.\\x00g 00000005000000000000ea60000001b8dac5b40000000000000000010000000000000000",
            "v 00000002",
            "w 00000000",
        ]
    );
    Ok(())
}

#[test]
fn a_policy_that_cannot_be_read_is_an_error_until_it_is_cleared() -> Result<()> {
    let (store, mut records) = outbox()?;
    records[3].value.truncate(3);
    store.write(|tx| tx.apply(&[RecordChange::Put(records.remove(3))]))?;
    assert_eq!(claim(&store).unwrap_err().kind(), ErrorKind::Corrupt);
    assert!(store.clear_policy("a.*")?);
    assert_eq!(claim(&store)?, 1);
    Ok(())
}

#[test]
fn policies_and_overrides_have_a_limit() -> Result<()> {
    let store = MemoryStore::new();
    let of = |group: usize| PolicyChange::new("a").group(group.to_string());
    store.write(|tx| {
        let mut changes = (0..limits::POLICIES).map(|it| of(it).group_concurrency(1));
        changes.try_for_each(|change| tx.set_policy(change).map(drop))
    })?;
    assert_eq!(store.policies()?[0].overrides.len(), 10_000);

    let one_more = PolicyChange::new("b").fair(true);
    let error = store.set_policy(one_more.clone()).unwrap_err();
    assert!(error.to_string().contains("the limit is 10000"), "{error}");
    assert!(store.set_policy(of(0).group_concurrency(2))?);
    assert!(store.set_policy(of(0).group_concurrency(None))?);
    assert!(store.set_policy(one_more)?);
    Ok(())
}

fn rate() -> impl Strategy<Value = Rate> {
    let rate = |(starts, millis)| Rate::new(starts, Duration::from_millis(millis)).ok();
    (1_u32.., 1..=366 * 86_400_000_u64).prop_filter_map("valid", rate)
}

fn damaged_record() -> impl Strategy<Value = Record> {
    let records = outbox().map_or_else(|error| panic!("{error}"), |(_, records)| records);
    prop::sample::select(records).prop_flat_map(|record| {
        let with = move |value| Record::new(record.key.clone(), value, None);
        damaged(Just(record.value)).prop_map(with)
    })
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_rate_reads_back(rate in rate()) {
        prop_assert_eq!(rate.to_string().parse::<Rate>()?, rate);
    }

    #[test]
    fn other_text_is_a_rate_or_invalid(text in damaged_text(rate())) {
        match text.parse::<Rate>() {
            Ok(rate) => prop_assert_eq!(rate.to_string().parse::<Rate>()?, rate),
            Err(error) => prop_assert_eq!(error.kind(), ErrorKind::Invalid),
        }
    }

    #[test]
    fn a_damaged_record_is_read_or_corrupt(record in damaged_record()) {
        let (store, _) = outbox()?;
        store.clear_policy("a.b")?;
        store.set_policy(PolicyChange::new("a.*").concurrency(None))?;
        let is_policy = record.key[0] == b'p';
        store.write(|tx| tx.apply(&[RecordChange::Put(record)]))?;
        store.pauses()?;
        if let Err(error) = claim(&store) {
            prop_assert!(is_policy && error.kind() == ErrorKind::Corrupt, "{}", error);
        }
    }
}
