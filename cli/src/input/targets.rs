//! The targets of an event: one JSON object a line.

use anyhow::{Context, Result, anyhow, ensure};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use storage_core::{Target, limits};

use super::{Lines, Source};

/// Unknown fields are refused, because a misspelt `snapshot` would be lost.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Line<'a> {
    kind: String,
    id: String,
    #[serde(borrow, default, deserialize_with = "as_written")]
    snapshot: &'a str,
}

fn as_written<'a, D: Deserializer<'a>>(json: D) -> Result<&'a str, D::Error> {
    <&RawValue>::deserialize(json).map(RawValue::get)
}

/// Stops at the first line that passes a limit, so that endless input ends too.
pub(crate) fn read(source: &Source) -> Result<Vec<Target>> {
    let (mut lines, mut targets, mut snapshot_bytes) = (Lines::open(source)?, Vec::new(), 0);
    while let Some(line) = lines.read()? {
        let target = parse(line).with_context(|| lines.place())?;
        snapshot_bytes += target.snapshot.len();
        targets.push(target);
        at_most("the event", targets.len(), limits::TARGETS, "targets")
            .and_then(|()| {
                let limit = limits::SNAPSHOT_BYTES;
                at_most("the set of snapshots", snapshot_bytes, limit, "bytes")
            })
            .with_context(|| lines.place())?;
    }
    Ok(targets)
}

fn parse(line: &[u8]) -> Result<Target> {
    const FORM: &str = r#"give one {"kind":"...","id":"...","snapshot":...} a line"#;
    ensure!(
        line.trim_ascii_start().starts_with(b"{"),
        "it is not a JSON object; {FORM}"
    );
    let line: Line<'_> = serde_json::from_slice(line).map_err(|error| {
        // The parser saw this line alone.
        let problem = error.to_string().replace("at line 1 column", "at column");
        anyhow!("{problem}; {FORM}")
    })?;
    at_most("the kind", line.kind.len(), limits::NAME_BYTES, "bytes")?;
    at_most("the id", line.id.len(), limits::KEY_BYTES, "bytes")?;
    Ok(Target::new(line.kind, line.id).snapshot(line.snapshot))
}

fn at_most(what: &str, value: usize, limit: usize, unit: &str) -> Result<()> {
    ensure!(
        value <= limit,
        "{what} has {value} {unit}; the limit is {limit}"
    );
    Ok(())
}
