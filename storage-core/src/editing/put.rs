//! Putting a batch in which some job has an expiry or a coalescing key.
//!
//! The puts are merged in memory, in sequence. Nothing is written before the insert, which is the
//! one step that can find a conflict.

use std::collections::{BTreeMap, BTreeSet};

use super::agenda::Item;
use super::coalescing::{KeyRecord, Listed, find_listed, is_waiting, record_key};
use super::expiry;
use super::removal::{self, Cause};
use crate::backend::{
    CheckedJob, Edit, Editor, Hold, JobLock, RecordChange, RecordKey, RecordLock, StoredJob,
};
use crate::job::marks::Marks;
use crate::job::options::{Options, Put};
use crate::{Job, JobId, OnWaiting, Receipt, Result, Timestamp, When};

/// The job into which a put of its key merges.
enum Target {
    /// With the put that it is to take its content from, if any.
    Stored(Box<StoredJob>, Option<Box<CheckedJob>>),
    /// A position among the inserts.
    New(usize),
}

/// One coalescing key.
struct Line {
    stored: KeyRecord,
    /// The jobs that stay listed, without the target.
    running: Vec<Listed>,
    since: Timestamp,
    target: Option<Target>,
}

/// The job of a receipt.
enum Subject {
    Stored(JobId),
    Inserted(usize),
    MergedInto(usize),
}

struct Batch {
    now: Timestamp,
    lines: BTreeMap<RecordKey, Line>,
    inserts: Vec<CheckedJob>,
    superseded: Vec<StoredJob>,
    expired: Vec<StoredJob>,
}

fn key_of(put: &Put) -> Option<RecordKey> {
    let (key, _) = put.options.as_ref()?.coalescing.as_ref()?;
    Some(record_key(put.job.kind.name(), key.as_str()))
}

/// The marks that `options` give a job that is put at `now`.
pub(crate) fn marks_of(options: &Options, now: Timestamp) -> Marks<'_> {
    Marks {
        expiry: options
            .expiry
            .map(|when| (when.resolve(now), options.on_expiry)),
        coalescing_key: options.coalescing.as_ref().map(|(key, _)| key.as_str()),
        member: None,
    }
}

/// The agenda's item for `job`, which was stored as `id`, if it has an expiry.
pub(crate) fn schedule_expiry(job: &CheckedJob, id: JobId) -> Option<RecordChange> {
    let (time, _) = job.headers.marks().expiry?;
    Some(Item::Expiry(id).add(time))
}

pub(crate) fn put_all(tx: &mut dyn Editor, puts: Vec<Put>) -> Result<Vec<Receipt>> {
    let mut batch = Batch::lock(tx, puts.iter().filter_map(key_of).collect())?;
    let merged = Vec::from_iter(puts.into_iter().map(|put| batch.merge(put)));
    let inserted = batch.write(tx)?;
    let receipt = |(subject, coalesced)| {
        let receipt = match subject {
            Subject::Stored(id) => Receipt::repeated(id),
            Subject::Inserted(n) => inserted[n],
            Subject::MergedInto(n) => Receipt::repeated(inserted[n].id),
        };
        Receipt {
            coalesced,
            ..receipt
        }
    };
    Ok(merged.into_iter().map(receipt).collect())
}

impl Batch {
    /// Locks `keys` and their waiting jobs, so that none can start before this transaction ends.
    fn lock(tx: &mut dyn Editor, keys: BTreeSet<RecordKey>) -> Result<Self> {
        let keys = Vec::from_iter(keys);
        let locked = tx.lock_records(&keys, RecordLock::Any)?;
        let values = locked
            .values
            .into_iter()
            .map(|it| it.into_value().unwrap_or_default());
        let records = Vec::from_iter(values.map(|value| KeyRecord::read(&value)));

        let listed = records.iter().flat_map(|record| &record.jobs);
        let ids = Vec::from_iter(listed.map(|job| job.id));
        let mut queued = BTreeMap::new();
        if !ids.is_empty() {
            let found = find_listed(tx, &ids, JobLock::Unclaimed)?;
            queued.extend(found.map(|stored| (stored.job.id, stored)));
        }

        let mut batch = Self {
            now: locked.now,
            lines: BTreeMap::new(),
            inserts: Vec::new(),
            superseded: Vec::new(),
            expired: Vec::new(),
        };
        for (key, record) in keys.into_iter().zip(records) {
            let jobs = Vec::from_iter(record.jobs.iter().filter_map(|it| queued.remove(&it.id)));
            let line = batch.sort_out(record, jobs);
            batch.lines.insert(key, line);
        }
        Ok(batch)
    }

    /// `jobs` are those of `record` that are in the queue.
    fn sort_out(&mut self, record: KeyRecord, jobs: Vec<StoredJob>) -> Line {
        let (mut running, mut since, mut target) = (Vec::new(), self.now, None);
        let last = jobs.last().map(|stored| stored.job.id);
        for stored in jobs {
            let id = stored.job.id;
            if stored.lease.is_some() {
                running.push(Listed { id, is_done: false });
            } else if !is_waiting(&stored) {
                // It is stopped, and stays for an operator to see.
            } else if expiry::is_past(&stored.job, self.now) {
                self.expired.push(stored);
            } else if Some(id) != last {
                self.superseded.push(stored);
            } else {
                // A job that has been tried has served the puts that came before.
                if stored.job.attempts == 0 {
                    since = record.since;
                }
                target = Some(Target::Stored(Box::new(stored), None));
            }
        }
        // The last job that is done has made the running ones before it needless.
        if let Some(place) = record.jobs.iter().rposition(|it| it.is_done) {
            let earlier = record.jobs[..place].iter();
            let needless = earlier.filter(|it| running.contains(it)).count();
            if needless > 0 {
                running.insert(needless, record.jobs[place]);
            }
        }
        Line {
            stored: record,
            running,
            since,
            target,
        }
    }

