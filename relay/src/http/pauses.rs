//! The groups whose receivers have asked for a pause.
//!
//! The store pauses a group under one name, and a relay may take many names. So it remembers each
//! pause, and has the store pause the group under every other name that turns up before its end.

use std::collections::{HashMap, HashSet};
use std::sync::Mutex;
use std::time::Duration;

use storage_core::worker::Context;
use storage_core::{Key, Name, Timestamp};

use crate::sync::lock;

#[derive(Debug, Default)]
pub(super) struct Pauses(Mutex<HashMap<Option<Key>, Pause>>);

#[derive(Debug)]
struct Pause {
    /// By the store's clock.
    until: Timestamp,
    /// The names under which the store has it. If a job of one comes anyway, an operator has
    /// resumed the group.
    names: HashSet<Name>,
}

impl Pauses {
    /// Notes that the group of `attempt` is paused, until `length` after its claim.
    pub(super) fn begin(&self, attempt: &Context, length: Duration) {
        let (job, now, mut pauses) = (attempt.job(), attempt.claimed_at(), lock(&self.0));
        if pauses.len() == pauses.capacity() {
            pauses.retain(|_, pause| now < pause.until);
        }
        let until = now.saturating_add(length);
        if pauses.get(&job.group).is_none_or(|it| it.until < until) {
            let names = HashSet::from([job.kind.name().clone()]);
            pauses.insert(job.group.clone(), Pause { until, names });
        }
    }

    /// The end of a pause that the store does not yet have for the name of `attempt`.
    pub(super) fn take_for(&self, attempt: &Context) -> Option<Timestamp> {
        let (job, mut pauses) = (attempt.job(), lock(&self.0));
        let pause = pauses.get_mut(&job.group)?;
        let is_in_force = attempt.claimed_at() < pause.until;
        (is_in_force && pause.names.insert(job.kind.name().clone())).then_some(pause.until)
    }
}
