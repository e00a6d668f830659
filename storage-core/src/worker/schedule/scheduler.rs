//! The housekeeping task of one schedule: fire the tick that is due, and queue the next.

use std::time::Duration;

use super::definition::Schedule;
use super::keys::put_once;
use super::marker::{Markers, Owner};
use super::release_1;
use crate::backend::Scan;
use crate::store::finish::finish;
use crate::worker::machine::{Found, TaskResult};
use crate::{
    AnyStore, Claim, ErrorText, JobFilter, Key, Kind, LeaseTtl, Result, Timestamp, Transaction,
    Transactor, Verdict, limits,
};

/// How long a due marker of another version of the schedule is left for that version's workers,
/// as in a rolling deploy. After that it is dropped.
const OTHERS_GRACE: Duration = Duration::from_secs(300);

/// How often to look at the markers meanwhile.
const OTHERS_RECHECK: Duration = Duration::from_secs(10);

/// How often to ask whether release 1 has queued a rare tick, and how late a marker must be for
/// release 1 to have fired its tick unnoticed.
const RELEASE_1_RECHECK: Duration = Duration::from_secs(3600);

/// What to do about a marker that is due.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum DueTick {
    Fire,
    /// Workers of release 1 have kept the schedule while this one was down.
    Drop,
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

    pub(crate) fn step(&self, store: &AnyStore) -> Result<TaskResult> {
        let due_tick = self.judge_due_tick(store)?;
        let (now, found, next) = store.write(|tx| {
            let now = tx.now()?;
            let (found, tick) = self.take_due_markers(tx, now)?;
            if let (Some(tick), DueTick::Fire) = (tick, due_tick) {
                self.fire(tx, tick, now)?;
            }
            let next = self.schedule.next_after(now.max(tick.unwrap_or(now)));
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

    fn judge_due_tick(&self, store: &AnyStore) -> Result<DueTick> {
        let kinds = std::slice::from_ref(&self.markers.kind);
        let (now, due) = store.read(|tx| Result::<_>::Ok((tx.now()?, tx.next_due(kinds)?)))?;
        let is_late = due.is_some_and(|due| now.since(due) > RELEASE_1_RECHECK);
        if is_late
            && let Some(next) = self.schedule.next_after(now)
            && release_1::has_queued(store, &self.schedule, next)?
        {
            return Ok(DueTick::Drop);
        }
        Ok(DueTick::Fire)
    }

    /// Ends the markers that are due, and returns the latest of their ticks: however many were
    /// missed, one run fires.
    fn take_due_markers(
        &self,
        tx: &mut dyn Transaction,
        now: Timestamp,
    ) -> Result<(Found, Option<Timestamp>)> {
        // The leases end in this transaction, so their length does not matter.
        let claim = Claim::new(limits::CLAIM_JOBS, LeaseTtl::new(OTHERS_GRACE)?)?;
        let markers = tx.claim(&claim.with_kind(self.markers.kind.clone(), limits::CLAIM_JOBS))?;
        let mut found = match markers.len() {
            0 => Found::Nothing,
            _ => Found::Work,
        };
        let (mut latest, mut settlements) = (None, Vec::new());
        for marker in markers {
            let verdict = match self.markers.owner(&self.schedule, &marker.job) {
                Owner::ThisSchedule(tick) => {
                    latest = latest.max(Some(tick));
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
