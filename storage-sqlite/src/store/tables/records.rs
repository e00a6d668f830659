//! The records that core keeps. There is one writer at a time, so a lock is a read.

use storage_core::backend::{Fetched, ReadRecords, Record, RecordChange, RecordKey, RecordStore};
use storage_core::{Result, Timestamp};

use super::Tables;
use super::query::{Row, params};

impl ReadRecords for Tables<'_> {
    fn get(&mut self, keys: &[RecordKey]) -> Result<Fetched> {
        self.require_format_2()?;
        let read =
            |key: &RecordKey| self.first(&self.sql.record, params![&key[..]], |it| it.blob());
        let values = keys.iter().map(read).collect::<Result<_>>()?;
        Ok(Fetched::new(self.now()?, values))
    }

    fn range(&mut self, from: &[u8], before: &[u8], limit: usize) -> Result<Vec<Record>> {
        self.require_format_2()?;
        let read = |row: &mut Row<'_>| {
            let (key, value) = (row.blob(), row.blob());
            Record::new(key, value, row.optional_int().map(Timestamp::clamped))
        };
        self.all(&self.sql.records, params![from, before, limit], read)
    }
}

impl RecordStore for Tables<'_> {
    fn lock(&mut self, keys: &[RecordKey]) -> Result<Fetched> {
        self.get(keys)
    }

    fn apply(&mut self, changes: &[RecordChange]) -> Result<()> {
        self.require_format_2()?;
        for change in changes {
            match change {
                RecordChange::Put(it) => {
                    let binds = params![&it.key[..], &it.value[..], it.expires_at];
                    self.execute(&self.sql.put_record, binds)?
                }
                RecordChange::Delete(key) => {
                    self.execute(&self.sql.delete_record, params![&key[..]])?
                }
            };
        }
        Ok(())
    }

    fn purge_expired(&mut self, limit: usize) -> Result<usize> {
        self.require_format_2()?;
        let binds = params![self.now()?, limit];
        let delete = |row: &mut Row<'_>| RecordChange::Delete(row.blob());
        let expired = self.all(&self.sql.expired_records, binds, delete)?;
        self.apply(&expired).map(|()| expired.len())
    }

    fn wake_workers(&mut self) -> Result<()> {
        self.made_work = true;
        Ok(())
    }
}
