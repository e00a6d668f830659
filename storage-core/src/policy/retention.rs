//! Whether a name has a history, for callers that have not read all the policies.

use super::definition::Retention;
use super::stored::{self, Revision};
use crate::backend::ReadRecords;
use crate::store::records::value_of;
use crate::{Name, Names, Policy, Result};

/// Whether any policy has ever had a history.
pub(crate) fn has_been_set(tx: &mut dyn ReadRecords) -> Result<bool> {
    let value = value_of(tx, stored::POLICY_REVISION.into())?;
    Ok(Revision::read(value.as_deref()).has_had_history)
}

/// It reads only the policies that could match `name`. One that is damaged counts as absent, so
/// that it keeps no job from being cancelled.
pub(crate) fn of(tx: &mut dyn ReadRecords, name: &Name) -> Result<Option<Retention>> {
    let matching = Vec::from_iter(Names::matching(name));
    let keys = Vec::from_iter(matching.iter().map(|it| stored::policy_key(it, None)));
    let values = tx.get(&keys)?.values;
    let read = |(names, value): (Names, Option<Vec<u8>>)| stored::read_policy(names, &value?);
    let policies: Vec<Policy> = matching.into_iter().zip(values).filter_map(read).collect();
    Ok(Retention::from_longest(policies.iter()))
}
