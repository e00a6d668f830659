//! A worker's entry as a record, under the key `l` and its id. A reader ignores what follows the
//! fields that it knows, so a later release can add more.

use std::collections::BTreeSet;
use std::time::Duration;

use super::info::SILENCE;
use crate::backend::{ReadRecords, Record, RecordChange, RecordKey};
use crate::encoding::{Decoder, Encoder};
use crate::policy::stored::{names_text, read_names};
use crate::store::records::records_under;
use crate::time::millis;
use crate::{
    JobId, Kind, ListedSchedule, Name, Result, Timestamp, WorkerId, WorkerIdentity, WorkerInfo,
};

/// The entry of a worker that is gone outlasts its leases by this much, so that their lapses can
/// still be put down to it.
const KEPT_FOR: Duration = Duration::from_secs(3600);

fn key(worker: WorkerId) -> RecordKey {
    format!("l{worker}").into()
}

pub(crate) fn save(worker: &WorkerInfo) -> RecordChange {
    let expires_at = (worker.last_seen_at).saturating_add(worker.lease.saturating_add(KEPT_FOR));
    let (key, value) = (key(worker.identity.id), write(worker));
    RecordChange::Put(Record::new(key, value, Some(expires_at)))
}

pub(crate) fn delete(worker: WorkerId) -> RecordChange {
    RecordChange::Delete(key(worker))
}

/// Every entry that can be read, by id.
pub(crate) fn read_workers(tx: &mut dyn ReadRecords, now: Timestamp) -> Result<Vec<WorkerInfo>> {
    let records = records_under(tx, b"l")?.into_iter();
    let current = records.filter(|it| it.expires_at.is_none_or(|time| now < time));
    Ok(current.filter_map(|it| read(&it.value, now)).collect())
}

/// The store's time, and the entry of `worker`.
pub(crate) fn read_worker(
    tx: &mut dyn ReadRecords,
    worker: Option<WorkerId>,
) -> Result<(Timestamp, Option<WorkerInfo>)> {
    let mut fetched = tx.get(&Vec::from_iter(worker.map(key)))?;
    let value = fetched.values.pop().flatten();
    Ok((fetched.now, value.and_then(|it| read(&it, fetched.now))))
}

/// Those of `workers` that have an entry.
pub(crate) fn listed_among(
    tx: &mut dyn ReadRecords,
    mut workers: BTreeSet<WorkerId>,
) -> Result<BTreeSet<WorkerId>> {
    let keys = Vec::from_iter(workers.iter().copied().map(key));
    let mut values = tx.get(&keys)?.values.into_iter();
    workers.retain(|_| values.next().flatten().is_some());
    Ok(workers)
}

fn write(worker: &WorkerInfo) -> Vec<u8> {
    let mut out = Vec::new();
    worker.identity.write(&mut out);
    out.bytes(&worker.version).i64(millis(worker.lease));
    out.i64(worker.started_at.as_millis());
    out.i64(worker.last_seen_at.as_millis());
    for count in [worker.concurrency, worker.running, worker.held] {
        out.u64(count as u64);
    }
    out.u8(worker.dispatches_fanout.into());
    write_list(&mut out, &worker.kinds, write_kind);
    write_list(&mut out, &worker.schedules, |out, schedule| {
        out.bytes(schedule.name.as_str()).bytes(&schedule.ticks);
        write_kind(out, &schedule.kind);
    });
    write_list(&mut out, &worker.jobs, |out, job| {
        out.raw(&job.as_u128().to_be_bytes());
    });
    write_list(&mut out, &worker.names, |out, names| {
        out.bytes(names_text(names));
    });
    out
}

fn read(value: &[u8], now: Timestamp) -> Option<WorkerInfo> {
    let input = &mut Decoder(value);
    let (identity, version) = (WorkerIdentity::read(input)?, input.text()?.to_owned());
    let lease = Duration::from_millis(input.u64()?);
    let (started_at, last_seen_at) = (input.time()?, input.time()?);
    let mut count = || Some(usize::try_from(input.u64()?).unwrap_or(usize::MAX));
    let (concurrency, running, held) = (count()?, count()?, count()?);
    Some(WorkerInfo {
        dispatches_fanout: input.u8()? != 0,
        kinds: read_list(input, read_kind)?,
        schedules: read_list(input, |input| {
            Some(ListedSchedule {
                name: Name::new(input.text()?).ok()?,
                ticks: input.text()?.to_owned(),
                kind: read_kind(input)?,
            })
        })?,
        jobs: read_list(input, |input| input.u128().map(JobId::from_u128))?,
        names: read_list(input, |input| read_names(input.text()?))?,
        is_live: now.since(last_seen_at) < SILENCE,
        identity,
        version,
        concurrency,
        lease,
        running,
        held,
        started_at,
        last_seen_at,
    })
}

fn write_kind(out: &mut Vec<u8>, kind: &Kind) {
    out.bytes(kind.name().as_str()).u32(kind.version());
}

fn read_kind(input: &mut Decoder<'_>) -> Option<Kind> {
    Kind::new(input.text()?, input.u32()?).ok()
}

fn write_list<T>(out: &mut Vec<u8>, items: &[T], write: impl Fn(&mut Vec<u8>, &T)) {
    out.u32(items.len() as u32);
    for item in items {
        write(out, item);
    }
}

fn read_list<T>(
    input: &mut Decoder<'_>,
    read: impl Fn(&mut Decoder<'_>) -> Option<T>,
) -> Option<Vec<T>> {
    (0..input.u32()?).map(|_| read(input)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Names;
    use crate::encoding::testing::{check_record, literal};

    #[test]
    fn an_entry_is_frozen() -> Result<()> {
        let worker = WorkerInfo {
            identity: WorkerIdentity {
                id: WorkerId(0xab),
                host: "host".into(),
                pid: 1,
            },
            version: "v7".into(),
            kinds: vec![Kind::new("a", 8)?],
            names: vec![Names::prefix("c.")?, Names::exact(&Name::new("d")?)],
            dispatches_fanout: true,
            schedules: vec![ListedSchedule {
                name: Name::new("s")?,
                ticks: "every 1h".into(),
                kind: Kind::new("b", 9)?,
            }],
            concurrency: 5,
            lease: Duration::from_millis(2),
            running: 6,
            held: 7,
            jobs: vec![JobId::from_u128(10)],
            started_at: Timestamp::clamped(3),
            last_seen_at: Timestamp::clamped(4),
            is_live: true,
        };
        let stored = "000000ab 00000001 00000004 `host` 00000002 `v7`
            0000000000000002 0000000000000003 0000000000000004
            0000000000000005 0000000000000006 0000000000000007 01
            00000001 00000001 `a` 00000008
            00000001 00000001 `s` 00000008 `every 1h` 00000001 `b` 00000009
            00000001 0000000000000000000000000000000a
            00000002 00000003 `*c.` 00000002 `=d`";
        check_record(&worker, stored, write, |it| read(it, worker.last_seen_at));

        let expires_at = Some(Timestamp::clamped(3_600_006));
        let record = Record::new(b"l000000ab".into(), literal(stored), expires_at);
        assert_eq!(save(&worker), RecordChange::Put(record));
        Ok(())
    }
}
