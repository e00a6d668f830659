//! Killing children in the middle of their work.
//!
//! A child lights its fuse in a write transaction that it picks at random, and the parent kills it
//! after a random delay. However late that is, the child has not finished: it stops by itself,
//! just before that transaction's commit or just after the next one's.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use anyhow::Result;
use diesel::sqlite::{SqliteTraceEvent, SqliteTraceFlags};
use storage_sqlite::database::{Builder, Database};

use crate::child::{Child, FILE};
use crate::stage::{ChildId, Stage};

/// The most transactions that a child commits from its fuse on.
pub(crate) const OVERRUN: usize = 2;

/// How far a transaction that writes has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Phase {
    Writing,
    Committing,
    Over,
}

impl Phase {
    const ALL: [Self; 3] = [Self::Writing, Self::Committing, Self::Over];

    fn word(self) -> &'static str {
        ["writing", "committing", "over"][self as usize]
    }
}

/// The outbox's database, with `enter` called as each transaction that writes changes phase.
pub(crate) fn traced(enter: impl Fn(Phase) + Send + Sync + 'static) -> Builder {
    let enter = Arc::new(enter);
    Database::builder(FILE).on_open(move |conn| {
        let (enter, mut phase) = (Arc::clone(&enter), Phase::Over);
        let events = SqliteTraceFlags::STMT | SqliteTraceFlags::PROFILE;
        conn.on_trace(events, move |event| {
            use SqliteTraceEvent::{Profile, Statement};
            let changes_rows = |sql: &str| {
                let verbs = ["INSERT", "UPDATE", "DELETE"];
                verbs.iter().any(|verb| sql.starts_with(verb))
            };
            phase = match (phase, event) {
                (Phase::Over, Statement { sql, .. }) if changes_rows(sql) => Phase::Writing,
                (Phase::Writing, Statement { sql: "COMMIT", .. }) => Phase::Committing,
                (
                    Phase::Writing,
                    Profile {
                        sql: "ROLLBACK", ..
                    },
                ) => Phase::Over,
                (Phase::Committing, Profile { sql: "COMMIT", .. }) => Phase::Over,
                _ => return,
            };
            enter(phase);
        });
        Ok(())
    })
}

/// The outbox's database, with a fuse in one of the first `longest` transactions that write.
pub(crate) fn fused(child: &Child, longest: usize) -> Builder {
    let fuse = fastrand::Rng::with_seed(child.id as u64).usize(1..=longest);
    let (lit_in, stop) = match child.id % 3 {
        0 => (Phase::Writing, (fuse, Phase::Committing)),
        // A commit is too short to be hit often by chance.
        1 => (Phase::Committing, (fuse + OVERRUN - 1, Phase::Over)),
        _ => (Phase::Writing, (fuse + OVERRUN - 1, Phase::Over)),
    };
    let (child, begun, is_lit) = (child.clone(), AtomicUsize::new(0), AtomicBool::new(false));
    traced(move |phase| {
        begun.fetch_add(usize::from(phase == Phase::Writing), SeqCst);
        let number = begun.load(SeqCst);
        let stops = number >= stop.0 && phase == stop.1 && is_lit.load(SeqCst);
        let is_uncommitted = stops && phase == Phase::Committing;
        child.note(
            if is_uncommitted {
                Phase::Writing
            } else {
                phase
            }
            .word(),
            "",
        );
        if stops {
            child.wait_for_death();
        }
        if phase == lit_in && number >= fuse && !is_lit.swap(true, SeqCst) {
            child.note("lit", "");
        }
    })
}

/// Kills the children whose fuses are lit, and counts where each was.
#[derive(Debug)]
pub(crate) struct Kills {
    longest_delay: Duration,
    by_phase: BTreeMap<Phase, usize>,
}

impl Kills {
    pub(crate) fn within(longest_delay: Duration) -> Self {
        Self {
            longest_delay,
            by_phase: BTreeMap::new(),
        }
    }

    pub(crate) fn kill_next(&mut self, stage: &mut Stage) -> Result<ChildId> {
        let mut id = stage.expect("lit")?.from;
        while !stage.is_running(id) {
            id = stage.expect("lit")?.from;
        }
        let share = fastrand::Rng::with_seed(!(id as u64)).f64();
        // Cubed, so that short and long transactions both get their share.
        std::thread::sleep(self.longest_delay.mul_f64(share.powi(3)));
        stage.kill(id)?;
        let own = stage.notes()?.iter().filter(|note| note.from == id);
        let phase = |word: &str| Phase::ALL.into_iter().find(|it| it.word() == word);
        let last = own.rev().find_map(|note| phase(&note.word));
        *self
            .by_phase
            .entry(last.unwrap_or(Phase::Over))
            .or_default() += 1;
        Ok(id)
    }

    /// Every third child cannot commit the transaction of its fuse.
    pub(crate) fn assert_landed_in_transactions(&self) {
        println!("kills by the phase of the last write: {:?}", self.by_phase);
        let all: usize = self.by_phase.values().sum();
        let inside = all - self.by_phase.get(&Phase::Over).unwrap_or(&0);
        assert!(inside > 0 && inside >= all / 10, "{self:?}");
    }
}
