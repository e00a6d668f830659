//! Stored values as people read them.

use std::fmt::{Display, Write};
use std::time::Duration;

use storage_core::__private::is_unprintable;
use storage_core::{Name, Timestamp};

/// Spells out whatever a terminal would obey instead of showing, and bytes that are not UTF-8.
pub(crate) fn escape(bytes: impl AsRef<[u8]>) -> String {
    let mut text = String::new();
    for chunk in bytes.as_ref().utf8_chunks() {
        for c in chunk.valid().chars() {
            if is_unprintable(c) {
                text.extend(c.escape_default());
            } else {
                text.push(c);
            }
        }
        for byte in chunk.invalid() {
            write!(text, "\\x{byte:02x}").ok();
        }
    }
    text
}

/// The start of `bytes`, for a column of a table.
pub(crate) fn preview(bytes: impl AsRef<[u8]>) -> String {
    const CHARACTERS: usize = 60;
    let bytes = bytes.as_ref();
    let mut text = escape(&bytes[..bytes.len().min(4 * (CHARACTERS + 1))]);
    if let Some((end, _)) = text.char_indices().nth(CHARACTERS) {
        text.replace_range(end.., "…");
    }
    text
}

/// A cell that may have no value.
pub(crate) fn or_dash(value: Option<impl Display>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}

/// `a, b, c`
pub(crate) fn names(names: &[Name]) -> String {
    Vec::from_iter(names.iter().map(Name::as_str)).join(", ")
}

/// A duration in its two largest units, such as `3h 20m`.
pub(crate) fn age(duration: Duration) -> String {
    let exact = humantime::format_duration(Duration::from_secs(duration.as_secs())).to_string();
    exact.split(' ').take(2).collect::<Vec<_>>().join(" ")
}

/// `5m ago` or `in 5m`.
pub(crate) fn relative(time: Timestamp, now: Timestamp) -> String {
    if time > now {
        format!("in {}", age(time.since(now)))
    } else {
        format!("{} ago", age(now.since(time)))
    }
}

/// The time itself, and how far it is from `now`.
pub(crate) fn moment(time: Timestamp, now: Timestamp) -> String {
    format!("{time} ({})", relative(time, now))
}

/// `1 job` or `2 jobs`.
pub(crate) fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
