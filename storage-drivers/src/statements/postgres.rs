//! A put on PostgreSQL: one call of a function that the migrations install.

use storage_core::backend::CheckedJob;
use storage_core::{Error, ErrorKind, JobId, Key, Receipt, Result, Timestamp};
use uuid::Uuid;

use super::{delay, instant};
use crate::Producer;

/// Takes [`Put::values`], and gives one row with the columns of [`Stored`].
pub const PUT: &str = "SELECT * FROM
    outbox_put_jobs($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15)";

/// [`PUT`] for a driver whose arrays cannot hold a null. It sends -1 or an empty value instead.
const PUT_WITHOUT_NULLS: &str = "SELECT * FROM outbox_put_jobs(
    $1, $2, $3, $4, $5, array_replace($6, -1, NULL), array_replace($7, -1, NULL),
    array_replace($8, '', NULL), array_replace($9, '', NULL), $10, $11, $12,
    array_replace($13, '', NULL), $14, $15)";

/// One job without a unique key. It gives the same columns sooner, but needs format 2.
const PUT_ONE: &str = "SELECT
    ARRAY[outbox_put_job($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11)] AS ids, '{}'::bytea[] AS known";

/// What a driver can send in an array.
#[derive(Clone, Copy, Debug)]
pub enum Arrays {
    WithNulls,
    WithoutNulls,
}

