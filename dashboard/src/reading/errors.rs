//! Dead letters, grouped by kind and error.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::ControlFlow::Continue;

use storage_core::{AnyStore, Kind, Result, Timestamp, limits};

use super::cache::Query;
use super::filters::DeadQuery;
use super::walk::walk;
use crate::view::{text, without_payload};

const MOST_GROUPS: usize = 10_000;
const PATTERN_CHARACTERS: usize = 200;

/// What errors with one cause have in common: the first line, with `#` for each word that looks
/// like an id or a time. A number of up to three digits stays, since it is often a status.
pub(super) fn pattern(error: &str) -> String {
    let first_line = error.trim().lines().next().unwrap_or("(no text)");
    let is_boundary = |c: char| !c.is_alphanumeric() && c != '-';
    let mut pattern = String::new();
    for piece in text::line(first_line, PATTERN_CHARACTERS).split_inclusive(is_boundary) {
        let word = piece.trim_end_matches(is_boundary);
        if word.bytes().filter(u8::is_ascii_digit).count() > 3 {
            pattern.push('#');
            pattern.push_str(&piece[word.len()..]);
        } else {
            pattern.push_str(piece);
        }
    }
    pattern
}

#[derive(Debug)]
pub(crate) struct ErrorGroup {
    pub(crate) kind: Kind,
    pub(crate) pattern: String,
    pub(crate) letters: u64,
    pub(crate) first: Timestamp,
    pub(crate) last: Timestamp,
}

#[derive(Debug)]
pub(crate) struct ErrorGroups {
    /// The largest first.
    pub(crate) groups: Vec<ErrorGroup>,
    /// The letters for whose errors there was no room.
    pub(crate) ungrouped: u64,
    /// How many letters were looked at, if that was not all.
    pub(crate) gave_up_after: Option<u64>,
}

#[derive(Debug)]
pub(crate) struct ErrorsOf(pub(crate) DeadQuery);

impl Query for ErrorsOf {
    type Answer = ErrorGroups;

    fn read(self, store: &AnyStore) -> Result<ErrorGroups> {
        let (mut groups, mut ungrouped) = (BTreeMap::new(), 0);
        let walked = walk(store, &self.0, (None, limits::PAGE_ROWS), |letter| {
            let key = (
                letter.job.kind.clone(),
                pattern(without_payload(&letter.reason)),
            );
            if groups.len() == MOST_GROUPS && !groups.contains_key(&key) {
                ungrouped += 1;
                return Continue(());
            }
            let group = groups.entry(key).or_insert_with_key(|key| ErrorGroup {
                kind: key.0.clone(),
                pattern: key.1.clone(),
                letters: 0,
                first: letter.died_at,
                last: letter.died_at,
            });
            group.letters += 1;
            group.first = letter.died_at;
            Continue(())
        })?;
        let mut groups = Vec::from_iter(groups.into_values());
        groups.sort_by_key(|group| Reverse(group.letters));
        Ok(ErrorGroups {
            groups,
            ungrouped,
            gave_up_after: walked.rest.map(|_| walked.rows),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::pattern;

    #[test]
    fn ids_are_masked_and_statuses_stay() {
        for (error, expected) in [
            ("HTTP 503 for order 18231", "HTTP 503 for order #"),
            (
                "no user 0190a1b2-0000-7000-8000-00000000abcd.",
                "no user #.",
            ),
            ("timeout\n  at main.rs:12", "timeout"),
            ("größe: 12345€, x", "größe: #€, x"),
            (" \n", "(no text)"),
        ] {
            assert_eq!(pattern(error), expected);
        }
    }
}
