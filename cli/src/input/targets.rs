//! The targets of an event: one JSON object a line.

use anyhow::{Context, Result};
use serde::Deserialize;
use storage_core::backend::CheckedEvent;
use storage_core::{Event, Target, limits};

use super::{Lines, Source, at_most, json_line};

/// Unknown fields are refused, because a misspelt `snapshot` would be lost.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Line<'a> {
    kind: String,
    id: String,
    #[serde(borrow, default, deserialize_with = "json_line::as_written")]
    snapshot: &'a str,
    group: Option<String>,
}

/// The targets in a file, and the line that each came from.
pub(crate) struct Targets<'a> {
    source: &'a Source,
    targets: Vec<Target>,
    line_numbers: Vec<u64>,
}

impl<'a> Targets<'a> {
    /// Stops at the first line that passes a limit, so that endless input ends too.
    pub(crate) fn read(source: &'a Source) -> Result<Self> {
        let (mut lines, mut snapshot_bytes) = (Lines::open(source)?, 0);
        let (mut targets, mut line_numbers) = (Vec::new(), Vec::new());
        while let Some(line) = lines.read()? {
            let target = parse(line).with_context(|| lines.place())?;
            snapshot_bytes += target.snapshot.len();
            targets.push(target);
            line_numbers.push(lines.number());
            at_most("the event", targets.len(), limits::TARGETS, "targets")
                .and_then(|()| {
                    let limit = limits::SNAPSHOT_BYTES;
                    at_most("the set of snapshots", snapshot_bytes, limit, "bytes")
                })
                .with_context(|| lines.place())?;
        }
        Ok(Self {
            source,
            targets,
            line_numbers,
        })
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.targets.is_empty()
    }

    pub(crate) fn add_to(&self, event: &Event) -> Event {
        event.clone().targets(self.targets.clone())
    }

    /// Fails with the first line that makes `event` invalid, which it must not be without targets.
    ///
    /// The store's rules judge a whole event and know no lines, so this bisects the file.
    pub(crate) fn find_invalid_line(&self, event: &Event) -> Result<()> {
        let check_through = |last: usize| {
            let targets = self.targets[..=last].iter().cloned();
            CheckedEvent::new(event.clone().targets(targets))
        };
        let indexes: Vec<_> = (0..self.targets.len()).collect();
        let first_bad = indexes.partition_point(|&last| check_through(last).is_ok());
        if let Some(&number) = self.line_numbers.get(first_bad) {
            check_through(first_bad).with_context(|| self.source.line(number))?;
        }
        Ok(())
    }
}

fn parse(line: &[u8]) -> Result<Target> {
    const FORM: &str = r#"give one {"kind":"...","id":"...","snapshot":...} a line"#;
    let line: Line<'_> = json_line::parse(line, FORM)?;
    at_most("the kind", line.kind.len(), limits::NAME_BYTES, "bytes")?;
    at_most("the id", line.id.len(), limits::KEY_BYTES, "bytes")?;
    let group_bytes = line.group.as_ref().map_or(0, String::len);
    at_most("the group", group_bytes, limits::KEY_BYTES, "bytes")?;
    let target = Target::new(line.kind, line.id).snapshot(line.snapshot);
    Ok(line.group.into_iter().fold(target, Target::group))
}