/// A parameter, by its SQL type. The plural ones are arrays.
#[derive(Debug)]
pub enum Value<'a> {
    Boolean(bool),
    BigInt(Option<i64>),
    Text(Option<&'a str>),
    Bytea(&'a [u8]),
    SmallInts(Vec<Option<i16>>),
    BigInts(Vec<Option<i64>>),
    Texts(Vec<Option<&'a str>>),
    Byteas(Vec<Option<&'a [u8]>>),
}

/// A batch of jobs, and the pages of the first of them.
#[derive(Debug)]
pub struct Put<'a> {
    jobs: &'a [CheckedJob],
    pages: &'a [Vec<u8>],
    headers: Vec<Vec<u8>>,
}

/// The result of [`PUT`].
#[derive(Debug, Default)]
pub struct Stored {
    pub ids: Vec<Uuid>,
    /// The stored fingerprint, where a job's key was known.
    pub known: Vec<Option<Vec<u8>>>,
}

impl<'a> Put<'a> {
    pub fn new(jobs: &'a [CheckedJob], pages: &'a [Vec<u8>]) -> Self {
        Self {
            jobs,
            pages,
            headers: jobs.iter().map(|job| job.headers.to_bytes()).collect(),
        }
    }

    /// The fastest SQL for this put on an adapter, and its parameters.
    pub fn statement(&self, producer: &Producer, arrays: Arrays) -> (String, Vec<Value<'_>>) {
        let (time, notify) = (producer.injected_time(), producer.notifications);
        let (sql, values) = self.on_format_2(time, notify, arrays);
        (producer.prefix.apply(sql), values)
    }

    /// The same, before the prefix is applied.
    pub fn on_format_2(
        &self,
        time: Option<Timestamp>,
        notify: bool,
        arrays: Arrays,
    ) -> (&'static str, Vec<Value<'_>>) {
        let ([job @ CheckedJob { unique: None, .. }], []) = (self.jobs, self.pages) else {
            let sql = match arrays {
                Arrays::WithNulls => PUT,
                Arrays::WithoutNulls => PUT_WITHOUT_NULLS,
            };
            return (sql, self.values(time, notify).into());
        };
        let values = vec![
            Value::BigInt(time.map(Timestamp::as_millis)),
            Value::Boolean(notify),
            Value::Text(Some(job.kind.name().as_str())),
            Value::BigInt(Some(job.kind.version().into())),
            Value::BigInt(Some(job.priority.rank())),
            Value::BigInt(instant(job.due)),
            Value::BigInt(delay(job.due)),
            Value::Text(job.ordering_key.as_ref().map(Key::as_str)),
            Value::Text(job.group.as_ref().map(Key::as_str)),
            Value::Bytea(&self.headers[0]),
            Value::Bytea(&job.payload),
        ];
        (PUT_ONE, values)
    }

    /// The parameters of [`PUT`]. With no `time`, the server reads its own clock.
    pub fn values(&self, time: Option<Timestamp>, notify: bool) -> [Value<'_>; 15] {
        let jobs = self.jobs;
        [
            Value::BigInt(time.map(Timestamp::as_millis)),
            Value::Boolean(notify),
            Value::Texts(sparse(jobs, |job| Some(job.kind.name().as_str()))),
            Value::BigInts(sparse(jobs, |job| Some(job.kind.version().into()))),
            Value::SmallInts(sparse(jobs, |job| Some(job.priority.rank() as i16))),
            Value::BigInts(sparse(jobs, |job| instant(job.due))),
            Value::BigInts(sparse(jobs, |job| delay(job.due).filter(|&ms| ms > 0))),
            Value::Texts(sparse(jobs, |job| {
                job.ordering_key.as_ref().map(Key::as_str)
            })),
            Value::Texts(sparse(jobs, |job| job.group.as_ref().map(Key::as_str))),
            Value::Byteas(sparse(&self.headers, |headers| {
                (!headers.is_empty()).then_some(&headers[..])
            })),
            Value::Byteas(sparse(jobs, |job| Some(&job.payload[..]))),
            Value::SmallInts(sparse(jobs, |job| {
                Some(job.unique.as_ref()?.space.code() as i16)
            })),
            Value::Texts(sparse(jobs, |job| Some(job.unique.as_ref()?.key.as_str()))),
            Value::Byteas(sparse(jobs, |job| {
                Some(&job.unique.as_ref()?.fingerprint[..])
            })),
            Value::Byteas(sparse(self.pages, |page| Some(&page[..]))),
        ]
    }
}

impl Stored {
    /// A receipt for each of the `jobs` that were put.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Conflict`] if a key was known with other content. Then nothing was stored.
    pub fn receipts(self, jobs: &[CheckedJob]) -> Result<Vec<Receipt>> {
        if self.ids.len() != jobs.len() {
            let cause = "the outbox's put did not give an id for each job";
            return Err(Error::classified(ErrorKind::Other, cause));
        }
        let mut known = self.known.into_iter();
        let receipt = |(job, id): (&CheckedJob, Uuid)| {
            let id = JobId::from_u128(id.as_u128());
            match (&job.unique, known.next().flatten()) {
                (Some(unique), Some(fingerprint)) => unique.repeat_of(id, &fingerprint),
                _ => Ok(Receipt::created(id)),
            }
        };
        jobs.iter().zip(self.ids).map(receipt).collect()
    }
}

/// An array of one part of each item. If no item has that part it is empty, which reads as nulls.
pub fn sparse<'a, I, T>(items: &'a [I], part: impl Fn(&'a I) -> Option<T>) -> Vec<Option<T>> {
    let mut parts: Vec<_> = items.iter().map(part).collect();
    if parts.iter().all(Option::is_none) {
        parts.clear();
    }
    parts
}

/// Whether the server sends `sqlstate` as it drops the connection.
pub fn ends_connection(sqlstate: &str) -> bool {
    sqlstate.starts_with("08") || sqlstate.starts_with("57P")
}

/// What `sqlstate` means for any statement.
pub fn kind_of(sqlstate: &str) -> ErrorKind {
    match sqlstate {
        "40001" | "40P01" => ErrorKind::Busy,
        "55P03" | "57014" => ErrorKind::TimedOut,
        "53100" => ErrorKind::Full,
        // The second is a missing privilege, which no retry brings.
        "25006" | "42501" => ErrorKind::ReadOnly,
        "XX001" | "XX002" => ErrorKind::Corrupt,
        // The session timed out, or the server lacks a resource or met an I/O error.
        "25P03" | "25P04" => ErrorKind::Unavailable,
        code if code.starts_with("53") || code.starts_with("58") => ErrorKind::Unavailable,
        code if ends_connection(code) => ErrorKind::Unavailable,
        _ => ErrorKind::Other,
    }
}

/// What `sqlstate` means for one of the outbox's own statements.
pub fn kind_of_own(sqlstate: &str) -> ErrorKind {
    match sqlstate {
        "42P01" | "42883" => ErrorKind::NotMigrated,
        // Raised by `outbox_check_format`.
        "OB001" => ErrorKind::SchemaTooNew,
        _ => kind_of(sqlstate),
    }
}
