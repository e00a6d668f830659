//! How often histories reach the states in which backends go wrong.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use crate::check::{Outcome, report};
use crate::suite::Parts;

macro_rules! hard_states {
    ($($name:ident $text:literal)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub(super) enum Hard { $($name),* }

        const ALL: &[(Hard, &str)] = &[$((Hard::$name, $text)),*];
    };
}

hard_states! {
    Lapse "a claim takes over a lapsed job"
    StaleToken "a stale token meets its job under another"
    LateButGood "a lapsed lease that nobody took is used"
    Conflict "a unique key conflicts"
    KeyOutlivesJob "a unique key is repeated after its job left"
    KeyPruned "a unique key is pruned"
    BlockedKey "a claim passes a job that its key blocks"
    KeyFreed "a head leaves, and frees its key"
    Paused "a claim passes a paused job"
    ClaimCutShort "a maximum or the budget leaves a job behind"
    Replay "a dead letter is replayed"
    ReplayBehindKey "a replayed job waits for its key"
    Purge "a dead letter is purged"
    CancelRunning "a cancel meets a running job"
    PageInTie "a page ends within a millisecond"
    Rollback "a transaction rolls back"
    PutBehindClock "a put comes after the clock stepped back"
    Delivery "a page of targets is taken"
    WakeUp "a commit must wake a watch"
    Reopen "an outbox with jobs is reopened"
}

/// The hard states that one history reached.
pub(super) type Reached = BTreeSet<Hard>;

/// For each hard state, how many histories reached it.
#[derive(Debug)]
pub(super) struct Reach {
    parts: Parts,
    histories: u64,
    counts: BTreeMap<Hard, u64>,
}

impl Reach {
    pub(super) fn new(parts: Parts) -> Self {
        Self {
            parts,
            histories: 0,
            counts: BTreeMap::new(),
        }
    }

    pub(super) fn add_history(&mut self, reached: Reached) {
        self.histories += 1;
        for state in reached {
            *self.counts.entry(state).or_default() += 1;
        }
    }

    fn rows(&self) -> impl Iterator<Item = (&'static str, u64)> {
        let applies = |state| match state {
            Hard::Delivery => self.parts.fanout,
            Hard::Reopen => self.parts.durability,
            _ => true,
        };
        ALL.iter()
            .filter(move |(state, _)| applies(*state))
            .map(|(state, text)| (*text, self.counts.get(state).copied().unwrap_or(0)))
    }

    pub(super) fn require_all(&self) -> Outcome {
        let missed = self.rows().filter(|&(_, count)| count == 0);
        let missed: Vec<_> = missed.map(|(text, _)| text).collect();
        if missed.is_empty() {
            return Ok(());
        }
        let rule = "the histories reach every hard state";
        Err(report(rule, format_args!("none missed"), missed).into())
    }
}

impl fmt::Display for Reach {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "of {} histories, those in which", self.histories)?;
        self.rows().try_for_each(|(text, count)| {
            let percent = 100 * count / self.histories.max(1);
            writeln!(f, "  {text:<46}{count:>8}{percent:>4}%")
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn all_but(missing: Hard, parts: Parts) -> Outcome {
        let mut reach = Reach::new(parts);
        let states = ALL.iter().map(|&(state, _)| state);
        reach.add_history(states.filter(|&state| state != missing).collect());
        reach.require_all()
    }

    #[test]
    fn a_state_that_is_never_reached_fails_by_name() {
        let error = all_but(Hard::Lapse, Parts::default()).unwrap_err();
        assert!(error.to_string().contains("takes over a lapsed job"));
    }

    #[test]
    fn a_state_of_a_part_is_required_only_with_that_part() {
        assert!(all_but(Hard::Reopen, Parts::default()).is_ok());
        assert!(all_but(Hard::Reopen, Parts::default().durability()).is_err());
    }
}
