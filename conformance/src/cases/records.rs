//! The table of keys and values in which core keeps its own state.

use storage_core::backend::{Record, RecordChange, RecordStore};
use storage_core::{Error, ErrorKind, Result, Timestamp, Transaction, Transactor, Wake};

use crate::check::{Outcome, none, same};
pub(crate) use crate::race::locked_record_loses_no_update;
use crate::rig::{Factory, Rig, abort, aborted, ms};
use crate::suite::Parts;

pub(crate) fn missing(accessor: &str) -> Error {
    Error::classified(
        ErrorKind::Unsupported,
        format!("`{accessor}` returned none"),
    )
}

pub(crate) fn records(tx: &mut dyn Transaction) -> Result<&mut dyn RecordStore> {
    tx.records().ok_or_else(|| missing("Store::records"))
}

pub(crate) fn put(key: &[u8], value: &[u8], expires_at: Option<Timestamp>) -> RecordChange {
    RecordChange::Put(Record::new(key.to_vec(), value.to_vec(), expires_at))
}

fn apply(t: &Rig, changes: &[RecordChange]) -> Result<()> {
    t.write(|tx| records(tx)?.apply(changes))
}

pub(crate) fn get(t: &Rig, keys: &[&[u8]]) -> Result<Vec<Option<Vec<u8>>>> {
    let keys = Vec::from_iter(keys.iter().map(|key| key.to_vec()));
    t.read(|tx| {
        let records = tx.read_records();
        let records = records.ok_or_else(|| missing("Inspect::read_records"))?;
        Ok(records.get(&keys)?.values)
    })
}

fn range(t: &Rig, from: &[u8], before: &[u8], limit: usize) -> Result<Vec<Record>> {
    t.read(|tx| {
        let records = tx.read_records();
        let records = records.ok_or_else(|| missing("Inspect::read_records"))?;
        records.range(from, before, limit)
    })
}

pub(crate) fn keys(t: &Rig) -> Result<Vec<Vec<u8>>> {
    let all = range(t, &[0], &[0xff; 2], 1000)?;
    Ok(all.into_iter().map(|record| record.key).collect())
}

fn purge(t: &Rig, limit: usize) -> Result<usize> {
    t.write(|tx| records(tx)?.purge_expired(limit))
}

pub(crate) fn keep_any_bytes(t: Rig) -> Outcome {
    // Random, so that no backend can compress it into an index entry.
    let mut random = fastrand::Rng::with_seed(1);
    let long = Vec::from_iter((0..2000).map(|_| random.u8(..)));
    let mut near_long = long.clone();
    near_long[1999] ^= 1;
    let keys: [&[u8]; 7] = [b"a", b"A", b"a ", b"a\0", &[0xff, 0], &long, &near_long];
    let values: [&[u8]; 7] = [b"", b"\0", &[0xff], b"1", b"2", &[7; 100_000], b"3"];
    let pairs = keys.iter().zip(values);
    apply(&t, &Vec::from_iter(pairs.map(|(k, v)| put(k, v, None))))?;
    same(
        get(&t.second_handle()?, &keys)?,
        values.map(|value| Some(value.to_vec())),
        "keys and values are kept whole, and compared byte for byte",
    );
    Ok(())
}

pub(crate) fn get_and_lock_answer_each_key_in_order(t: Rig) -> Outcome {
    apply(&t, &[put(b"a", b"1", None), put(b"b", b"2", None)])?;
    let keys: [&[u8]; 3] = [b"b", b"absent", b"a"];
    let expected = [Some(b"2".to_vec()), None, Some(b"1".to_vec())];
    let rule = "there is one value for each key, in the order of the keys";
    same(get(&t, &keys)?, expected.clone(), rule);
    none(get(&t, &[])?, rule);

    t.advance(5);
    let locked = t.write(|tx| records(tx)?.lock(&keys.map(<[u8]>::to_vec)))?;
    same(locked.values, expected, rule);
    same(locked.now, t.at(0), "a lock tells the store's time");
    let unlocked = t.write(|tx| records(tx)?.lock(&[]))?;
    same(unlocked.now, t.at(0), "a lock of no key tells the time too");
    Ok(())
}

