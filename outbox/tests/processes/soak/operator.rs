//! What a person would do meanwhile: set policies, pause, and see to the jobs that wait for one.

use std::time::Duration;

use anyhow::Result;
use outbox::prelude::*;
use outbox::{
    AnyStore, Blocker, DeadFilter, JobFilter, JobState, Paging, Pause, PolicyChange, QueuedJob,
    Rate,
};

use super::balance::{effects_table_sql, number_of};
use super::names::*;
use super::{RETENTION, SECOND};
use crate::site::Site;

const PAUSE: Duration = Duration::from_millis(200);

pub(super) fn set_up(site: &Site) -> Result<()> {
    site.execute(&effects_table_sql())?;
    let reports = PolicyChange::new(REPORT).concurrency(6);
    let hooks = PolicyChange::new("fanout.hook.*").rate(Rate::per_second(100)?);
    for change in [
        PolicyChange::new("*")
            .history(RETENTION)
            .history_payload(true),
        // The shortest age sets how often the history is pruned.
        PolicyChange::new(TICK).history(2 * SECOND),
        PolicyChange::new("mail.*").fair(true),
        reports.group_concurrency(2).fair(true),
        PolicyChange::new(REPORT)
            .group("tenant-3")
            .group_concurrency(1),
        hooks.group_rate(Rate::per_second(10)?).burst(5),
    ] {
        site.store.set_policy(change)?;
    }
    Ok(())
}

pub(super) fn pause_something(store: &AnyStore) -> Result<()> {
    match fastrand::u8(..8) {
        // `steer` ends this one.
        0 => store.pause(IMPORT)?,
        1 => store.set_pause(Pause::new(REPORT).until(PAUSE))?,
        _ => false,
    };
    Ok(())
}

pub(super) fn steer(store: &AnyStore) -> Result<()> {
    store.resume(IMPORT)?;
    for it in jobs(store, SYNC, JobState::Blocked)? {
        if it.blocked_by == Some(Blocker::Stopped) {
            let _ = store.run_now(it.job.id)?;
        }
    }
    for it in jobs(store, REMIND, JobState::Scheduled)? {
        let _ = store.reschedule(it.job.id, Duration::ZERO)?;
    }
    for it in jobs(store, NAG, JobState::Scheduled)? {
        if let Some(member) = it.job.member() {
            store.cancel_workflow(member.workflow)?;
        } else {
            let _ = store.cancel(it.job.id, false)?;
        }
    }
    let charges = DeadFilter::all().try_name(CHARGE)?;
    for letter in store.dead_letters(charges, Paging::limit(20))?.rows {
        match number_of(&letter.job)? % 3 {
            0 => store.replay(letter.id).map(drop)?,
            1 => store.purge(letter.id).map(drop)?,
            // The workers' housekeeping removes the rest.
            _ => {}
        }
    }
    Ok(())
}

fn jobs(store: &AnyStore, name: &str, state: JobState) -> Result<Vec<QueuedJob>> {
    let filter = JobFilter::all().try_name(name)?.state(state);
    Ok(store.jobs(filter, Paging::limit(1000))?.rows)
}

/// Whether the queue has nothing but what the schedules keep putting.
pub(super) fn is_all_over(store: &AnyStore) -> Result<bool> {
    Ok(store.stats()?.kinds.iter().all(|(kind, stats)| {
        let (name, counts) = (kind.name().as_str(), &stats.counts);
        let queued = counts.available + counts.scheduled + counts.blocked + counts.processing;
        queued == 0 || name == TICK || name.starts_with("outbox.schedule.")
    }))
}
