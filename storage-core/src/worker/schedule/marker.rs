//! The job that stands for a tick until it falls due.
//!
//! Its payload is the tick in RFC 3339, a space, and the schedule's ticks as text. Its ordering
//! key is its name and tick, by which the markers of one tick are found. Its unique key adds a
//! hash of the schedule, so a cancelled marker comes back only when the schedule changes.
//!
//! A job of the same kind with the payload `extra run`, and no keys, asks for one run now.

use super::definition::{Schedule, marker_name, short_hash};
use super::keys::put_once;
use crate::backend::{CheckedJob, KeySpace, Scan};
use crate::{
    Job, JobFilter, JobId, Key, Kind, Name, NewJob, Result, Timestamp, Transaction, limits,
};

const EXTRA_RUN: &str = "extra run";

/// The kind of the markers of the schedule `name`.
pub(crate) fn marker_kind(name: &Name) -> Result<Kind> {
    Kind::new(marker_name(name), 1)
}

/// The job that asks for an extra run of the schedule `name`.
pub(crate) fn run_request(name: &Name) -> Result<NewJob> {
    Ok(NewJob::new(marker_kind(name)?, EXTRA_RUN))
}

/// Whose tick a due marker stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Owner {
    ThisSchedule(Timestamp),
    /// A version of the schedule with other ticks.
    AnotherVersion,
    /// It stands for no tick, but for a request from an operator.
    ExtraRun,
    Unreadable,
}

/// The markers of one schedule.
#[derive(Debug)]
pub(super) struct Markers {
    pub(super) kind: Kind,
    ticks: String,
    /// A hash of the schedule's ticks and job.
    version: String,
}

impl Markers {
    pub(super) fn new(schedule: &Schedule) -> Result<Self> {
        let ticks = schedule.describe_ticks();
        let job = schedule.job_for(Timestamp::MIN, Timestamp::MIN)?;
        let content = job.unique.map(|key| key.fingerprint).unwrap_or_default();
        Ok(Self {
            kind: Kind::new(schedule.marker_name(), 1)?,
            version: short_hash(&[&content, ticks.as_bytes()].concat()),
            ticks,
        })
    }

    pub(super) fn owner(&self, schedule: &Schedule, marker: &Job) -> Owner {
        let text = str::from_utf8(&marker.payload).unwrap_or_default();
        if text == EXTRA_RUN {
            return Owner::ExtraRun;
        }
        let (tick, ticks) = text.split_once(' ').unwrap_or_default();
        let Ok(tick) = tick.parse() else {
            return Owner::Unreadable;
        };
        // The same text with another time means other tzdata, and that tick must not be lost.
        if ticks == self.ticks || schedule.is_first_tick_within(Default::default(), tick) {
            Owner::ThisSchedule(tick)
        } else {
            Owner::AnotherVersion
        }
    }

    fn ordering_key(&self, tick: Timestamp) -> Result<Key> {
        Key::new(format!("{}@{}", self.kind.name(), tick.as_millis()))
    }

    /// Queues the marker of `tick`, unless this version of the schedule has done so before. It
    /// replaces those of other versions.
    pub(super) fn queue(
        &self,
        tx: &mut dyn Transaction,
        schedule: &Schedule,
        tick: Timestamp,
    ) -> Result<()> {
        let space = if schedule.is_rare(tick) {
            KeySpace::RareTick
        } else {
            KeySpace::Tick
        };
        let key = format!("{}#{}", schedule.tick_key(tick), self.version);
        let marker = NewJob::new(&self.kind, format!("{tick} {}", self.ticks))
            .due(tick)
            .ordering_key(self.ordering_key(tick)?)
            .keyed(space, &key);
        match put_once(tx, CheckedJob::new(marker)?)? {
            Some(new) => self.cancel(tx, tick, Some(new)),
            None => Ok(()),
        }
    }

    /// Cancels the markers of `tick`, all but `spared`.
    pub(super) fn cancel(
        &self,
        tx: &mut dyn Transaction,
        tick: Timestamp,
        spared: Option<JobId>,
    ) -> Result<()> {
        let filter = JobFilter::all().ordering_key(self.ordering_key(tick)?);
        for row in tx.scan_jobs(&Scan::new(filter.kind(&self.kind), None, limits::PAGE_ROWS))? {
            if Some(row.job.id) != spared {
                // One that another worker is firing right now is best left to it.
                let _ = tx.cancel(row.job.id, false)?;
            }
        }
        Ok(())
    }

    /// Notes for good that a rare `tick` is dealt with, and says whether that is news. Only a job
    /// can leave a key behind, so this puts one and cancels it.
    pub(super) fn use_up(
        &self,
        tx: &mut dyn Transaction,
        schedule: &Schedule,
        tick: Timestamp,
    ) -> Result<bool> {
        let note = NewJob::new(&self.kind, "").keyed(KeySpace::RareTick, &schedule.tick_key(tick));
        let Some(id) = put_once(tx, CheckedJob::new(note)?)? else {
            return Ok(false);
        };
        let _ = tx.cancel(id, false)?;
        Ok(true)
    }
}
