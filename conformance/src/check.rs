//! Assertions that name the rule, what was expected and what came.

use std::fmt::Debug;

use storage_core::{BoxError, Error, ErrorKind, Result};

use crate::difference::{Difference, READABLE};

/// How a case ends. An error is one that no rule allows.
pub(crate) type Outcome<T = ()> = Result<T, BoxError>;

pub(crate) fn report(rule: &str, expected: impl Debug, came: impl Debug) -> String {
    let brief = |text: String| match text.char_indices().nth(2000) {
        Some((end, _)) => format!("{}... ({} bytes)", &text[..end], text.len()),
        None => text,
    };
    let (expected, came) = (brief(format!("{expected:?}")), brief(format!("{came:?}")));
    format!("broken rule: {rule}\n   expected: {expected}\n       came: {came}")
}

/// Like [`report`], for two values. Of long ones it shows only the first field that differs.
pub(crate) fn mismatch(rule: &str, expected: impl Debug, came: impl Debug) -> String {
    let is_short = format!("{expected:?}").len().max(format!("{came:?}").len()) <= READABLE;
    match Difference::between(&expected, &came) {
        // A job prints only the length of its payload.
        None => report(&format!("{rule}\n differs in: a payload"), expected, came),
        Some(found) if is_short || found.path.is_empty() => report(rule, expected, came),
        Some(found) => report(
            &format!("{rule}\n differs in: {}", found.path),
            format_args!("{}", found.expected),
            format_args!("{}", found.came),
        ),
    }
}

/// For an error that no rule allows.
pub(crate) fn unexpected(error: &Error) -> String {
    let came = format_args!("an error of kind {:?}: {error}", error.kind());
    report(
        "a call within the contract succeeds",
        format_args!("no error"),
        came,
    )
}

#[track_caller]
pub(crate) fn same<C: PartialEq<E> + Debug, E: Debug>(came: C, expected: E, rule: &str) {
    assert!(came == expected, "{}", mismatch(rule, expected, came));
}

#[track_caller]
pub(crate) fn none<T: Debug>(came: Vec<T>, rule: &str) {
    assert!(
        came.is_empty(),
        "{}",
        report(rule, format_args!("nothing"), came)
    );
}

/// For an expectation that is not one value.
#[track_caller]
pub(crate) fn holds(held: bool, expected: &str, came: impl Debug, rule: &str) {
    assert!(held, "{}", report(rule, format_args!("{expected}"), came));
}

#[track_caller]
pub(crate) fn refused<T: Debug>(came: Result<T>, kind: ErrorKind, rule: &str) {
    let held = came.as_ref().is_err_and(|error| error.kind() == kind);
    holds(held, &format!("an error of kind {kind:?}"), came, rule);
}
