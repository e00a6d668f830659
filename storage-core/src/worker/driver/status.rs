//! Writing the worker's entry in the list of workers, and its jobs' progress.

use std::time::Duration;

use super::engine::Engine;
use crate::backend::RecordChange;
use crate::history::progress;
use crate::registry::stored;
use crate::store::records::records_of;
use crate::worker::machine::{Entry, Load, Status};
use crate::worker::settings::Selector;
use crate::{Owner, Result, Timestamp, Transactor, WorkerInfo};

/// Each entry that is written clears away this many expired records, such as those of workers that
/// have crashed. An outbox with no policies has no other task that would.
const EXPIRED_PER_ENTRY: usize = 100;

/// A crashed worker's progress outlasts its handler's timeout by this much.
const PROGRESS_KEPT_FOR: Duration = Duration::from_secs(3600);

impl Engine {
    /// Returns the store's time.
    pub(super) fn save_status(&self, status: &Status) -> Result<Timestamp> {
        let worker = self.settings.identity.id;
        let lease = self.settings.lease;
        let store = self.store.clone().owned_by(Owner::Status { lease });
        store.write(|tx| {
            let now = tx.now()?;
            let mut changes = Vec::new();
            for update in &status.progress {
                let timeout = self.settings.routes[update.route].policy.timeout;
                let expires_at = now.saturating_add(timeout.saturating_add(PROGRESS_KEPT_FOR));
                let job = update.attempt.job();
                changes.push(progress::save(job, worker, &update.progress, expires_at));
            }
            let ended = status.ended.iter();
            changes.extend(ended.map(|&job| progress::delete(job, worker)));

            let records = records_of(tx)?;
            match &status.entry {
                Entry::Keep => {}
                Entry::Write(load) => {
                    records.purge_expired(EXPIRED_PER_ENTRY)?;
                    changes.extend(self.entry(load, now));
                }
                Entry::Delete => changes.push(stored::delete(worker)),
            }
            records.apply(&changes).map(|()| now)
        })
    }

    fn entry(&self, load: &Load, now: Timestamp) -> Option<RecordChange> {
        let (settings, listing) = (&self.settings, self.settings.listing.as_ref()?);
        let selectors = settings.routes.iter().map(|route| &route.selector);
        Some(stored::save(&WorkerInfo {
            identity: settings.identity.clone(),
            version: listing.version.clone(),
            kinds: selectors.filter_map(Selector::kind).cloned().collect(),
            names: settings.names().cloned().collect(),
            dispatches_fanout: listing.dispatches_fanout,
            schedules: listing.schedules.clone(),
            concurrency: settings.concurrency,
            lease: settings.lease.get(),
            running: load.running,
            held: load.held,
            jobs: load.jobs.clone(),
            started_at: load.first_listed_at.unwrap_or(now),
            last_seen_at: now,
            is_live: true,
        }))
    }
}
