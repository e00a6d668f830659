//! Cancels, replays, purges and prunes: work in many transactions, with progress and a final count.

use std::collections::BTreeMap;
use std::io::{self, IsTerminal};

use anyhow::{Context, Result};
use storage_core::AnyStore;

use super::paging::{self, Fetch};
use crate::output::{Output, progress, text};

/// How one sort of sweep speaks of itself.
#[derive(Clone, Copy, Debug)]
pub(super) struct Sweep {
    pub(super) doing: &'static str,
    /// Also the name of the count in JSON.
    pub(super) done: &'static str,
    pub(super) noun: &'static str,
}

impl Sweep {
    /// Runs `batches` and prints how many rows they took. After a failure, the error says so.
    pub(super) fn run(
        self,
        batches: impl Iterator<Item = storage_core::Result<usize>>,
        expected: Option<u64>,
        as_json: bool,
    ) -> Result<()> {
        let (bar, mut total) = (progress::start(self.doing, expected), 0);
        for batch in batches {
            total += batch.with_context(|| format!("{}, then failed", self.summary(total)))? as u64;
            bar.set_position(total);
        }
        drop(bar);
        Output::with(|out| {
            if as_json {
                out.json(&BTreeMap::from([(self.done, total)]))
            } else {
                out.line(self.summary(total))
            }
        })
    }

    fn summary(self, total: u64) -> String {
        format!("{} {}", self.done, text::count(total, self.noun))
    }
}

/// How many rows of `listings` a sweep would take. Counting reads every match, so it is done only
/// when someone is there to see the number.
pub(super) fn count_for_terminal<R>(
    store: &AnyStore,
    listings: impl IntoIterator<Item: Fetch<R>>,
    is_taken: impl Fn(&R) -> bool,
) -> Result<Option<u64>> {
    if !io::stderr().is_terminal() {
        return Ok(None);
    }
    let bar = progress::start("counting", None);
    for fetch in listings {
        paging::walk(store, None, usize::MAX, fetch, |row, _, _| {
            bar.inc(is_taken(row).into());
            Ok(())
        })?;
    }
    Ok(Some(bar.position()))
}