pub(crate) fn changes_commit_or_roll_back(t: Rig) -> Outcome {
    apply(&t, &[put(b"a", b"old", None), put(b"b", b"old", None)])?;
    let changes = [
        put(b"a", b"new", None),
        RecordChange::Delete(b"b".to_vec()),
        put(b"c", b"new", None),
        RecordChange::Delete(b"absent".to_vec()),
    ];
    let (old, new) = (Some(b"old".to_vec()), Some(b"new".to_vec()));
    let after = [new.clone(), None, new];

    aborted(t.write(|tx| {
        records(tx)?.apply(&changes)?;
        let own = records(tx)?.lock(&[b"a", b"b", b"c"].map(|key| key.to_vec()))?;
        same(own.values, after.clone(), "a transaction sees its changes");
        abort()
    }))?;
    same(
        get(&t, &[b"a", b"b", b"c"])?,
        [old.clone(), old, None],
        "a rollback undoes changes to records",
    );
    apply(&t, &changes)?;
    same(
        get(&t, &[b"a", b"b", b"c"])?,
        after,
        "a put adds or replaces, and a delete removes",
    );
    Ok(())
}

pub(crate) fn range_is_half_open_and_in_byte_order(t: Rig) -> Outcome {
    let keys: [&[u8]; 8] = [b"B", b"a", b"a\0", b"a b", b"a\x80", b"ab", b"b", b"c"];
    let record = |key: &&[u8]| Record::new(key.to_vec(), key.to_vec(), Some(t.at(9)));
    let mut all = Vec::from_iter(keys.iter().map(record));
    let changes = all.iter().rev().cloned().map(RecordChange::Put);
    apply(&t, &Vec::from_iter(changes))?;
    all.sort_by(|a, b| a.key.cmp(&b.key));

    let rule = "a range is from its first key to before its second, in byte order, up to its limit";
    same(&range(&t, b"a", b"b", 100)?[..], &all[1..6], rule);
    same(&range(&t, b"a\0", b"z", 2)?[..], &all[2..4], rule);
    none(range(&t, b"b", b"b", 100)?, rule);
    Ok(())
}

pub(crate) fn purge_takes_only_what_has_expired(t: Rig) -> Outcome {
    let expiring = |key: &[u8], millis| put(key, b"", Some(t.at(millis)));
    let first = [b"a", b"b", b"c", b"d", b"e"].map(|key| expiring(key, 10));
    apply(&t, &first)?;
    apply(&t, &[expiring(b"d", 11), put(b"e", b"", None)])?;

    t.advance(9);
    same(purge(&t, 10)?, 0, "no record is purged before its expiry");
    t.advance(1);
    same(
        get(&t, &[b"a"])?,
        [Some(Vec::new())],
        "an expired record is read until it is purged",
    );
    same(
        [purge(&t, 2)?, purge(&t, 2)?, purge(&t, 2)?],
        [2, 1, 0],
        "a purge takes what has expired, up to its limit",
    );
    same(keys(&t)?, [b"d", b"e"], "a put replaces the expiry too");
    t.clock.advance(ms(1 << 40));
    purge(&t, 10)?;
    same(keys(&t)?, [b"e"], "a record with no expiry stays");
    Ok(())
}

pub(crate) fn commit_wakes_workers_if_asked(factory: Factory, parts: Parts) -> Outcome {
    let t = factory()?;
    let (other, watch) = (t.second_handle()?, t.watch());
    let mark = watch.mark();
    other.write(|tx| {
        records(tx)?.wake_workers()?;
        records(tx)?.apply(&[put(b"a", b"", None)])
    })?;
    same(
        watch.wait(mark, parts.wake_patience()),
        Wake::Changed,
        "a watch wakes after a commit that called `wake_workers`",
    );
    Ok(())
}
