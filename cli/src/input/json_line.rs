//! A line that holds one JSON object.

use anyhow::{Result, anyhow, ensure};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

/// An error ends with `form`, which says what a line should look like.
pub(super) fn parse<'a, T: Deserialize<'a>>(line: &'a [u8], form: &str) -> Result<T> {
    ensure!(
        line.trim_ascii_start().starts_with(b"{"),
        "it is not a JSON object; {form}"
    );
    serde_json::from_slice(line).map_err(|error| {
        // The parser saw this line alone.
        let problem = error.to_string().replace("at line 1 column", "at column");
        anyhow!("{problem}; {form}")
    })
}

/// Reads any value as its JSON, `null` too.
pub(super) fn as_written<'a, D: Deserializer<'a>>(json: D) -> Result<&'a str, D::Error> {
    <&RawValue>::deserialize(json).map(RawValue::get)
}
