//! The housekeeping task of one schedule: fire the tick that is due, and queue the next.

use std::time::Duration;

use super::definition::Schedule;
use super::keys::put_once;
use super::marker::{Markers, Owner};
use super::release_1::{self, Takeover};
use crate::backend::Scan;
use crate::store::finish::finish;
use crate::worker::machine::{Found, TaskResult};
use crate::{
    AnyStore, Claim, ErrorText, JobFilter, JobId, Key, Kind, LeaseTtl, Result, StoreExt, Timestamp,
    Transaction, Transactor, Verdict, limits,
};

/// How long a due marker of another version of the schedule is left for that version's workers,
/// as in a rolling deploy. After that it is dropped.
const OTHERS_GRACE: Duration = Duration::from_secs(300);

/// How often to look at the markers meanwhile.
const OTHERS_RECHECK: Duration = Duration::from_secs(10);

/// How often to ask whether release 1 has queued a rare tick.
const RELEASE_1_RECHECK: Duration = Duration::from_secs(3600);

/// The tick of a marker that was due.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct DueTick {
    tick: Timestamp,
    marker: JobId,
}

#[derive(Debug)]
pub(crate) struct Scheduler {
    schedule: Schedule,
    markers: Markers,
}

impl Scheduler {
    pub(crate) fn new(schedule: Schedule) -> Result<Self> {
        let markers = Markers::new(&schedule)?;
        Ok(Self { schedule, markers })
    }

    pub(crate) fn marker_kind(&self) -> &Kind {
        &self.markers.kind
    }

    pub(crate) fn job_kind(&self) -> &Kind {
        self.schedule.kind()
    }

    pub(crate) fn step(&self, store: &AnyStore) -> Result<TaskResult> {
        let takeover = Takeover::find(store, &self.schedule, &self.markers.kind)?;
        let (now, found, next) = store.write(|tx| {
            let now = tx.now()?;
            let (found, due) = self.take_due_markers(tx, now)?;
            if let Some(DueTick { tick, marker }) = due {
                if takeover.may_have_fired(&self.schedule, tick, marker, now) {
                    let schedule = self.schedule.name();
                    tracing::info!(schedule, %tick, "left a missed tick to release 1");
                } else {
                    self.fire(tx, tick, now)?;
                }
            }
            let next = self.next_tick(due, now);
            if let Some(next) = next {
                self.markers.queue(tx, &self.schedule, next)?;
            }
            Result::<_>::Ok((now, found, next))
        })?;

        let mut timers = Vec::from_iter(next);
        if let Some(next) = next.filter(|&next| self.schedule.is_rare(next)) {
            self.yield_to_release_1(store, next)?;
            timers.push(now.saturating_add(RELEASE_1_RECHECK));
        }
        if found == Found::WorkForOthers {
            timers.push(now.saturating_add(OTHERS_RECHECK));
        }
        Ok(TaskResult {
            found,
            ran_at: now,
            next_at: timers.into_iter().min(),
        })
    }

    /// The tick to queue. A `due` one is still ahead if an operator has run its marker early.
    fn next_tick(&self, due: Option<DueTick>, now: Timestamp) -> Option<Timestamp> {
        let schedule = &self.schedule;
        due.and_then(|due| schedule.next_after(due.tick.max(now)))
            .filter(|&next| schedule.can_queue(next, now))
            .or_else(|| schedule.next_after(now))
    }

    /// Ends the markers that are due, and returns the latest of their ticks: however many were
    /// missed, one run fires.
    fn take_due_markers(
        &self,
        tx: &mut dyn Transaction,
        now: Timestamp,
    ) -> Result<(Found, Option<DueTick>)> {
        // The leases end in this transaction, so their length does not matter.
        let claim = Claim::new(limits::CLAIM_JOBS, LeaseTtl::new(OTHERS_GRACE)?)?;
        let claim = claim.with_kind(self.markers.kind.clone(), limits::CLAIM_JOBS);
        let mut markers = Vec::new();
        loop {
            let claimed = tx.claim(&claim)?;
            let is_last = claimed.len() < limits::CLAIM_JOBS;
            markers.extend(claimed);
            if is_last {
                break;
            }
        }
        let mut found = match markers.len() {
            0 => Found::Nothing,
            _ => Found::Work,
        };
        let (mut latest, mut settlements) = (None, Vec::new());
        for marker in markers {
            let verdict = match self.markers.owner(&self.schedule, &marker.job) {
                Owner::ThisSchedule(tick) => {
                    let marker = marker.job.id;
                    latest = latest.max(Some(DueTick { tick, marker }));
                    Verdict::Done
                }
                Owner::AnotherVersion if now.since(marker.job.due) < OTHERS_GRACE => {
                    found = Found::WorkForOthers;
                    Verdict::Release
                }
                Owner::AnotherVersion => {
                    let (schedule, due) = (self.schedule.name(), marker.job.due);
                    tracing::info!(schedule, %due, "dropped a tick that left its schedule");
                    Verdict::Done
                }
                Owner::ExtraRun => {
                    tx.put(self.schedule.extra_run())?;
                    Verdict::Done
                }
                Owner::Unreadable => Verdict::Dead(ErrorText::new(
                    "it has the name of a schedule's markers, and is not one",
                )),
            };
            settlements.push(marker.lease().settle(verdict));
        }
        finish(tx, &settlements)?;
        Ok((found, latest))
    }

    fn fire(&self, tx: &mut dyn Transaction, tick: Timestamp, now: Timestamp) -> Result<()> {
        let schedule = &self.schedule;
        if schedule.is_rare(tick) && !self.markers.use_up(tx, schedule, tick)? {
            return Ok(());
        }
        if let Some(key) = schedule.overlap_key() {
            let earlier = JobFilter::all().kind(schedule.kind());
            let earlier = earlier.ordering_key(Key::new(key)?);
            if !tx.scan_jobs(&Scan::new(earlier, None, 1))?.is_empty() {
                let schedule = schedule.name();
                tracing::info!(schedule, %tick, "skipped a tick: an earlier run has not ended");
                return Ok(());
            }
        }
        // The tick is still ahead if an operator has run its marker early.
        put_once(tx, schedule.job_for(tick, tick.min(now))?)?;
        Ok(())
    }

    /// Leaves `tick` to release 1, if that has queued its job.
    fn yield_to_release_1(&self, store: &AnyStore, tick: Timestamp) -> Result<()> {
        if !release_1::has_queued(store, &self.schedule, tick)? {
            return Ok(());
        }
        store.write(|tx| {
            self.markers.use_up(tx, &self.schedule, tick)?;
            self.markers.cancel(tx, tick, None)
        })
    }
}
