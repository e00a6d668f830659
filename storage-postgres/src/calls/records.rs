//! The records that core keeps.

use diesel::QueryableByName;
use diesel::sql_types::{Array, BigInt, Binary, Bool, Nullable};
use storage_core::backend::{Fetched, ReadRecords, Record, RecordChange, RecordKey, RecordStore};
use storage_core::{Error, ErrorKind, Result, Timestamp};

use super::put::{CHUNK_BYTES, split};
use super::{Query, Session, bigint, only};

#[derive(QueryableByName)]
struct Got {
    #[diesel(sql_type = Nullable<BigInt>)]
    now: Option<i64>,
    #[diesel(sql_type = Nullable<Array<Nullable<Binary>>>)]
    contents: Option<Vec<Option<Vec<u8>>>>,
}

#[derive(QueryableByName)]
struct Row {
    #[diesel(sql_type = Binary)]
    key: Vec<u8>,
    #[diesel(sql_type = Binary)]
    value: Vec<u8>,
    #[diesel(sql_type = Nullable<BigInt>)]
    expires_at: Option<i64>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Locking {
    Yes,
    No,
}

impl ReadRecords for Session<'_> {
    fn get(&mut self, keys: &[RecordKey]) -> Result<Fetched> {
        self.fetch(keys, Locking::No)
    }

    fn range(&mut self, from: &[u8], before: &[u8], limit: usize) -> Result<Vec<Record>> {
        self.require_format_2()?;
        let sql = "SELECT * FROM outbox_records WHERE key >= $1 AND key < $2 ORDER BY key LIMIT $3";
        let query = (self.settings.query(sql))
            .bind::<Binary, _>(from.to_vec())
            .bind::<Binary, _>(before.to_vec())
            .bind::<BigInt, _>(bigint(limit));
        let read =
            |row: Row| Record::new(row.key, row.value, row.expires_at.map(Timestamp::clamped));
        Ok(self.rows(query)?.into_iter().map(read).collect())
    }
}

impl RecordStore for Session<'_> {
    fn lock(&mut self, keys: &[RecordKey]) -> Result<Fetched> {
        self.fetch(keys, Locking::Yes)
    }

    fn apply(&mut self, changes: &[RecordChange]) -> Result<()> {
        self.require_format_2()?;
        let sql = "SELECT true AS value FROM outbox_change_records($1, $2, $3)";
        let size = |change: &RecordChange| match change {
            RecordChange::Put(record) => record.key.len() + record.value.len(),
            RecordChange::Delete(key) => key.len(),
        };
        for chunk in split(changes, CHUNK_BYTES, size) {
            self.values::<Bool, bool>(bind_changes(self.settings.query(sql), chunk))?;
        }
        Ok(())
    }

    fn purge_expired(&mut self, limit: usize) -> Result<usize> {
        self.require_format_2()?;
        let sql = "SELECT outbox_purge_records($1, $2) AS value";
        let query = (self.settings.timed_query(sql)).bind::<BigInt, _>(bigint(limit));
        let purged: i64 = only(self.values::<BigInt, _>(query)?)?;
        Ok(usize::try_from(purged).unwrap_or(0))
    }

    fn wake_workers(&mut self) -> Result<()> {
        self.wakes = true;
        Ok(())
    }
}

impl Session<'_> {
    fn fetch(&mut self, keys: &[RecordKey], locking: Locking) -> Result<Fetched> {
        self.require_format_2()?;
        let sql = "SELECT * FROM outbox_get_records($1, $2, $3)";
        let query = (self.settings.timed_query(sql))
            .bind::<Array<Binary>, _>(keys.to_vec())
            .bind::<Bool, _>(locking == Locking::Yes);
        let Got { now, contents } = only(self.rows(query)?)?;
        let (now, values) = now.zip(contents).ok_or_else(|| {
            Error::classified(ErrorKind::Busy, "another transaction has a policy locked")
        })?;
        // An injected clock was read before the wait.
        let now = self
            .settings
            .injected_time()
            .unwrap_or(Timestamp::clamped(now));
        Ok(Fetched::new(now, values))
    }
}

/// Binds the arguments of `outbox_change_records`.
fn bind_changes(query: Query, changes: &[RecordChange]) -> Query {
    let columns = changes.iter().map(|change| match change.clone() {
        RecordChange::Put(it) => (
            it.key,
            Some(it.value),
            it.expires_at.map(Timestamp::as_millis),
        ),
        RecordChange::Delete(key) => (key, None, None),
    });
    let (keys, values, expiries): (Vec<_>, Vec<_>, Vec<_>) = columns.collect();
    query
        .bind::<Array<Binary>, _>(keys)
        .bind::<Array<Nullable<Binary>>, _>(values)
        .bind::<Array<Nullable<BigInt>>, _>(expiries)
}
