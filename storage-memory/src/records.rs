//! The records that core keeps. There is one writer at a time, so a lock is a read.

use storage_core::Result;
use storage_core::backend::{Fetched, ReadRecords, Record, RecordChange, RecordKey, RecordStore};

use crate::state::State;
use crate::{MemoryReadTx, MemoryTx};

impl ReadRecords for MemoryReadTx {
    fn get(&mut self, keys: &[RecordKey]) -> Result<Fetched> {
        let value = |key| Some(self.state.records.get(key)?.value.clone());
        Ok(Fetched::new(self.time(), keys.iter().map(value).collect()))
    }

    fn range(&mut self, from: &[u8], before: &[u8], limit: usize) -> Result<Vec<Record>> {
        let records = self.state.records.range(from.to_vec()..);
        let records = records.take_while(|(key, _)| key[..] < *before).take(limit);
        Ok(records.map(|(_, record)| record.clone()).collect())
    }
}

impl ReadRecords for MemoryTx {
    fn get(&mut self, keys: &[RecordKey]) -> Result<Fetched> {
        self.0.get(keys)
    }

    fn range(&mut self, from: &[u8], before: &[u8], limit: usize) -> Result<Vec<Record>> {
        self.0.range(from, before, limit)
    }
}

impl RecordStore for MemoryTx {
    fn lock(&mut self, keys: &[RecordKey]) -> Result<Fetched> {
        self.0.get(keys)
    }

    fn apply(&mut self, changes: &[RecordChange]) -> Result<()> {
        let state = &mut self.0.state;
        for change in changes {
            match change {
                RecordChange::Delete(key) => state.delete_record(key),
                RecordChange::Put(record) => {
                    state.delete_record(&record.key);
                    let expiry = record.expires_at.map(|time| (time, record.key.clone()));
                    state.expiries.extend(expiry);
                    state.records.insert(record.key.clone(), record.clone());
                }
            }
        }
        Ok(())
    }

    fn purge_expired(&mut self, limit: usize) -> Result<usize> {
        let (state, now) = self.open();
        let expired = state.expiries.iter().take_while(|(time, _)| *time <= now);
        let keys = Vec::from_iter(expired.take(limit).map(|(_, key)| key.clone()));
        for key in &keys {
            state.delete_record(key);
        }
        Ok(keys.len())
    }

    /// Every commit does.
    fn wake_workers(&mut self) -> Result<()> {
        Ok(())
    }
}

impl State {
    fn delete_record(&mut self, key: &RecordKey) {
        if let Some(time) = self.records.remove(key).and_then(|it| it.expires_at) {
            self.expiries.remove(&(time, key.clone()));
        }
    }
}
