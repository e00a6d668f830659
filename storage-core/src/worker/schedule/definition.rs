//! What a schedule is: a name, its ticks and its job.

use std::time::Duration;

use sha2::{Digest, Sha256};

#[cfg(feature = "cron")]
use super::cron::Cron;
use crate::backend::CheckedJob;
use crate::{Error, Key, Kind, ListedSchedule, Name, NewJob, Result, Timestamp, When, limits};

/// A job that is put again for every tick.
///
/// Only a marker of the next tick is queued ahead, as a job named `outbox.schedule.<name>`. When it
/// falls due, a worker makes the tick's job from the schedule as it then is. Any number of workers
/// fire each tick once, with no leader, and after downtime one run fires.
///
/// To skip the next tick, cancel its marker. To have it early, run the marker now. For a run beside
/// the ticks, put [`extra_run`](Self::extra_run), or from any process call
/// [`run_schedule`](crate::Outbox::run_schedule).
#[derive(Clone, Debug)]
pub struct Schedule {
    name: Name,
    ticks: Ticks,
    job: NewJob,
    kind: Kind,
    /// The job's own ordering key.
    ordering_key: Option<Key>,
    overlap: Overlap,
}

#[derive(Clone, Debug)]
enum Ticks {
    EveryMillis(i64),
    /// With the pattern and the zone as text.
    #[cfg(feature = "cron")]
    Cron(Box<Cron>, String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Overlap {
    Allow,
    Skip,
}

impl Schedule {
    /// Ticks at each multiple of `interval` since the Unix epoch.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Invalid`](crate::ErrorKind::Invalid) for a bad name or job, or an interval
    /// below 1 ms.
    pub fn every(name: &str, interval: Duration, job: impl Into<NewJob>) -> Result<Self> {
        match crate::time::millis(interval) {
            0 => Err(Error::invalid(format!(
                "an interval of {interval:?} is too short; give 1ms or more"
            ))),
            millis => Self::new(name, Ticks::EveryMillis(millis), job.into()),
        }
    }

    /// Ticks by a cron `pattern` of five fields, or six with seconds first, in an IANA `time_zone`.
    ///
    /// Across daylight-saving changes, a pattern for fixed times of day fires at the end of the gap
    /// if any of its times are skipped, and only on the first pass if they are repeated. A pattern
    /// with `*`, or a step above 1, in its time of day keeps its pace. The guide lists each
    /// difference from system cron.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Invalid`](crate::ErrorKind::Invalid) for a bad name, job, pattern or zone, or a
    /// pattern that never matches.
    #[cfg(feature = "cron")]
    pub fn cron(
        name: &str,
        pattern: &str,
        time_zone: &str,
        job: impl Into<NewJob>,
    ) -> Result<Self> {
        let cron = Box::new(Cron::new(pattern, time_zone)?);
        let text = format!("{pattern} in {time_zone}");
        Self::new(name, Ticks::Cron(cron, text), job.into())
    }

    fn new(name: &str, ticks: Ticks, job: NewJob) -> Result<Self> {
        let name = Name::named("the schedule's name", name)?;
        let job = job.unkeyed().due(When::NOW);
        let checked = CheckedJob::new(job.clone())?;
        let schedule = Self {
            name,
            ticks,
            job,
            kind: checked.kind,
            ordering_key: checked.ordering_key,
            overlap: Overlap::Allow,
        };
        if schedule.next_after(Timestamp::MIN).is_none() {
            let name = schedule.name;
            let message = format!("the schedule {name:?} never ticks; give one that does");
            return Err(Error::invalid(message));
        }
        Ok(schedule)
    }

    /// Skips a tick while an earlier run waits or runs, retries included.
    ///
    /// An earlier run is a job of the same kind and ordering key. A job that has no such key is
    /// given `outbox.schedule.<name>`.
    #[must_use]
    pub fn without_overlap(mut self) -> Self {
        self.overlap = Overlap::Skip;
        self
    }

    /// The schedule's job, to put by hand. That leaves every tick as it is.
    pub fn extra_run(&self) -> NewJob {
        match self.overlap_key() {
            Some(key) => self.job.clone().ordering_key(key),
            None => self.job.clone(),
        }
    }

    /// The first tick strictly after `time`, if there is one.
    pub fn next_after(&self, time: Timestamp) -> Option<Timestamp> {
        match &self.ticks {
            Ticks::EveryMillis(step) => {
                let millis = (time.as_millis() / step + 1).checked_mul(*step)?;
                Timestamp::from_millis(millis).ok()
            }
            #[cfg(feature = "cron")]
            Ticks::Cron(cron, _) => cron.next_after(time),
        }
    }

    /// Whether `tick` is its first tick in the `span` that ends there, both ends included.
    pub(super) fn is_first_tick_within(&self, span: Duration, tick: Timestamp) -> bool {
        let before = tick.checked_sub(span + Duration::from_millis(1));
        self.next_after(before.unwrap_or(Timestamp::MIN)) == Some(tick)
    }

    pub(crate) fn name(&self) -> &str {
        self.name.as_str()
    }

    /// The kind of its job.
    pub(crate) fn kind(&self) -> &Kind {
        &self.kind
    }

    /// Its ticks, as text that tells it from another version of itself.
    pub(super) fn describe_ticks(&self) -> String {
        match &self.ticks {
            Ticks::EveryMillis(step) => format!("every {step}ms"),
            #[cfg(feature = "cron")]
            Ticks::Cron(_, text) => text.clone(),
        }
    }

    /// As the list of workers shows it.
    pub(crate) fn listed(&self) -> ListedSchedule {
        let ticks = match &self.ticks {
            Ticks::EveryMillis(step) => {
                let interval = Duration::from_millis(step.unsigned_abs());
                format!("every {}", humantime::format_duration(interval))
            }
            #[cfg(feature = "cron")]
            Ticks::Cron(_, text) => text.clone(),
        };
        ListedSchedule {
            name: self.name.clone(),
            ticks,
            kind: self.kind.clone(),
        }
    }

    pub(super) fn marker_name(&self) -> String {
        marker_name(&self.name)
    }

    /// The ordering key by which earlier runs are found, if ticks must not overlap them.
    pub(super) fn overlap_key(&self) -> Option<String> {
        match (self.overlap, &self.ordering_key) {
            (Overlap::Allow, _) => None,
            (Overlap::Skip, Some(key)) => Some(key.to_string()),
            (Overlap::Skip, None) => Some(self.marker_name()),
        }
    }
}

/// `outbox.schedule.<name>`, with a hash for a name that would make that too long.
pub(super) fn marker_name(schedule: &Name) -> String {
    let name = format!("outbox.schedule.{schedule}");
    if name.len() <= limits::NAME_BYTES {
        return name;
    }
    let hash = short_hash(schedule.as_str().as_bytes());
    format!("outbox.schedule.{hash}")
}

/// 16 hexadecimal digits of a SHA-256. Frozen: stored names and keys depend on it.
pub(super) fn short_hash(bytes: &[u8]) -> String {
    let hash = Sha256::digest(bytes);
    hash[..8].iter().map(|byte| format!("{byte:02x}")).collect()
}
