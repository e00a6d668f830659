//! The groups whose receivers have asked for a pause.
//!
//! The store pauses a group under one name, and a relay may take many names. So it remembers each
//! pause, and has the store pause the group under every other name that turns up before its end.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use storage_core::__private::lock;
use storage_core::worker::Context;
use storage_core::{Key, Name, Timestamp};

/// A job that is claimed this long after its name's pause was asked for has got past the store. So
/// an operator has resumed the group, or the store keeps no pauses.
pub(super) const TIME_TO_SAVE: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub(super) struct Pauses(Mutex<HashMap<Option<Key>, Pause>>);

#[derive(Debug)]
struct Pause {
    began: Instant,
    until: Instant,
    /// For each name that the store was asked to pause: when the job that asked was claimed.
    asked_at: HashMap<Name, Timestamp>,
}

impl Pauses {
    /// Notes that `attempt` pauses its group for `length`.
    pub(super) fn begin(&self, attempt: &Context, length: Duration) {
        let (job, now, mut pauses) = (attempt.job(), Instant::now(), lock(&self.0));
        if pauses.len() == pauses.capacity() {
            pauses.retain(|_, pause| now < pause.until);
        }
        let until = now + length;
        if pauses.get(&job.group).is_none_or(|it| it.until < until) {
            let asked_at = HashMap::from([(job.kind.name().clone(), attempt.claimed_at())]);
            pauses.insert(
                job.group.clone(),
                Pause {
                    began: now,
                    until,
                    asked_at,
                },
            );
        }
    }

    /// A request that was sent at `sent_at` has been accepted, so an earlier pause is over.
    pub(super) fn accepted(&self, attempt: &Context, sent_at: Instant) {
        let (group, mut pauses) = (&attempt.job().group, lock(&self.0));
        if pauses.get(group).is_some_and(|it| it.began < sent_at) {
            pauses.remove(group);
        }
    }

    /// If `attempt` must not be sent, for how long it is to pause its name and group instead.
    pub(super) fn pass_on_to(&self, attempt: &Context) -> Option<Duration> {
        let (job, claimed_at, mut pauses) = (attempt.job(), attempt.claimed_at(), lock(&self.0));
        let pause = pauses.get_mut(&job.group)?;
        let left = pause.until.checked_duration_since(Instant::now())?;
        let asked_at = pause
            .asked_at
            .entry(job.kind.name().clone())
            .or_insert(claimed_at);
        (claimed_at.since(*asked_at) < TIME_TO_SAVE).then_some(left)
    }
}
