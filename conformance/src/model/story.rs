//! A history as a person reads it: the calls that were made, with short names for ids and times.

use std::collections::BTreeSet;
use std::fmt::{Display, Write};

use storage_core::backend::{CheckedJob, KeySpace};
use storage_core::{
    Claim, DeadFilter, JobFilter, JobId, Key, Kind, Lease, Priority, Timestamp, Token, Verdict,
    When,
};

/// A longer word, or a list of more items, is told by its two ends.
const LONGEST_WORD: usize = 40;
const LONGEST_LIST: usize = 8;

#[derive(Debug, Default)]
pub(super) struct Story {
    lines: Vec<String>,
    /// Every token in it, since one prints like any other number.
    tokens: BTreeSet<i64>,
}

impl Story {
    pub(super) fn tell(&mut self, line: impl Into<String>) {
        self.lines.push(line.into());
    }

    pub(super) fn add_token(&mut self, token: Token) {
        self.tokens.insert(token.as_i64());
    }

    pub(super) fn length(&self) -> usize {
        self.lines.len()
    }

    /// Takes back all but the first `length` lines.
    pub(super) fn cut_to(&mut self, length: usize) {
        self.lines.truncate(length);
    }

    /// Adds to the last line.
    pub(super) fn go_on(&mut self, text: impl Display) {
        if let Some(line) = self.lines.last_mut() {
            let _ = write!(line, "{text}");
        }
    }

    /// The lines and then `ending`. Ids read `#1`, tokens `t1`, and times count from `start`.
    pub(super) fn render(&self, start: Timestamp, ending: &str) -> String {
        let text = format!("    {}\n{ending}", self.lines.join("\n    "));
        let (mut ids, mut tokens) = (Vec::new(), Vec::new());
        let is_break = |c: char| !c.is_ascii_alphanumeric() && !"-:.".contains(c);
        let mut short = |word: &str| {
            if let Ok(id) = word.parse::<JobId>() {
                format!("#{}", number(&mut ids, id))
            } else if let Ok(time) = word.parse::<Timestamp>() {
                format!("{}ms", time.as_millis() - start.as_millis())
            } else if let Some(bits) = word.parse().ok().filter(|it| self.is_token(*it)) {
                format!("t{}", number(&mut tokens, bits))
            } else if word.len() > LONGEST_WORD {
                let (first, last) = (&word[..3], &word[word.len() - 3..]);
                format!("{first}...{last}({} bytes)", word.len())
            } else {
                word.to_owned()
            }
        };
        let piece = |piece: &str| {
            let word = piece.trim_end_matches(is_break);
            short(word) + &piece[word.len()..]
        };
        text.split_inclusive(is_break).map(piece).collect()
    }

    /// A backend may count its tokens from 1, and then most small numbers are something else.
    fn is_token(&self, number: i64) -> bool {
        number > i64::from(u32::MAX) && self.tokens.contains(&number)
    }
}

/// Numbers items from 1, in order of first sight.
fn number<T: PartialEq>(seen: &mut Vec<T>, item: T) -> usize {
    1 + seen.iter().position(|old| *old == item).unwrap_or_else(|| {
        seen.push(item);
        seen.len() - 1
    })
}

pub(super) fn list<T, D: Display>(items: &[T], show: impl Fn(&T) -> D) -> String {
    if let [first, .., last] = items
        && items.len() > LONGEST_LIST
    {
        return format!(
            "[{}, {} more, {}]",
            show(first),
            items.len() - 2,
            show(last)
        );
    }
    let items: Vec<_> = items.iter().map(|item| show(item).to_string()).collect();
    format!("[{}]", items.join(", "))
}

/// A part of a request that is left out unless it is set.
pub(super) fn part(label: &str, value: Option<impl Display>) -> String {
    value.map_or_else(String::new, |value| format!(" {label} {value}"))
}

/// Such a part that is a text. Without quotes, a space at its end could not be seen.
pub(super) fn text_part(label: &str, text: Option<impl AsRef<str>>) -> String {
    part(label, text.map(|text| format!("\"{}\"", text.as_ref())))
}

pub(super) fn kind(kind: &Kind) -> String {
    format!("\"{}\" v{}", kind.name(), kind.version())
}

fn job_parts(group: Option<&Key>, ordering_key: Option<&Key>) -> String {
    text_part("group", group) + &text_part("ordered by", ordering_key)
}

pub(super) fn job_filter(filter: &JobFilter) -> String {
    [
        part("id", filter.id),
        text_part("unique", filter.unique_key.as_ref()),
        part("state", filter.state),
        text_part("name", filter.name.as_ref()),
        part("version", filter.version),
        job_parts(filter.group.as_ref(), filter.ordering_key.as_ref()),
    ]
    .concat()
}

pub(super) fn dead_filter(filter: &DeadFilter) -> String {
    [
        part("letter", filter.id),
        text_part("name", filter.name.as_ref()),
        part("version", filter.version),
        job_parts(filter.group.as_ref(), filter.ordering_key.as_ref()),
    ]
    .concat()
}

fn when(when: When) -> String {
    match when {
        When::At(time) => format!("at {time}"),
        When::After(delay) => format!("in {}ms", delay.as_millis()),
    }
}

pub(super) fn job(job: &CheckedJob) -> String {
    let priority = (job.priority != Priority::Normal).then_some(job.priority);
    let space = job.unique.as_ref().map(|unique| unique.space);
    let space = space.filter(|&space| space != KeySpace::Job);
    [
        kind(&job.kind),
        part("bytes", Some(job.payload.len()).filter(|&bytes| bytes > 0)),
        part("priority", priority),
        part("due", (job.due != When::NOW).then(|| when(job.due))),
        job_parts(job.group.as_ref(), job.ordering_key.as_ref()),
        text_part("unique", job.unique.as_ref().map(|unique| &unique.key)),
        part("in space", space.map(|space| format!("{space:?}"))),
        part("with", (!job.headers.is_empty()).then_some("a header")),
    ]
    .concat()
}

pub(super) fn claim(claim: &Claim) -> String {
    const DEFAULT_BUDGET: usize = 32 << 20;
    let (budget, lowest) = (claim.byte_budget(), claim.lowest_priority());
    format!(
        "claim {} of {} for {:?}{}{}",
        claim.total(),
        list(claim.kinds(), |(asked, max)| format!(
            "{}{}",
            kind(asked),
            part("at most", Some(max).filter(|&&max| max < claim.total()))
        )),
        claim.ttl().get(),
        part("budget", (budget != DEFAULT_BUDGET).then_some(budget)),
        part("down to", (lowest != Priority::Low).then_some(lowest)),
    )
}

pub(super) fn lease(lease: &Lease) -> String {
    format!("{} under {}", lease.job, lease.token.as_i64())
}

pub(super) fn verdict(verdict: &Verdict) -> String {
    match verdict {
        Verdict::Retry(due, _) => format!("retry {}", when(*due)),
        Verdict::Defer(due) => format!("defer {}", when(*due)),
        Verdict::Dead(_) => "dead".to_owned(),
        other => format!("{other:?}").to_lowercase(),
    }
}
