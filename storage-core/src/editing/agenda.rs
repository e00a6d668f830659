//! What housekeeping has to do, and when: a record for each item, in the order of their times.
//!
//! A key is `a`, the time, a letter for the sort of item, and its job or workflow.

use crate::backend::{ReadRecords, Record, RecordChange, RecordKey};
use crate::encoding::{Decoder, Encoder};
use crate::{JobId, Key, Result, Timestamp};

const PREFIX: &[u8] = b"a";
/// Past the agenda, and past the coalescing keys, which follow it.
const END_OF_UPKEEP: &[u8] = b"d";

/// The time of a workflow that has jobs to let go or to cancel.
pub(crate) const AT_ONCE: Timestamp = Timestamp::MIN;
/// The time of a workflow that has not ended, and needs only to be checked now and then.
pub(crate) const WHILE_RUNNING: Timestamp = Timestamp::MAX;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Item {
    Expiry(JobId),
    /// The job went back in line while a put of its coalescing key was open.
    Successor(JobId),
    Workflow(Key),
}

impl Item {
    pub(crate) fn key(&self, at: Timestamp) -> RecordKey {
        let mut key = start_of(at);
        match self {
            Self::Expiry(job) => key.raw(b"e").u128(job.as_u128()),
            Self::Successor(job) => key.raw(b"s").u128(job.as_u128()),
            Self::Workflow(id) => key.raw(b"w").raw(id.as_str().as_bytes()),
        };
        key
    }

    pub(crate) fn add(&self, at: Timestamp) -> RecordChange {
        RecordChange::Put(Record::new(self.key(at), Vec::new(), None))
    }

    pub(crate) fn remove(&self, at: Timestamp) -> RecordChange {
        RecordChange::Delete(self.key(at))
    }

    fn read(key: &[u8]) -> Option<(Timestamp, Self)> {
        let mut input = Decoder(key.strip_prefix(PREFIX)?);
        let at = input.time()?;
        let item = match input.u8()? {
            b'e' => Self::Expiry(JobId::from_u128(input.u128()?)),
            b's' => Self::Successor(JobId::from_u128(input.u128()?)),
            b'w' => Self::Workflow(Key::new(str::from_utf8(input.0).ok()?).ok()?),
            _ => return None,
        };
        Some((at, item))
    }
}

pub(crate) fn start_of(at: Timestamp) -> RecordKey {
    let mut key = PREFIX.to_vec();
    key.time(at);
    key
}

/// Some items, and the key from which to read more, if there may be any.
pub(crate) struct Items {
    pub(crate) items: Vec<(Timestamp, Item)>,
    pub(crate) next: Option<RecordKey>,
}

/// The first `limit` items from the key `from` through the time `through`.
pub(crate) fn read(
    tx: &mut dyn ReadRecords,
    from: &[u8],
    through: Timestamp,
    limit: usize,
) -> Result<Items> {
    let records = tx.range(from, &[&start_of(through)[..], &[0xff]].concat(), limit)?;
    Ok(Items {
        items: Vec::from_iter(records.iter().filter_map(|it| Item::read(&it.key))),
        next: (records.get(limit - 1)).map(|last| [&last.key[..], &[0]].concat()),
    })
}

/// How much an outbox needs of this housekeeping.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Upkeep {
    /// It has no expiry, coalescing key or workflow.
    #[default]
    None,
    Routine,
    /// Jobs are waiting for it.
    Urgent,
}

pub(crate) fn upkeep(tx: &mut dyn ReadRecords) -> Result<Upkeep> {
    let first = tx.range(PREFIX, END_OF_UPKEEP, 1)?.pop();
    Ok(match first.map(|record| Item::read(&record.key)) {
        None => Upkeep::None,
        Some(Some((AT_ONCE, Item::Workflow(_)))) => Upkeep::Urgent,
        Some(_) => Upkeep::Routine,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::encoding::testing::check_layout;

    #[test]
    fn the_key_of_each_item_is_frozen() -> Result<()> {
        let job = JobId::from_u128(0xcd);
        for (item, stored) in [
            (Item::Expiry(job), "`e` 000000000000000000000000000000cd"),
            (Item::Successor(job), "`s` 000000000000000000000000000000cd"),
            (Item::Workflow(Key::new("export")?), "`w` `export`"),
        ] {
            let item = (Timestamp::clamped(7), item);
            let stored = format!("`a` 0000000000000007 {stored}");
            check_layout(&item, &stored, |(at, item)| item.key(*at), Item::read);
        }
        assert_eq!(start_of(AT_ONCE), b"a\0\0\0\0\0\0\0\0");
        Ok(())
    }
}
