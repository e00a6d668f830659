//! Changing jobs where they stand.

use diesel::QueryableByName;
use diesel::deserialize;
use diesel::pg::Pg;
use diesel::row::NamedRow;
use diesel::sql_types::{self, Array, BigInt, Binary, Bool, Nullable, SmallInt, Text};
use storage_core::backend::{
    CheckedJob, Edit, Editor, FoundJobs, Hold, JobLock, LockedRecords, LockedValue, Presence,
    RecordChange, RecordKey, RecordLock, RecordStore, RowReader, StoredJob,
};
use storage_core::{Job, JobId, Key, Receipt, Result, Timestamp, Token};
use storage_drivers::statements::postgres::sparse;
use storage_drivers::statements::{delay, instant};
use uuid::Uuid;

use super::inspect::bind_key;
use super::put::{CHUNK_BYTES, chunks, split};
use super::row::JobRow;
use super::{STOPPED, Session, bind_ids, bind_kinds, only};
use crate::connection::Patience;

/// A row of `outbox_find_jobs`.
struct Found {
    now: i64,
    presence: Presence,
}

impl QueryableByName<Pg> for Found {
    fn build<'a>(row: &impl NamedRow<'a, Pg>) -> deserialize::Result<Self> {
        let number = |column| NamedRow::get::<Nullable<BigInt>, Option<i64>>(row, column);
        let presence = match NamedRow::get::<Text, String>(row, "presence")?.as_str() {
            "locked" => Presence::Locked,
            "dead" => Presence::Dead,
            "gone" => Presence::Gone,
            _ => {
                let job = JobRow::build(row)?.read(&mut RowReader::new());
                let hold = if number("due")? == Some(STOPPED) {
                    Hold::Stopped
                } else if NamedRow::get::<Bool, bool>(row, "waits")? && job.ordering_key.is_none() {
                    Hold::Waiting
                } else {
                    Hold::None
                };
                let token = number("token")?.and_then(Token::from_i64);
                let lease = token.zip(number("lease_end")?.map(Timestamp::clamped));
                Presence::Queued(StoredJob::new(job, lease, hold))
            }
        };
        Ok(Self {
            now: NamedRow::get::<BigInt, _>(row, "now")?,
            presence,
        })
    }
}

#[derive(QueryableByName)]
struct Locked {
    #[diesel(sql_type = BigInt)]
    now: i64,
    #[diesel(sql_type = Array<Nullable<Binary>>)]
    contents: Vec<Option<Vec<u8>>>,
}

/// An edit in the terms of `outbox_edit_jobs`.
struct Item<'a> {
    id: JobId,
    edit: &'static str,
    /// For its due time, attempts, lapses and headers.
    job: Option<&'a Job>,
    text: Option<&'a str>,
    payload: Option<&'a [u8]>,
}

impl<'a> Item<'a> {
    fn new(edit: &'a Edit) -> Self {
        let plain = |id, edit| Self {
            id,
            edit,
            job: None,
            text: None,
            payload: None,
        };
        match edit {
            Edit::Save(job, payload) => Self {
                job: Some(job),
                text: job.last_error.as_ref().map(|error| error.as_str()),
                payload: payload.as_deref(),
                ..plain(job.id, "save")
            },
            Edit::Unblock(job) => Self {
                job: Some(job),
                text: job.ordering_key.as_ref().map(Key::as_str),
                ..plain(job.id, "unblock")
            },
            Edit::Stop(id) => plain(*id, "stop"),
            Edit::Remove(id) => plain(*id, "remove"),
            Edit::Bury(id, reason) => Self {
                text: Some(reason.as_str()),
                ..plain(*id, "bury")
            },
        }
    }
}

