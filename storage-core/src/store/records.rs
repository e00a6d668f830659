//! Where core keeps its own state, such as policies: a table of keys and values that a backend
//! stores and never reads.

use crate::{Error, ErrorKind, Inspect, Result, Store, Timestamp};

/// A key of 1 to 2,000 bytes. Keys sort by their bytes.
pub type RecordKey = Vec<u8>;

/// One row of the table.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Record {
    /// Its key.
    pub key: RecordKey,
    /// Any bytes.
    pub value: Vec<u8>,
    /// From this time on a purge removes it. Until then it is read like any other.
    pub expires_at: Option<Timestamp>,
}

impl Record {
    /// Joins the parts.
    pub fn new(key: RecordKey, value: Vec<u8>, expires_at: Option<Timestamp>) -> Self {
        Self {
            key,
            value,
            expires_at,
        }
    }
}

/// One item of a call to [`RecordStore::apply`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RecordChange {
    /// Adds the record, or replaces the one with its key.
    Put(Record),
    /// Removes the record with this key, if there is one.
    Delete(RecordKey),
}

/// The values of some keys.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Fetched {
    /// The store's time, read after any lock was won.
    pub now: Timestamp,
    /// One for each key, in order.
    pub values: Vec<Option<Vec<u8>>>,
}

impl Fetched {
    /// Joins the parts.
    pub fn new(now: Timestamp, values: Vec<Option<Vec<u8>>>) -> Self {
        Self { now, values }
    }
}

/// Reading records. A backend opts in through [`Inspect::read_records`].
///
/// # Errors
///
/// Each call fails if the store does. On tables that lack the records it fails with
/// [`ErrorKind::NotMigrated`], which leaves the store's own transaction usable.
#[allow(clippy::missing_errors_doc, reason = "stated once, on the trait")]
pub trait ReadRecords {
    /// The values of `keys`.
    ///
    /// Checked by `records::*`.
    fn get(&mut self, keys: &[RecordKey]) -> Result<Fetched>;

    /// The first `limit` records whose keys are at least `from` and less than `before`.
    ///
    /// Checked by `records::*`.
    fn range(&mut self, from: &[u8], before: &[u8], limit: usize) -> Result<Vec<Record>>;
}

/// Changing records. A backend opts in through [`Store::records`].
///
/// # Errors
///
/// As [`ReadRecords`].
#[allow(clippy::missing_errors_doc, reason = "stated once, on the trait")]
pub trait RecordStore {
    /// Like [`get`](ReadRecords::get), once no other transaction has locked any of `keys`.
    ///
    /// # Contract
    ///
    /// The locks last until the transaction ends, and absent keys are locked too. Later reads see
    /// all that earlier holders committed. A wait that is given up is [`ErrorKind::Busy`], and
    /// leaves the transaction usable. A backend with one writer at a time needs no locks.
    ///
    /// Checked by `records::*` and `policies::*`.
    fn lock(&mut self, keys: &[RecordKey]) -> Result<Fetched>;

    /// Makes `changes`, which name no key twice.
    ///
    /// Checked by `records::*`.
    fn apply(&mut self, changes: &[RecordChange]) -> Result<()>;

    /// Removes at most `limit` records whose expiry has come, and returns how many.
    ///
    /// Checked by `records::*`.
    fn purge_expired(&mut self, limit: usize) -> Result<usize>;

    /// Makes the commit wake every [`Watch`](crate::Watch), as a put does.
    ///
    /// Checked by `records::commit_wakes_workers_if_asked`.
    fn wake_workers(&mut self) -> Result<()>;
}

pub(crate) fn records_of<S: Store + ?Sized>(tx: &mut S) -> Result<&mut dyn RecordStore> {
    tx.records().ok_or_else(no_records)
}

pub(crate) fn read_records_of<S: Inspect + ?Sized>(tx: &mut S) -> Result<&mut dyn ReadRecords> {
    tx.read_records().ok_or_else(no_records)
}

fn no_records() -> Error {
    Error::classified(
        ErrorKind::Unsupported,
        "it keeps no policies, and no list of workers",
    )
}

/// Whether `error` says that the backend, or its tables as they are, can have no records.
pub(crate) fn lacks_records(error: &Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::Unsupported | ErrorKind::NotMigrated
    )
}

/// `None` in place of an error which says that the backend, or its format, lacks a capability.
///
/// # Errors
///
/// Any other error of `result`.
pub fn unless_lacking<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if lacks_records(&error) => Ok(None),
        other => other.map(Some),
    }
}

/// The value of one record.
pub(crate) fn value_of(tx: &mut dyn ReadRecords, key: RecordKey) -> Result<Option<Vec<u8>>> {
    Ok(tx.get(&[key])?.values.pop().flatten())
}

/// Every record whose key is `prefix` and then text, read a page at a time.
pub(crate) fn records_under(tx: &mut dyn ReadRecords, prefix: &[u8]) -> Result<Vec<Record>> {
    const PAGE: usize = 1000;
    // No text has this byte.
    let before = [prefix, &[0xff]].concat();
    let (mut from, mut records) = (prefix.to_vec(), Vec::new());
    loop {
        let page = tx.range(&from, &before, PAGE)?;
        let last = page.get(PAGE - 1).map(|last| last.key.clone());
        records.extend(page);
        match last {
            Some(last) => from = [&last[..], &[0]].concat(),
            None => return Ok(records),
        }
    }
}