    fn merge(&mut self, put: Put) -> (Subject, Option<OnWaiting>) {
        let line = key_of(&put).and_then(|key| self.lines.get_mut(&key));
        let Put { mut job, options } = put;
        let options = options.map(|options| *options).unwrap_or_default();
        job.headers = job.headers.with_marks(marks_of(&options, self.now));
        let next = self.inserts.len();
        let (Some(line), Some((_, mode))) = (line, options.coalescing) else {
            self.inserts.push(job);
            return (Subject::Inserted(next), None);
        };
        if let Some(latest) = options.max_wait.map(|wait| line.since.saturating_add(wait))
            && latest < job.due.resolve(self.now)
        {
            job.due = When::At(latest);
        }

        match &mut line.target {
            None => {
                line.target = Some(Target::New(next));
                self.inserts.push(job);
                (Subject::Inserted(next), None)
            }
            Some(Target::New(n)) => {
                if mode == OnWaiting::Update {
                    job.due = self.inserts[*n].due;
                }
                if mode != OnWaiting::Keep {
                    self.inserts[*n] = job;
                }
                (Subject::MergedInto(*n), Some(mode))
            }
            Some(Target::Stored(stored, _)) if mode == OnWaiting::Keep => {
                (Subject::Stored(stored.job.id), Some(mode))
            }
            Some(Target::Stored(stored, content)) => {
                if mode == OnWaiting::Update {
                    job.due = content
                        .as_ref()
                        .map_or(When::At(stored.job.due), |it| it.due);
                }
                if has_same_place(&stored.job, &job) {
                    *content = Some(Box::new(job));
                    return (Subject::Stored(stored.job.id), Some(mode));
                }
                self.superseded.push(StoredJob::clone(stored));
                line.target = Some(Target::New(next));
                self.inserts.push(job);
                (Subject::Inserted(next), Some(mode))
            }
        }
    }

    /// Returns the receipts of the inserts.
    fn write(self, tx: &mut dyn Editor) -> Result<Vec<Receipt>> {
        let receipts = match &self.inserts[..] {
            [] => Vec::new(),
            jobs => insert(tx, jobs, Hold::None)?,
        };
        removal::remove(tx, &self.superseded, Cause::Superseded)?;
        removal::remove(tx, &self.expired, Cause::Expired)?;

        let created = self
            .inserts
            .iter()
            .zip(&receipts)
            .filter(|(_, it)| it.created);
        let mut changes =
            Vec::from_iter(created.filter_map(|(job, it)| schedule_expiry(job, it.id)));
        let mut edits = Vec::new();
        for (key, line) in self.lines {
            let mut record = KeyRecord {
                since: line.since,
                jobs: line.running,
            };
            let id = match line.target {
                None => continue,
                Some(Target::New(n)) => receipts[n].id,
                Some(Target::Stored(stored, None)) => stored.job.id,
                Some(Target::Stored(stored, Some(content))) => {
                    edits.push(rewrite(&stored.job, *content, self.now, &mut changes));
                    stored.job.id
                }
            };
            record.jobs.push(Listed { id, is_done: false });
            if record != line.stored {
                changes.push(record.write(key));
            }
        }
        if !edits.is_empty() || !changes.is_empty() {
            tx.change(&edits, &changes)?;
        }
        Ok(receipts)
    }
}

/// [`Editor::insert_jobs`], with a receipt for each job whatever the backend gives.
pub(crate) fn insert(tx: &mut dyn Editor, jobs: &[CheckedJob], hold: Hold) -> Result<Vec<Receipt>> {
    let receipts = tx.insert_jobs(jobs, hold)?;
    if receipts.len() != jobs.len() {
        let message = format!(
            "the backend gave {} receipts for {} jobs",
            receipts.len(),
            jobs.len()
        );
        return Err(crate::Error::new(crate::ErrorKind::Other, message));
    }
    Ok(receipts)
}

fn has_same_place(old: &Job, new: &CheckedJob) -> bool {
    (&old.kind, old.priority, &old.group, &old.ordering_key)
        == (&new.kind, new.priority, &new.group, &new.ordering_key)
}

/// New content gets all its attempts.
fn rewrite(old: &Job, new: CheckedJob, now: Timestamp, changes: &mut Vec<RecordChange>) -> Edit {
    if old.expires_at() != new.headers.marks().expiry.map(|(time, _)| time) {
        changes.extend(expiry::unschedule(old));
        changes.extend(schedule_expiry(&new, old.id));
    }
    let job = Job {
        headers: new.headers,
        due: new.due.resolve(now),
        attempts: 0,
        lapses: 0,
        last_error: None,
        ..old.clone()
    };
    Edit::Save(job, Some(new.payload))
}
