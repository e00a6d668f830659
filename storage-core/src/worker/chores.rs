//! What a worker does beside its handlers: fan-out, schedules and retention.

use std::collections::BTreeSet;
use std::time::Duration;

use super::Schedule;
use crate::backend::{KeySpace, dispatch_step};
use crate::{AnyStore, Batches, DeadFilter, Error, Outbox, Result, Timestamp, Transactor};

const SWEEP_INTERVAL: Duration = Duration::from_secs(60);

/// A past tick is put again only if a clock steps back, so its key is soon of no use.
const TICK_KEY_AGE: Duration = Duration::from_secs(86_400);

#[derive(Debug, Default)]
pub(super) struct Chores {
    pub(super) dispatch: bool,
    pub(super) schedules: Vec<Schedule>,
    pub(super) retain_keys: Option<Duration>,
    pub(super) retain_dead: Option<Duration>,
    sweeps: Vec<Batches>,
    swept_at: Option<Timestamp>,
}

impl Chores {
    pub(super) fn any(&self) -> bool {
        self.dispatch || self.has_sweeps()
    }

    fn has_sweeps(&self) -> bool {
        !self.schedules.is_empty() || self.retain_keys.or(self.retain_dead).is_some()
    }

    pub(super) fn check(&self) -> Result<()> {
        let mut names = BTreeSet::new();
        match self
            .schedules
            .iter()
            .map(Schedule::name)
            .find(|&name| !names.insert(name))
        {
            Some(name) => Err(Error::invalid(format!(
                "two schedules are called {name:?}; rename one"
            ))),
            None => Ok(()),
        }
    }

    /// Takes one short step of each chore that is due, and returns when the next is.
    pub(super) fn step(
        &mut self,
        store: &AnyStore,
        now: Timestamp,
        next_event: Option<Timestamp>,
    ) -> Result<Option<Timestamp>> {
        let mut next = vec![next_event];
        // Sweeps go first: on a full disk they are what makes room.
        if self.has_sweeps() {
            next.push(self.sweep(store, now)?.then_some(now));
        }
        for schedule in &mut self.schedules {
            next.push(schedule.keep_ahead(store, now)?);
        }
        if next_event.is_some_and(|due| due <= now) && store.write(dispatch_step)?.is_none() {
            // Another worker has the event in hand; asking again at once would spin.
            next[0] = Some(now.saturating_add(Duration::from_millis(1)));
        }
        Ok(next.into_iter().flatten().min())
    }

    /// Runs one batch, and says whether there may be more.
    fn sweep(&mut self, store: &AnyStore, now: Timestamp) -> Result<bool> {
        let is_recent = |at: Timestamp| at <= now && now.since(at) < SWEEP_INTERVAL;
        if self.sweeps.is_empty() && !self.swept_at.is_some_and(is_recent) {
            if !self.schedules.is_empty() {
                self.sweeps.push(Batches::keys(
                    store.clone(),
                    &[KeySpace::Tick],
                    TICK_KEY_AGE,
                )?);
            }
            if let Some(age) = self.retain_keys {
                self.sweeps.push(store.prune_keys(age)?);
            }
            // Last in, so first to run: it frees keys for the prune.
            if let Some(age) = self.retain_dead {
                self.sweeps
                    .push(store.purge_all(DeadFilter::all().older_than(age))?);
            }
            self.swept_at = Some(now);
        }
        if self
            .sweeps
            .last_mut()
            .and_then(Iterator::next)
            .transpose()?
            .is_none()
        {
            self.sweeps.pop();
        }
        Ok(!self.sweeps.is_empty())
    }
}
