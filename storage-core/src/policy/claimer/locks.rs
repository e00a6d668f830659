//! Locking the policies of a claim's kinds.

use std::collections::BTreeSet;

use super::Ruled;
use crate::backend::{Fetched, RecordKey};
use crate::policy::usage::Usage;
use crate::store::records::records_of;
use crate::{ErrorKind, Kind, Result, Store};

pub(super) struct Locked {
    pub(super) kinds: Vec<Ruled>,
    /// What the locks have read. `None` if there are no kinds.
    pub(super) usage: Option<Usage>,
    /// The kinds that have a policy which another transaction keeps locked.
    pub(super) left_out: Vec<Kind>,
}

pub(super) fn lock_policies<T: Store + ?Sized>(tx: &mut T, kinds: Vec<Ruled>) -> Result<Locked> {
    let mut locked = Locked {
        kinds,
        usage: None,
        left_out: Vec::new(),
    };
    while !locked.kinds.is_empty() {
        let keys = BTreeSet::from_iter(locked.kinds.iter().flat_map(|it| it.rules.lock_keys()));
        let keys = Vec::from_iter(keys);
        if let Some(fetched) = try_lock(tx, &keys)? {
            let usage = locked.usage.insert(Usage::new(fetched.now));
            usage.add_records(keys, fetched);
            break;
        }
        let stalled = find_stalled(tx, keys)?;
        let is_stalled =
            |it: &mut Ruled| it.rules.lock_keys().iter().any(|it| stalled.contains(it));
        let left_out = locked.kinds.extract_if(.., is_stalled);
        locked.left_out.extend(left_out.map(|it| it.kind));
    }
    Ok(locked)
}

/// `None` if the wait was given up.
fn try_lock<T: Store + ?Sized>(tx: &mut T, keys: &[RecordKey]) -> Result<Option<Fetched>> {
    match records_of(tx)?.lock(keys) {
        Err(error) if error.kind() == ErrorKind::Busy => Ok(None),
        fetched => fetched.map(Some),
    }
}

/// Which of `keys` cannot be locked, now that they could not be locked together. It names at least
/// one, so that every try leaves out a kind.
fn find_stalled<T: Store + ?Sized>(tx: &mut T, keys: Vec<RecordKey>) -> Result<Vec<RecordKey>> {
    if keys.len() == 1 {
        return Ok(keys);
    }
    for key in &keys {
        if try_lock(tx, std::slice::from_ref(key))?.is_none() {
            return Ok(vec![key.clone()]);
        }
    }
    Ok(keys)
}
