//! What core notes on a job itself: its expiry, its coalescing key and its step of a workflow.
//!
//! Marks are stored as one reserved header, so that a claim brings them along at no cost, and so
//! that release 1 keeps them. Each is a line that starts with a letter. A reader passes over the
//! lines that it does not know.
//!
//! | Line | Holds |
//! |---|---|
//! | `e`, `d` | The expiry in milliseconds. With `d` the job is then dropped |
//! | `c` | The coalescing key |
//! | `w` | The workflow's id |
//! | `s` | The step's index, the number of the member's page, and the step's name |
//! | `k` | The ordering key that a waiting member will have |
//! | `b` | The total, done, dead and cancelled jobs of the steps before |
//!
//! A release 1 program may copy headers to another job, or replay a job with its marks. So core acts
//! on a mark only if a record confirms it for that job's id.

use std::fmt;

use super::options::OnExpiry;
use crate::{Job, StepCounts, Timestamp};

/// The name of the header.
pub(super) const HEADER: &str = "~outbox.marks";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Marks<'a> {
    pub(crate) expiry: Option<(Timestamp, OnExpiry)>,
    pub(crate) coalescing_key: Option<&'a str>,
    pub(crate) member: Option<Member<'a>>,
}

/// A job's place in a [`Workflow`](crate::Workflow).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Member<'a> {
    /// The workflow's id.
    pub workflow: &'a str,
    /// The name of the job's step.
    pub step: &'a str,
    /// For a step that runs [even after failure](crate::Step::even_after_failure): what had become
    /// of the jobs of the steps that it comes after, when it began.
    pub before: Option<StepCounts>,
    /// The ordering key that a job which was put to wait has, or will have once its step begins.
    pub ordering_key: Option<&'a str>,
    pub(crate) step_index: u16,
    pub(crate) page: u32,
}

impl<'a> Marks<'a> {
    pub(super) fn parse(text: &'a str) -> Self {
        let mut marks = Self::default();
        let (mut workflow, mut step, mut ordering_key, mut before) = (None, None, None, None);
        for line in text.split('\n') {
            match line.split_at_checked(1) {
                Some(("e", time)) => marks.expiry = parse_expiry(time, OnExpiry::Die),
                Some(("d", time)) => marks.expiry = parse_expiry(time, OnExpiry::Drop),
                Some(("c", key)) => marks.coalescing_key = Some(key),
                Some(("w", id)) => workflow = Some(id),
                Some(("s", fields)) => step = parse_step(fields),
                Some(("k", key)) => ordering_key = Some(key),
                Some(("b", counts)) => before = parse_counts(counts),
                _ => {}
            }
        }
        if let (Some(workflow), Some((step_index, page, step))) = (workflow, step) {
            marks.member = Some(Member {
                workflow,
                step,
                before,
                step_index,
                page,
                ordering_key,
            });
        }
        marks
    }
}

fn parse_expiry(millis: &str, then: OnExpiry) -> Option<(Timestamp, OnExpiry)> {
    Some((Timestamp::from_millis(millis.parse().ok()?).ok()?, then))
}

fn parse_step(fields: &str) -> Option<(u16, u32, &str)> {
    let (index, rest) = fields.split_once(' ')?;
    let (page, name) = rest.split_once(' ')?;
    Some((index.parse().ok()?, page.parse().ok()?, name))
}

fn parse_counts(fields: &str) -> Option<StepCounts> {
    let mut numbers = fields.split(' ').map(|number| number.parse().ok());
    Some(StepCounts {
        total: numbers.next()??,
        done: numbers.next()??,
        dead: numbers.next()??,
        cancelled: numbers.next()??,
    })
}

/// The stored form.
impl fmt::Display for Marks<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.expiry {
            Some((time, OnExpiry::Die)) => writeln!(f, "e{}", time.as_millis())?,
            Some((time, OnExpiry::Drop)) => writeln!(f, "d{}", time.as_millis())?,
            None => {}
        }
        if let Some(key) = self.coalescing_key {
            writeln!(f, "c{key}")?;
        }
        let Some(member) = self.member else {
            return Ok(());
        };
        writeln!(f, "w{}", member.workflow)?;
        writeln!(f, "s{} {} {}", member.step_index, member.page, member.step)?;
        if let Some(key) = member.ordering_key {
            writeln!(f, "k{key}")?;
        }
        if let Some(it) = member.before {
            writeln!(f, "b{} {} {} {}", it.total, it.done, it.dead, it.cancelled)?;
        }
        Ok(())
    }
}

impl Job {
    /// The time from which it never starts, if it was put with [one](crate::NewJob::expires).
    pub fn expires_at(&self) -> Option<Timestamp> {
        self.headers.marks().expiry.map(|(time, _)| time)
    }

    /// The key that it was [put with](crate::NewJob::coalesce), if any.
    pub fn coalescing_key(&self) -> Option<&str> {
        self.headers.marks().coalescing_key
    }

    /// Its workflow and step, if it belongs to one.
    pub fn member(&self) -> Option<Member<'_>> {
        self.headers.marks().member
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::encoding::testing::damaged;

    const STORED: &str = "d17\ncdoc 7\nww 1\ns1 2 all parts\nkk 1\nb6 5 4 3\n";

    #[test]
    fn every_mark_is_frozen_and_unknown_ones_are_passed_over() {
        let member = Member {
            workflow: "w 1",
            step: "all parts",
            before: Some(StepCounts {
                total: 6,
                done: 5,
                dead: 4,
                cancelled: 3,
            }),
            ordering_key: Some("k 1"),
            step_index: 1,
            page: 2,
        };
        let marks = Marks {
            expiry: Some((Timestamp::clamped(17), OnExpiry::Drop)),
            coalescing_key: Some("doc 7"),
            member: Some(member),
        };
        assert_eq!(marks.to_string(), STORED);
        assert_eq!(Marks::parse(&format!("zlater\n{STORED}élan\n")), marks);
    }

    #[test]
    fn what_is_read_from_damaged_marks_reads_back() {
        for bytes in damaged(STORED.as_bytes()) {
            let text = String::from_utf8_lossy(&bytes);
            let marks = Marks::parse(&text);
            assert_eq!(Marks::parse(&marks.to_string()), marks, "{text:?}");
        }
    }
}
