//! A history as a person reads it: the calls that were made, with short names for ids and times.

use std::fmt::{Display, Write};

use storage_core::backend::CheckedJob;
use storage_core::{Claim, JobId, Lease, Priority, Timestamp, Verdict, When};

#[derive(Debug, Default)]
pub(super) struct Story(Vec<String>);

impl Story {
    pub(super) fn tell(&mut self, line: impl Into<String>) {
        self.0.push(line.into());
    }

    /// Adds to the last line.
    pub(super) fn go_on(&mut self, text: impl Display) {
        if let Some(line) = self.0.last_mut() {
            let _ = write!(line, "{text}");
        }
    }

    /// The lines and then `ending`. Ids read `#1`, tokens `t1`, and times count from `start`.
    pub(super) fn render(&self, start: Timestamp, ending: &str) -> String {
        let text = format!("    {}\n{ending}", self.0.join("\n    "));
        let (mut ids, mut tokens) = (Vec::new(), Vec::new());
        let is_break = |c: char| !c.is_ascii_alphanumeric() && !"-:.".contains(c);
        let mut short = |word: &str| {
            if let Ok(id) = word.parse::<JobId>() {
                format!("#{}", number(&mut ids, id))
            } else if let Ok(time) = word.parse::<Timestamp>() {
                format!("{}ms", time.as_millis() - start.as_millis())
            } else if let Ok(bits @ 1_000_000_000..) = word.parse::<u128>() {
                format!("t{}", number(&mut tokens, bits))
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
}

/// Numbers items from 1, in order of first sight.
fn number<T: PartialEq>(seen: &mut Vec<T>, item: T) -> usize {
    1 + seen.iter().position(|old| *old == item).unwrap_or_else(|| {
        seen.push(item);
        seen.len() - 1
    })
}

pub(super) fn list<T, D: Display>(items: &[T], show: impl Fn(&T) -> D) -> String {
    let items: Vec<_> = items.iter().map(|item| show(item).to_string()).collect();
    format!("[{}]", items.join(", "))
}

/// A part of a request that is left out unless it is set.
pub(super) fn part(label: &str, value: Option<impl Display>) -> String {
    value.map_or_else(String::new, |value| format!(" {label} {value}"))
}

fn when(when: When) -> String {
    match when {
        When::At(time) => format!("at {time}"),
        When::After(delay) => format!("in {}ms", delay.as_millis()),
    }
}

pub(super) fn job(job: &CheckedJob) -> String {
    let priority = (job.priority != Priority::Normal).then_some(job.priority);
    [
        job.kind.to_string(),
        part("bytes", Some(job.payload.len()).filter(|&bytes| bytes > 0)),
        part("priority", priority),
        part("due", (job.due != When::NOW).then(|| when(job.due))),
        part("ordered by", job.ordering_key.as_ref()),
        part("group", job.group.as_ref()),
        part("unique", job.unique.as_ref().map(|unique| &unique.key)),
        part("with", (!job.headers.is_empty()).then_some("a header")),
    ]
    .concat()
}

pub(super) fn claim(claim: &Claim) -> String {
    let (budget, lowest) = (claim.byte_budget(), claim.lowest_priority());
    format!(
        "claim {} of {} for {:?}{}{}",
        claim.total(),
        list(claim.kinds(), |(kind, max)| format!(
            "{kind}{}",
            part("at most", Some(max).filter(|&&max| max < claim.total()))
        )),
        claim.ttl().get(),
        part("budget", (budget < 1 << 20).then_some(budget)),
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
