//! Replays, purges and prunes: work in many transactions, with progress and a count at the end.

use std::collections::BTreeMap;

use anyhow::{Context, Result};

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