impl Editor for Session<'_> {
    fn insert_jobs(&mut self, jobs: &[CheckedJob], hold: Hold) -> Result<Vec<Receipt>> {
        if hold != Hold::Waiting {
            return self.insert(jobs);
        }
        let stored = chunks(jobs, CHUNK_BYTES)
            .into_iter()
            .map(|it| self.insert_waiting(it));
        Ok(stored.collect::<Result<Vec<_>>>()?.concat())
    }

    fn find_jobs(&mut self, jobs: &[JobId], lock: JobLock) -> Result<FoundJobs> {
        let (lock, patience) = match lock {
            JobLock::None => ("none", Patience::None),
            JobLock::All => ("all", Patience::WhileBlocked),
            JobLock::Unclaimed => ("unclaimed", Patience::WhileBlocked),
            JobLock::IfFree => ("if free", Patience::None),
        };
        let query = self
            .settings
            .timed_query("SELECT * FROM outbox_find_jobs($1, $2, $3)");
        let rows: Vec<Found> =
            self.rows_with(bind_ids(query, jobs).bind::<Text, _>(lock), patience)?;
        let now = match rows.first() {
            Some(row) => Timestamp::clamped(row.now),
            None => self.now()?,
        };
        Ok(FoundJobs::new(
            now,
            rows.into_iter().map(|row| row.presence).collect(),
        ))
    }

    fn payload_of(&mut self, job: JobId) -> Result<Option<Vec<u8>>> {
        let query = self
            .settings
            .query("SELECT payload AS value FROM outbox_jobs WHERE id = $1");
        let query = query.bind::<sql_types::Uuid, _>(Uuid::from_u128(job.as_u128()));
        Ok(self.values::<Binary, _>(query)?.pop())
    }

    fn lock_records(&mut self, keys: &[RecordKey], lock: RecordLock) -> Result<LockedRecords> {
        let (lock, patience) = match lock {
            RecordLock::Stored => ("stored", Patience::WhileBlocked),
            RecordLock::Any => ("any", Patience::WhileBlocked),
            RecordLock::IfFree => ("if free", Patience::None),
            RecordLock::Probe => ("probe", Patience::None),
        };
        let query = (self
            .settings
            .timed_query("SELECT * FROM outbox_lock_records($1, $2, $3)"))
        .bind::<Array<Binary>, _>(keys.to_vec())
        .bind::<Text, _>(lock);
        let Locked { now, contents } = only(self.rows_with(query, patience)?)?;
        // An injected clock was read before the wait.
        let now = self
            .settings
            .injected_time()
            .unwrap_or(Timestamp::clamped(now));
        let value = |content: Option<_>| content.map_or(LockedValue::Busy, LockedValue::Value);
        Ok(LockedRecords::new(
            now,
            contents.into_iter().map(value).collect(),
        ))
    }

    fn change(&mut self, edits: &[Edit], records: &[RecordChange]) -> Result<()> {
        let items = Vec::from_iter(edits.iter().map(Item::new));
        for chunk in split(&items, CHUNK_BYTES, |item| {
            item.payload.map_or(0, <[u8]>::len)
        }) {
            self.edit_jobs(chunk)?;
        }
        if records.is_empty() {
            Ok(())
        } else {
            self.apply(records)
        }
    }

    fn forget_key(&mut self, key: &Key) -> Result<bool> {
        let sql =
            "DELETE FROM outbox_unique_keys WHERE key = $1 AND space = $2 RETURNING true AS value";
        Ok(!self
            .values::<Bool, bool>(bind_key(self.settings.query(sql), key))?
            .is_empty())
    }
}

impl Session<'_> {
    pub(crate) fn edit(
        &mut self,
        work: &mut dyn FnMut(&mut dyn Editor) -> Result<()>,
    ) -> Result<()> {
        self.require_format_2()?;
        self.atomically(|session| work(session))
    }

    fn insert_waiting(&mut self, jobs: &[CheckedJob]) -> Result<Vec<Receipt>> {
        let sql = "SELECT outbox_put_waiting($1, $2, $3, $4, $5, $6, $7, $8, $9) AS value";
        let kinds = Vec::from_iter(jobs.iter().map(|job| &job.kind));
        let query = bind_kinds(self.settings.timed_query(sql), &kinds)
            .bind::<Array<Nullable<SmallInt>>, _>(sparse(jobs, |job| {
                Some(job.priority.rank() as i16)
            }))
            .bind::<Array<Nullable<BigInt>>, _>(sparse(jobs, |job| instant(job.due)))
            .bind::<Array<Nullable<BigInt>>, _>(sparse(jobs, |job| {
                delay(job.due).filter(|&ms| ms > 0)
            }))
            .bind::<Array<Nullable<Text>>, _>(sparse(jobs, |job| {
                job.group.as_ref().map(Key::to_string)
            }))
            .bind::<Array<Nullable<Binary>>, _>(sparse(jobs, |job| Some(job.headers.to_bytes())))
            .bind::<Array<Nullable<Binary>>, _>(sparse(jobs, |job| Some(job.payload.clone())));
        let ids: Vec<Uuid> = only(self.values::<Array<sql_types::Uuid>, _>(query)?)?;
        Ok(ids
            .iter()
            .map(|id| Receipt::created(JobId::from_u128(id.as_u128())))
            .collect())
    }

    fn edit_jobs(&mut self, items: &[Item<'_>]) -> Result<()> {
        let sql = "SELECT true AS value FROM outbox_edit_jobs($1, $2, $3, $4, $5, $6, $7, $8, $9)";
        let number = |part: fn(&Job) -> i64| sparse(items, |item| item.job.map(part));
        let ids = Vec::from_iter(items.iter().map(|item| item.id));
        let query = bind_ids(self.settings.timed_query(sql), &ids)
            .bind::<Array<Text>, _>(Vec::from_iter(items.iter().map(|item| item.edit)))
            .bind::<Array<Nullable<BigInt>>, _>(number(|job| job.due.as_millis()))
            .bind::<Array<Nullable<BigInt>>, _>(number(|job| job.attempts.into()))
            .bind::<Array<Nullable<BigInt>>, _>(number(|job| job.lapses.into()))
            .bind::<Array<Nullable<Text>>, _>(sparse(items, |item| item.text.map(str::to_owned)))
            .bind::<Array<Nullable<Binary>>, _>(sparse(items, |it| {
                Some(it.job?.headers.to_bytes())
            }))
            .bind::<Array<Nullable<Binary>>, _>(sparse(items, |item| {
                item.payload.map(<[u8]>::to_vec)
            }));
        self.wakes = true;
        self.values::<Bool, bool>(query).map(drop)
    }
}
