//! A put on SQLite: one insert into the view `outbox_checked_put`, whose triggers store the rows.
//!
//! The statement decides before it writes, so a conflict stores nothing and is no SQL error.

use std::borrow::Cow;
use std::collections::HashMap;

use serde_json::json;
use storage_core::backend::{CheckedJob, IdParts, IdSource, UniqueKey};
use storage_core::{Error, ErrorKind, JobId, Key, Receipt, Result, Timestamp};

use super::{delay, instant};

/// SQLite reads its clock once it has the write lock, and then keeps it for the statement.
macro_rules! now {
    () => {
        "coalesce(?1, CAST((julianday('now') - 2440587.5) * 86400000 + 0.5 AS INTEGER))"
    };
}
macro_rules! next_seq {
    () => {
        concat!(
            "max(coalesce((SELECT max(seq) FROM outbox_jobs), 0) + 1, ",
            now!(),
            " << 15)"
        )
    };
}
macro_rules! is_too_new {
    () => {
        "EXISTS (SELECT 1 FROM outbox_migrations WHERE oldest_compatible > 2)"
    };
}

/// One job without a unique key. It has no `SELECT`, which would cost a temporary table.
const PUT_ONE: &str = concat!(
    "INSERT INTO outbox_checked_put (
        stores, seq, last_head, nonce, name, version, priority, due, ordering_key, job_group,
        headers, payload, number
    ) VALUES (
        iif(",
    is_too_new!(),
    ", 'too new', 'job'), ",
    next_seq!(),
    ", ",
    now!(),
    " << 15 | 32767,
        ?2, ?3, ?4, ?5, coalesce(?6, min(",
    now!(),
    " + ?7, 253402300799999)), ?8, ?9, ?10, ?11, 0
    ) RETURNING stores = 'too new', number, min(seq, last_head), NULL, NULL, NULL"
);

/// Any jobs and pages. `?2` has a JSON array for each, and their bytes are all in `?3`. A page has
/// its job's key, so that it is stored only if the job is, and no name.
const PUT_MANY: &str = concat!(
    "WITH listed AS MATERIALIZED (
        SELECT json_extract(value, '$[0]') AS stores, json_extract(value, '$[1]') AS number,
            json_extract(value, '$[2]') AS nonce, json_extract(value, '$[3]') AS name,
            json_extract(value, '$[4]') AS version, json_extract(value, '$[5]') AS priority,
            json_extract(value, '$[6]') AS instant, json_extract(value, '$[7]') AS delay,
            json_extract(value, '$[8]') AS ordering_key, json_extract(value, '$[9]') AS job_group,
            json_extract(value, '$[10]') AS space, json_extract(value, '$[11]') AS key,
            json_extract(value, '$[12]') AS start, json_extract(value, '$[13]') AS fingerprint_bytes,
            json_extract(value, '$[14]') AS header_bytes, json_extract(value, '$[15]') AS payload_bytes,
            json_each.key AS place
        FROM json_each(?2)
    ), put AS MATERIALIZED (
        SELECT listed.*, substr(?3, start, fingerprint_bytes) AS fingerprint,
            job_head, job_nonce, known.fingerprint AS known_fingerprint
        FROM listed LEFT JOIN outbox_keys AS known USING (space, key)
    )
    INSERT INTO outbox_checked_put (
        stores, seq, last_head, nonce, name, version, priority, due, ordering_key, job_group,
        headers, payload, space, key, fingerprint, number, known_head, known_nonce, known_fingerprint
    ) SELECT
        CASE
            WHEN ", is_too_new!(), " THEN 'too new'
            WHEN EXISTS (
                SELECT 1 FROM put WHERE iif(job_head IS NULL,
                    stores = 'conflict', known_fingerprint NOT IN (fingerprint, x'00')))
            THEN 'conflict'
            WHEN job_head IS NOT NULL THEN 'repeat'
            ELSE stores
        END,
        ", next_seq!(), " + iif(stores = 'page', 0, number), ", now!(), " << 15 | 32767,
        nonce, name, version, priority, coalesce(instant, min(", now!(), " + delay, 253402300799999)),
        ordering_key, job_group,
        nullif(substr(?3, start + fingerprint_bytes, header_bytes), x''),
        substr(?3, start + fingerprint_bytes + header_bytes, payload_bytes),
        space, key, fingerprint, number, job_head, job_nonce, known_fingerprint
    FROM put ORDER BY place
    RETURNING stores = 'too new', iif(name IS NULL, NULL, number), min(seq, last_head),
        known_head, known_nonce, known_fingerprint"
);

/// A parameter, by its SQL type.
pub(crate) enum Value<'a> {
    Integer(Option<i64>),
    Text(Option<Cow<'a, str>>),
    Blob(Option<Cow<'a, [u8]>>),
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

    /// The SQL, with the default prefix, and its parameters. With no `time`, SQLite reads the clock.
    pub(crate) fn statement(&self, time: Option<Timestamp>) -> (&'static str, Vec<Value<'a>>) {
        let time = Value::Integer(time.map(Timestamp::as_millis));
        match self.jobs {
            [job] if job.unique.is_none() && self.pages.is_empty() => {
                let text = |key: Option<&'a Key>| Value::Text(key.map(|key| key.as_str().into()));
                let headers = (!job.headers.is_empty()).then(|| job.headers.to_bytes().into());
                let values = vec![
                    time,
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
                (PUT_ONE, values)
            }
            _ => {
                let (list, bytes) = self.list();
                let list = Value::Text(Some(list.into()));
                (PUT_MANY, vec![time, list, Value::Blob(Some(bytes.into()))])
            }
        }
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

        let id = |head, nonce| JobId::from_u128(IdParts { head, nonce }.join());
        let new_id = |number: usize| id(rows[number].2, self.nonces[number]);
        let receipt = |number: usize| {
            let first = self.firsts[number];
            let unique = |number: usize| self.jobs[number].unique.as_ref();
            match (unique(number), unique(first), &rows[number]) {
                (Some(own), _, (.., Some(head), Some(nonce), Some(fingerprint))) => {
                    own.repeat_of(id(*head, *nonce), fingerprint)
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
