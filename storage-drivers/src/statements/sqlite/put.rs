//! A put on SQLite. One job without a unique key goes straight into its table. Anything else is
//! one insert into the view `outbox_checked_put`, whose triggers store the rows.
//!
//! That statement decides before it writes, so a conflict stores nothing and is no SQL error.

use std::borrow::Cow;
use std::collections::HashMap;

use serde_json::json;
use storage_core::backend::{CheckedJob, IdParts, IdSource, UniqueKey};
use storage_core::{Error, ErrorKind, JobId, Key, Receipt, Result, Timestamp};

use super::sql::{PUT_MANY, PUT_ONE};
use crate::Producer;
use crate::statements::{delay, instant};

/// A parameter, by its SQL type.
pub(crate) enum Value<'a> {
    Integer(Option<i64>),
    Text(Option<Cow<'a, str>>),
    Blob(Option<Cow<'a, [u8]>>),
}

pub(crate) struct Statement<'a> {
    pub(crate) sql: String,
    pub(crate) values: Vec<Value<'a>>,
}

impl<'a> Statement<'a> {
    fn new(producer: &Producer, sql: &str, values: impl IntoIterator<Item = Value<'a>>) -> Self {
        let time = Value::Integer(producer.injected_time().map(Timestamp::as_millis));
        Self {
            sql: producer.prefix.apply(sql),
            values: [time].into_iter().chain(values).collect(),
        }
    }
}

/// A row of the result, in no set order: whether the format is too new, the place of the job in its
/// batch (none for a page), the head of its id, and the id and fingerprint that its key has already.
pub(crate) type Row = (
    bool,
    Option<i64>,
    i64,
    Option<i64>,
    Option<i64>,
    Option<Vec<u8>>,
);

/// A batch of jobs, and the pages of the first of them.
pub(crate) struct Put<'a> {
    jobs: &'a [CheckedJob],
    pages: &'a [Vec<u8>],
    nonces: Vec<i64>,
    /// For each job, the first in the batch with its unique key, or else itself.
    firsts: Vec<usize>,
}

impl<'a> Put<'a> {
    pub(crate) fn new(jobs: &'a [CheckedJob], pages: &'a [Vec<u8>]) -> Result<Self> {
        let (mut ids, mut seen) = (IdSource::new(Timestamp::MIN)?, HashMap::new());
        let first = |(number, job): (usize, &'a CheckedJob)| match &job.unique {
            Some(unique) => *seen.entry((unique.space, &unique.key)).or_insert(number),
            None => number,
        };
        Ok(Self {
            jobs,
            pages,
            nonces: jobs.iter().map(|_| ids.make().nonce).collect(),
            firsts: jobs.iter().enumerate().map(first).collect(),
        })
    }

