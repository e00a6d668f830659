//! The store's faults that are in force.

use std::time::Duration;

use storage_core::ErrorKind::{Busy, CommitUnknown, Full, Other, TimedOut, Unavailable};

use super::state::World;
use super::time;
use crate::plan::{StoreFault, WriteFailure};
use crate::trace::Role;

/// Each with its end.
#[derive(Default)]
pub(super) struct StoreFaults(Vec<(StoreFault, Duration)>);

impl StoreFaults {
    pub(super) fn add(&mut self, fault: StoreFault, lasts: Duration) {
        self.0.push((fault, time::now() + lasts));
    }

    fn in_force(&mut self) -> impl Iterator<Item = &mut StoreFault> {
        self.0.retain(|&(_, ends)| ends > time::now());
        self.0.iter_mut().map(|(fault, _)| fault)
    }

    pub(super) fn has(&mut self, is_it: impl Fn(StoreFault) -> bool) -> bool {
        self.in_force().any(|fault| is_it(*fault))
    }

    pub(super) fn has_room_for(&mut self, bytes: i64) -> bool {
        !self.has(|fault| matches!(fault, StoreFault::Full(room) if room.max(0) < bytes))
    }

    pub(super) fn use_room(&mut self, bytes: i64) {
        for fault in self.in_force() {
            if let StoreFault::Full(room) = fault {
                *room -= bytes;
            }
        }
    }
}

impl World {
    /// How long a commit takes, or its answer.
    pub(super) fn commit_time(&self) -> Duration {
        let mut faults = self.faults.borrow_mut();
        let slow = faults.in_force().find_map(|fault| match fault {
            StoreFault::Slow(most) => Some(*most),
            _ => None,
        });
        self.up_to(slow.unwrap_or(self.plan.latency))
    }

    pub(super) fn read_fails(&self) -> bool {
        let fails = |fault| matches!(fault, StoreFault::Reads(rate) if self.chance(rate));
        self.faults.borrow_mut().has(fails)
    }

    /// How a write that begins now fails, if it does.
    pub(super) fn write_failure(&self, role: Role) -> Option<WriteFailure> {
        if role == Role::Application {
            return None;
        }
        let mut faults = self.faults.borrow_mut();
        faults.in_force().find_map(|fault| match *fault {
            StoreFault::Writes(rate, how) if self.chance(rate) => {
                Some(how.unwrap_or_else(|| self.any_write_failure(role)))
            }
            _ => None,
        })
    }

    fn any_write_failure(&self, role: Role) -> WriteFailure {
        let random = &mut *self.random.borrow_mut();
        let kinds = match role {
            // In a handler's transaction, an error of no known kind is the handler's own.
            Role::Handler(_) => &[Busy, TimedOut, Full, Unavailable][..],
            _ => &[Busy, TimedOut, Full, Unavailable, Other],
        };
        let kind = *random.choice(kinds).unwrap();
        match random.u8(..5) {
            0 => WriteFailure::AtBegin(kind),
            1 => WriteFailure::AtStatement(random.usize(..3), kind),
            2 => WriteFailure::AtCommit(kind),
            3 => WriteFailure::AtCommit(CommitUnknown),
            _ => WriteFailure::AfterCommit,
        }
    }
}
