//! The jobs of each coalescing key, and what follows when one of them is settled.
//!
//! A key's record is under `c`, the name, a NUL and the key. It lists the key's jobs in put order.
//! Only the last may wait; the others were running when their successors were put.
//!
//! A settle never waits for the record. If a put has it locked, the list stays as it is. So a listed
//! job may be gone, or replayed without its key, and whoever relies on one looks it up.

use std::collections::BTreeMap;
use std::time::Duration;

use super::agenda::Item;
use super::follow_up::{Event, Fate, follow_up};
use super::removal::{self, Cause};
use crate::backend::{
    Edit, Editor, Hold, JobLock, LockedValue, Presence, ReadRecords, Record, RecordChange,
    RecordKey, RecordLock, StoredJob,
};
use crate::encoding::{Decoder, Encoder};
use crate::store::records::value_of;
use crate::{Job, JobId, Name, Result, Timestamp};

pub(crate) const PREFIX: &[u8] = b"c";
const END: &[u8] = b"d";

/// How long after it has met an open put a job is looked at again.
const SECOND_LOOK: Duration = Duration::from_secs(1);

pub(super) fn record_key(name: &Name, key: &str) -> RecordKey {
    [PREFIX, name.as_str().as_bytes(), b"\0", key.as_bytes()].concat()
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct KeyRecord {
    /// When the last job was first put.
    pub(super) since: Timestamp,
    pub(super) jobs: Vec<Listed>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Listed {
    pub(super) id: JobId,
    /// It stays listed while an earlier job does, which it has made needless.
    pub(super) is_done: bool,
}

impl KeyRecord {
    /// A value that cannot be read lists no job.
    pub(super) fn read(value: &[u8]) -> Self {
        let input = &mut Decoder(value);
        let (since, count) = (input.time(), input.u32().unwrap_or(0));
        let listed = |_| {
            Some(Listed {
                id: JobId::from_u128(input.u128()?),
                is_done: input.flag()?,
            })
        };
        Self {
            since: since.unwrap_or(Timestamp::MIN),
            jobs: (0..count).map_while(listed).collect(),
        }
    }

    pub(super) fn write(&self, key: RecordKey) -> RecordChange {
        if self.jobs.iter().all(|job| job.is_done) {
            return RecordChange::Delete(key);
        }
        let mut value = Vec::new();
        value.time(self.since).u32(self.jobs.len() as u32);
        for job in &self.jobs {
            value.u128(job.id.as_u128()).u8(job.is_done.into());
        }
        RecordChange::Put(Record::new(key, value, None))
    }

    fn note(&mut self, event: &Event<'_>) {
        match event.fate {
            Fate::Done { .. } => {
                for job in &mut self.jobs {
                    job.is_done |= job.id == event.job.id;
                }
            }
            Fate::Dead | Fate::Dropped | Fate::Stopped => self.forget(event.job.id),
            Fate::Requeued | Fate::Replayed => {}
        }
    }

    fn forget(&mut self, job: JobId) {
        self.jobs.retain(|listed| listed.id != job);
    }

    /// The jobs that were put after `job`; none if it is not listed.
    fn after(&self, job: JobId) -> &[Listed] {
        let place = self.jobs.iter().position(|listed| listed.id == job);
        place.map_or(&[], |place| &self.jobs[place + 1..])
    }
}

/// Those of the listed `jobs` that are in the queue, and still have their key.
pub(super) fn find_listed(
    tx: &mut dyn Editor,
    jobs: &[JobId],
    lock: JobLock,
) -> Result<impl Iterator<Item = StoredJob> + use<>> {
    let queued = tx.find_jobs(jobs, lock)?.into_queued();
    Ok(queued.filter(|stored| stored.job.coalescing_key().is_some()))
}

/// Whether a put may merge into `stored`, or drop it.
pub(super) fn is_waiting(stored: &StoredJob) -> bool {
    stored.lease.is_none() && stored.hold == Hold::None
}

/// Updates the keys of `events`, and drops each requeued job that has a successor.
pub(super) fn follow(tx: &mut dyn Editor, events: &mut [Event<'_>]) -> Result<()> {
    let mut by_key = BTreeMap::<_, Vec<_>>::new();
    for event in events {
        if let Some(key) = event.job.coalescing_key()
            && !matches!(event.fate, Fate::Replayed)
        {
            let key = record_key(event.job.kind.name(), key);
            by_key.entry(key).or_default().push(event);
        }
    }
    if by_key.is_empty() {
        return Ok(());
    }
    let keys = Vec::from_iter(by_key.keys().cloned());
    let locked = tx.lock_records(&keys, RecordLock::IfFree)?;

    let (mut changes, mut beside_open_put) = (Vec::new(), Vec::new());
    for ((key, mut events), value) in by_key.into_iter().zip(locked.values) {
        let LockedValue::Value(value) = value else {
            for event in events.into_iter().filter(|it| is_requeued(it)) {
                let committed = read_committed(tx, key.clone())?;
                if !drop_if_superseded(tx, &committed, event)? {
                    beside_open_put.push(event.job.id);
                }
            }
            continue;
        };
        let before = KeyRecord::read(&value);
        let mut record = before.clone();
        for event in &events {
            record.note(event);
        }
        for event in events.iter_mut().filter(|it| is_requeued(it)) {
            if drop_if_superseded(tx, &record, event)? {
                record.forget(event.job.id);
            }
        }
        // Above READ COMMITTED, this write fails a put whose snapshot has the job as running.
        let waits_again = events.iter().any(|it| is_requeued(it));
        if record != before || (waits_again && !value.is_empty()) {
            changes.push(record.write(key));
        }
    }
    let edits = look_again_later(tx, &beside_open_put, locked.now, &mut changes)?;
    if edits.is_empty() && changes.is_empty() {
        return Ok(());
    }
    tx.change(&edits, &changes)
}

fn is_requeued(event: &Event<'_>) -> bool {
    matches!(event.fate, Fate::Requeued)
}

fn read_committed(tx: &mut dyn Editor, key: RecordKey) -> Result<KeyRecord> {
    let value = value_of(tx, key)?;
    Ok(KeyRecord::read(&value.unwrap_or_default()))
}

fn is_superseded(tx: &mut dyn Editor, record: &KeyRecord, job: JobId) -> Result<bool> {
    let later = record.after(job);
    if later.is_empty() {
        return Ok(false);
    }
    if later.iter().any(|it| it.is_done) {
        return Ok(true);
    }
    let ids = Vec::from_iter(later.iter().map(|it| it.id));
    Ok(find_listed(tx, &ids, JobLock::None)?.next().is_some())
}

/// Whether a later put of the key of `job` has committed, and its job is queued or done.
pub(crate) fn has_successor(tx: &mut dyn Editor, job: &Job) -> Result<bool> {
    let Some(key) = job.coalescing_key() else {
        return Ok(false);
    };
    let record = read_committed(tx, record_key(job.kind.name(), key))?;
    is_superseded(tx, &record, job.id)
}

fn drop_if_superseded(
    tx: &mut dyn Editor,
    record: &KeyRecord,
    event: &mut Event<'_>,
) -> Result<bool> {
    if !is_superseded(tx, record, event.job.id)? {
        return Ok(false);
    }
    let Some(own) = find_listed(tx, &[event.job.id], JobLock::None)?.find(is_waiting) else {
        return Ok(false);
    };
    removal::remove(tx, &[own], Cause::Superseded)?;
    event.fate = Fate::Dropped;
    Ok(true)
}

/// The open put may yet roll back, so `jobs` must stay. Each keeps its attempt, so that it and its
/// successor are never both waiting for their first.
fn look_again_later(
    tx: &mut dyn Editor,
    jobs: &[JobId],
    now: Timestamp,
    changes: &mut Vec<RecordChange>,
) -> Result<Vec<Edit>> {
    if jobs.is_empty() {
        return Ok(Vec::new());
    }
    let mut edits = Vec::new();
    for mut stored in tx
        .find_jobs(jobs, JobLock::None)?
        .into_queued()
        .filter(is_waiting)
    {
        changes.push(Item::Successor(stored.job.id).add(now.saturating_add(SECOND_LOOK)));
        if stored.job.attempts == 0 {
            stored.job.attempts = 1;
            edits.push(Edit::Save(stored.job, None));
        }
    }
    Ok(edits)
}

/// Works off one such item of the agenda.
pub(crate) fn look_again(tx: &mut dyn Editor, at: Timestamp, job: JobId) -> Result<()> {
    let found = tx.find_jobs(&[job], JobLock::IfFree)?;
    if found.jobs == [Presence::Locked] {
        return Ok(());
    }
    tx.apply(&[Item::Successor(job).remove(at)])?;
    let waiting = Vec::from_iter(found.into_queued().filter(is_waiting));
    let fate = Fate::Requeued;
    follow_up(tx, waiting.iter().map(|it| Event { job: &it.job, fate })).map(drop)
}

/// The first `limit` keys from `from`, each with the last job that it lists.
pub(crate) fn keys_from(
    tx: &mut dyn ReadRecords,
    from: &[u8],
    limit: usize,
) -> Result<Vec<(RecordKey, Option<JobId>)>> {
    let read = |record: Record| {
        let last = KeyRecord::read(&record.value).jobs.last().map(|it| it.id);
        (record.key, last)
    };
    Ok(tx.range(from, END, limit)?.into_iter().map(read).collect())
}

/// Deletes those of `keys` whose jobs have all left unnoticed, as under a release 1 worker. Returns
/// how many.
pub(crate) fn purge(tx: &mut dyn Editor, keys: &[RecordKey]) -> Result<usize> {
    let values = tx.lock_records(keys, RecordLock::IfFree)?.values;
    // A put that has failed may leave the empty, expired value by which it locked its key.
    let mut expired = 0;
    if values.contains(&LockedValue::Value(Vec::new())) {
        expired = tx.purge_expired(keys.len())?;
    }
    let mut changes = Vec::new();
    for (key, value) in keys.iter().zip(values) {
        // An absent record has no lock, so a put may store it at any moment.
        let Some(value) = value.into_value() else {
            continue;
        };
        let jobs = Vec::from_iter(KeyRecord::read(&value).jobs.iter().map(|it| it.id));
        if find_listed(tx, &jobs, JobLock::None)?.next().is_none() {
            changes.push(RecordChange::Delete(key.clone()));
        }
    }
    tx.apply(&changes).map(|()| expired + changes.len())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::encoding::testing::check_layout;

    #[test]
    fn the_record_of_a_key_is_frozen() -> Result<()> {
        assert_eq!(record_key(&Name::new("a.b")?, "doc 7"), b"ca.b\0doc 7");
        let listed = |id, is_done| Listed {
            id: JobId::from_u128(id),
            is_done,
        };
        let record = KeyRecord {
            since: Timestamp::clamped(7),
            jobs: vec![listed(0xcd, false), listed(0xef, true)],
        };
        let stored = "0000000000000007 00000002
            000000000000000000000000000000cd 00 000000000000000000000000000000ef 01";
        let write = |record: &KeyRecord| match record.write(Vec::new()) {
            RecordChange::Put(record) => record.value,
            RecordChange::Delete(_) => Vec::new(),
        };
        check_layout(&record, stored, write, |it| Some(KeyRecord::read(it)));
        Ok(())
    }
}
