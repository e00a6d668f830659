//! Stored values as people read them.

use std::fmt::Display;
use std::time::Duration;

use storage_core::__private::{format_duration, is_unprintable};
use storage_core::{Counts, JobState};
use thousands::Separable;

const DAY: u64 = 86_400;

/// `1,204`
pub(crate) fn number(value: impl Display) -> String {
    value.separate_with_commas()
}

/// `1 job` or `1,204 jobs`
pub(crate) fn count(value: impl Display, noun: &str) -> String {
    let number = number(value);
    let ending = if number == "1" { "" } else { "s" };
    format!("{number} {noun}{ending}")
}

/// The queued jobs of each state, with its heading.
pub(crate) fn by_state(counts: &Counts) -> [(&'static str, JobState, u64); 4] {
    [
        ("Available", JobState::Available, counts.available),
        ("Processing", JobState::Processing, counts.processing),
        ("Scheduled", JobState::Scheduled, counts.scheduled),
        ("Blocked", JobState::Blocked, counts.blocked),
    ]
}

pub(crate) fn size(bytes: usize) -> String {
    bytesize::ByteSize(bytes as u64).to_string()
}

/// In its two largest units, such as `3h 20m`.
pub(crate) fn age(time: &Duration) -> String {
    let (days, rest) = (time.as_secs() / DAY, time.as_secs() % DAY);
    let exact = match (days, humantime::format_duration(Duration::from_secs(rest))) {
        (0, rest) => rest.to_string(),
        (days, _) if rest < 3600 => format!("{days}d"),
        (days, rest) => format!("{days}d {rest}"),
    };
    Vec::from_iter(exact.split(' ').take(2)).join(" ")
}

/// As a form takes it back.
pub(crate) fn exact(time: &Duration) -> String {
    format_duration(*time)
}

/// How long a handler ran.
pub(crate) fn run_time(time: &Duration) -> String {
    match time.as_secs() {
        0 => format!("{time:.0?}"),
        1..60 => format!("{time:.1?}"),
        _ => age(time),
    }
}

/// The start of `text`, as one line that cannot reorder the words around it.
pub(crate) fn line(text: &str, characters: usize) -> String {
    let mut shown = text
        .chars()
        .map(|c| if is_unprintable(c) { ' ' } else { c });
    let mut line = String::from_iter(shown.by_ref().take(characters));
    line.extend(shown.next().map(|_| '…'));
    line
}

/// A name or a key within a sentence.
pub(crate) fn quoted(text: impl Display) -> String {
    format!("“{}”", line(&text.to_string(), 120))
}

/// `“a”, “b”, “c” and 4 more`
pub(crate) fn some_of<T: Display>(items: &[T]) -> String {
    const NAMED: usize = 3;
    let named = Vec::from_iter(items.iter().take(NAMED).map(quoted)).join(", ");
    match items.len().saturating_sub(NAMED) {
        0 => named,
        more => format!("{named} and {} more", number(more)),
    }
}

/// The store's messages begin in lower case and have no full stop.
pub(crate) fn sentence(message: impl Display) -> String {
    let message = line(&message.to_string(), 600);
    let mut characters = message.chars();
    let first = characters.next().into_iter().flat_map(char::to_uppercase);
    first.chain(characters).chain(['.']).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_age_has_two_units_at_most() {
        let ages =
            [0, 59, 3725, DAY + 59, 364 * DAY + 7300].map(|it| age(&Duration::from_secs(it)));
        assert_eq!(ages, ["0s", "59s", "1h 2m", "1d", "364d 2h"]);
    }
}
