//! A backend's answer against the model's.

use std::fmt::Debug;

use storage_core::{Error, ErrorKind, Result};

use crate::check::{mismatch, report};
use crate::rig::HasJob;

pub(super) fn broken(rule: &str, expected: impl Debug, came: impl Debug) -> Error {
    Error::new(ErrorKind::Other, report(rule, expected, came))
}

fn differs(rule: &str, expected: impl Debug, came: impl Debug) -> Error {
    Error::new(ErrorKind::Other, mismatch(rule, expected, came))
}

pub(super) fn agree<T: PartialEq + Debug>(
    call: &str,
    came: Result<T>,
    expected: Result<T, ErrorKind>,
) -> Result<T> {
    let rule = || format!("`{call}` answers as the model does");
    match (came, expected) {
        (Ok(came), Ok(expected)) if came == expected => Ok(came),
        (Ok(came), Ok(expected)) => Err(differs(&rule(), expected, came)),
        (Err(came), Err(expected)) if came.kind() == expected => Err(came),
        (came, expected) => Err(broken(&rule(), expected, came)),
    }
}

/// Like [`agree`]. It tells first whether the rows are of the right jobs, then whether each is right.
pub(super) fn agree_on_rows<T: HasJob + PartialEq + Debug>(
    call: &str,
    came: Result<Vec<T>>,
    expected: Vec<T>,
) -> Result<Vec<T>> {
    let rows = match came {
        Ok(rows) if rows != expected => rows,
        same_or_failed => return agree(call, same_or_failed, Ok(expected)),
    };
    let ids = |rows: &[T]| Vec::from_iter(rows.iter().map(|row| row.job().id));
    if ids(&rows) != ids(&expected) {
        let rule = format!("`{call}` gives the model's jobs, in its order");
        return Err(differs(&rule, ids(&expected), ids(&rows)));
    }
    for (ours, theirs) in expected.iter().zip(&rows) {
        let rule = || format!("`{call}` gives {} as the model does", ours.job().id);
        let (our_bytes, their_bytes) = (&ours.job().payload, &theirs.job().payload);
        if our_bytes != their_bytes {
            let rule = format!("{}\n differs in: .job.payload", rule());
            return Err(broken(&rule, our_bytes, their_bytes));
        }
        if ours != theirs {
            return Err(differs(&rule(), ours, theirs));
        }
    }
    Ok(rows)
}