    /// A faster statement to try first, if this put has one. If it stores a row, give its rowid to
    /// [`direct_receipts`](Self::direct_receipts).
    pub(crate) fn direct(&self, producer: &Producer) -> Option<Statement<'a>> {
        let ([job @ CheckedJob { unique: None, .. }], []) = (self.jobs, self.pages) else {
            return None;
        };
        let text = |key: Option<&'a Key>| Value::Text(key.map(|key| key.as_str().into()));
        let headers = (!job.headers.is_empty()).then(|| job.headers.to_bytes().into());
        let values = [
            Value::Integer(Some(self.nonces[0])),
            Value::Text(Some(job.kind.name().as_str().into())),
            Value::Integer(Some(job.kind.version().into())),
            Value::Integer(Some(job.priority.rank())),
            Value::Integer(instant(job.due)),
            Value::Integer(delay(job.due)),
            text(job.ordering_key.as_ref()),
            text(job.group.as_ref()),
            Value::Blob(headers),
            Value::Blob(Some(job.payload[..].into())),
        ];
        Some(Statement::new(producer, &PUT_ONE, values))
    }

    pub(crate) fn direct_receipts(&self, rowid: i64) -> Vec<Receipt> {
        vec![Receipt::created(job_id(rowid, self.nonces[0]))]
    }

    /// The statement that serves every put. Give its rows to [`receipts`](Self::receipts).
    pub(crate) fn general(&self, producer: &Producer) -> Statement<'a> {
        let (list, bytes) = self.list();
        let values = [
            Value::Text(Some(list.into())),
            Value::Blob(Some(bytes.into())),
        ];
        Statement::new(producer, &PUT_MANY, values)
    }

    /// The second and third parameters of [`PUT_MANY`].
    fn list(&self) -> (String, Vec<u8>) {
        // `substr` of an empty blob is null, so there is always a first byte.
        let (mut rows, mut bytes) = (Vec::new(), vec![0]);
        let mut add = |stores, number, owner: usize, page: Option<&[u8]>| {
            let job = &self.jobs[owner];
            let unique = job.unique.as_ref();
            let fingerprint = unique.map_or(&[][..], |unique| &unique.fingerprint);
            let (name, headers, payload) = match page {
                Some(page) => (None, Vec::new(), page),
                None => (
                    Some(job.kind.name().as_str()),
                    job.headers.to_bytes(),
                    &job.payload[..],
                ),
            };
            let row = json!([
                stores,
                number,
                self.nonces[owner],
                name,
                job.kind.version(),
                job.priority.rank(),
                instant(job.due),
                delay(job.due),
                job.ordering_key.as_ref().map(Key::as_str),
                job.group.as_ref().map(Key::as_str),
                unique.map(|unique| unique.space.code()),
                unique.map(|unique| unique.key.as_str()),
                bytes.len() + 1,
                fingerprint.len(),
                headers.len(),
                payload.len(),
            ]);
            rows.push(row.to_string());
            for part in [fingerprint, &headers, payload] {
                bytes.extend_from_slice(part);
            }
        };
        for (number, &first) in self.firsts.iter().enumerate() {
            let stores = if first == number {
                "job"
            } else if self.jobs[first].unique == self.jobs[number].unique {
                "repeat"
            } else {
                "conflict"
            };
            add(stores, number, number, None);
        }
        for (number, page) in self.pages.iter().enumerate() {
            add("page", number, 0, Some(page));
        }
        (format!("[{}]", rows.join(",")), bytes)
    }

    /// A receipt for each job, from the rows that the statement gave.
    pub(crate) fn receipts(&self, mut rows: Vec<Row>) -> Result<Vec<Receipt>> {
        if rows.iter().any(|(is_too_new, ..)| *is_too_new) {
            let cause = "it has been migrated past format 2";
            return Err(Error::classified(ErrorKind::SchemaTooNew, cause));
        }
        rows.retain(|(_, number, ..)| number.is_some());
        rows.sort_by_key(|(_, number, ..)| *number);
        if rows.len() != self.jobs.len() {
            let cause = "the outbox's put did not give a row for each job";
            return Err(Error::classified(ErrorKind::Other, cause));
        }

        let new_id = |number: usize| job_id(rows[number].2, self.nonces[number]);
        let receipt = |number: usize| {
            let first = self.firsts[number];
            let unique = |number: usize| self.jobs[number].unique.as_ref();
            match (unique(number), unique(first), &rows[number]) {
                (Some(own), _, (.., Some(head), Some(nonce), Some(fingerprint))) => {
                    own.repeat_of(job_id(*head, *nonce), fingerprint)
                }
                (Some(own), Some(UniqueKey { fingerprint, .. }), _) if first != number => {
                    own.repeat_of(new_id(first), fingerprint)
                }
                _ => Ok(Receipt::created(new_id(number))),
            }
        };
        (0..self.jobs.len()).map(receipt).collect()
    }
}

fn job_id(head: i64, nonce: i64) -> JobId {
    JobId::from_u128(IdParts { head, nonce }.join())
}
