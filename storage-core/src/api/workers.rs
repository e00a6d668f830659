//! The listed workers, and their schedules.

use std::collections::{BTreeMap, BTreeSet};

use crate::registry::stored::{listed_among, read_workers};
use crate::store::records::{read_records_of, unless_lacking};
use crate::worker::schedule::{marker_kind, run_request};
use crate::{
    Error, Inspect, Kind, Name, QueuedJob, Result, ScheduleInfo, Stats, Store, StoreExt, WorkerInfo,
};

/// The live ones first, and then by host and start.
pub(super) fn list<T: Inspect + ?Sized>(tx: &mut T) -> Result<Vec<WorkerInfo>> {
    let now = tx.now()?;
    let mut workers = read_workers(read_records_of(tx)?, now)?;
    workers.sort_by_key(|it| (!it.is_live, it.identity.host.clone(), it.started_at));
    Ok(workers)
}

/// How many of `workers` are live and would claim each kind: each that is in `stats`, and each that
/// one of them lists, the reserved ones included.
pub(super) fn live_by_kind(workers: &[WorkerInfo], stats: &Stats) -> Result<BTreeMap<Kind, usize>> {
    let mut counts = BTreeMap::from_iter(stats.kinds.keys().map(|kind| (kind.clone(), 0)));
    for worker in workers {
        let mut kinds = worker.kinds.clone();
        kinds.extend(worker.dispatches_fanout.then(Kind::event));
        for schedule in &worker.schedules {
            kinds.push(marker_kind(&schedule.name)?);
        }
        for kind in kinds {
            *counts.entry(kind).or_default() += usize::from(worker.is_live);
        }
    }
    for worker in workers
        .iter()
        .filter(|it| it.is_live && !it.names.is_empty())
    {
        for (kind, count) in &mut counts {
            let is_counted = worker.kinds.binary_search(kind).is_ok();
            *count += usize::from(!is_counted && worker.handles(kind));
        }
    }
    Ok(counts)
}

/// The random token of a release 1 worker can look like one that names a worker.
pub(super) fn forget_unlisted<T: Inspect + ?Sized>(
    tx: &mut T,
    jobs: &mut [QueuedJob],
) -> Result<()> {
    let named = BTreeSet::from_iter(jobs.iter().filter_map(|job| job.worker));
    if named.is_empty() {
        return Ok(());
    }
    let listed = read_records_of(tx).and_then(|records| listed_among(records, named));
    let listed = unless_lacking(listed)?.unwrap_or_default();
    for job in jobs {
        job.worker = job.worker.filter(|worker| listed.contains(worker));
    }
    Ok(())
}

pub(super) fn schedules<T: Inspect + ?Sized>(tx: &mut T) -> Result<Vec<ScheduleInfo>> {
    let mut workers = list(tx)?;
    workers.sort_by_key(|worker| (worker.is_live, worker.started_at));
    let mut schedules = BTreeMap::<Name, ScheduleInfo>::new();
    for worker in workers {
        for schedule in worker.schedules {
            let others = schedules
                .get(&schedule.name)
                .map_or(0, |it| it.live_workers);
            let info = ScheduleInfo {
                schedule,
                next_tick: None,
                live_workers: others + usize::from(worker.is_live),
            };
            schedules.insert(info.schedule.name.clone(), info);
        }
    }
    for (name, info) in &mut schedules {
        info.next_tick = tx.next_due(&[marker_kind(name)?])?;
    }
    Ok(schedules.into_values().collect())
}

/// Only a worker knows the schedule's job, so this leaves a request for one.
pub(super) fn run_schedule<T: Store + Inspect + ?Sized>(tx: &mut T, name: &str) -> Result<()> {
    let name = Name::named("the schedule's name", name)?;
    let keeps = |worker: &WorkerInfo| worker.schedules.iter().any(|it| it.name == name);
    if !list(tx)?.iter().any(|it| it.is_live && keeps(it)) {
        return Err(Error::invalid(format!(
            "no live worker has a schedule called {name:?}; check the name, or start such a worker"
        )));
    }
    tx.put(run_request(&name)?).map(drop)
}
