//! The ages of histories that were turned off, by which their records are still pruned.

use std::time::Duration;

use rustc_hash::FxHashMap;

use super::stored::{self, Revision};
use crate::backend::{ReadRecords, Record, RecordChange};
use crate::encoding::{Decoder, Encoder};
use crate::history::pruner::LEAST_OPEN_AGE;
use crate::store::records::records_under;
use crate::time::millis;
use crate::{Name, Names, Result, Timestamp};

/// Notes that `names` had a history of `age` until `now`.
pub(super) fn note(
    names: &Names,
    age: Duration,
    revision: &mut Revision,
    now: Timestamp,
) -> RecordChange {
    let mut value = Vec::new();
    value.i64(millis(age)).u32(revision.former_histories);
    revision.former_histories = revision.former_histories.saturating_add(1);
    let expires_at = now.saturating_add(age.saturating_add(LEAST_OPEN_AGE));
    RecordChange::Put(Record::new(
        stored::former_history_key(names),
        value,
        Some(expires_at),
    ))
}

/// For each `Names`, its place in the order of turning off, and its age.
#[derive(Debug, Default)]
pub(crate) struct FormerHistories(FxHashMap<Names, (u32, Duration)>);

impl FormerHistories {
    pub(crate) fn read(tx: &mut dyn ReadRecords) -> Result<Self> {
        let read = |record: Record| {
            let names = stored::read_names(str::from_utf8(record.key.get(1..)?).ok()?)?;
            let input = &mut Decoder(&record.value);
            let age = Duration::from_millis(input.u64()?);
            Some((names, (input.u32()?, age)))
        };
        Ok(Self(
            records_under(tx, b"h")?
                .into_iter()
                .filter_map(read)
                .collect(),
        ))
    }

    /// For a name that has no history now. The match that was turned off last was then its only one.
    pub(crate) fn age_of(&self, name: &Name) -> Option<Duration> {
        let matches = Names::matching(name).filter_map(|names| self.0.get(&names));
        matches.max().map(|&(_, age)| age)
    }
}
