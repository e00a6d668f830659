//! Jobs that recur.

use std::time::Duration;

use crate::backend::{CheckedJob, KeySpace};
use crate::{AnyStore, Error, ErrorKind, NewJob, Result, Timestamp, Transactor};

/// A job that is put again for every tick.
///
/// The next tick is always put ahead of its time, under a unique key made of the schedule's name
/// and the tick. So any number of workers fire each tick once, with no leader, and after downtime
/// one run fires. It also means that a schedule which is changed or removed still fires the one
/// tick that is already queued, unless that job is cancelled.
#[derive(Clone, Debug)]
pub struct Schedule {
    name: String,
    ticks: Ticks,
    job: NewJob,
    /// The last two ticks that this worker put. A clock that steps back can bring the earlier one
    /// round again, after its key was pruned.
    queued: [Option<Timestamp>; 2],
}

#[derive(Clone, Debug)]
enum Ticks {
    EveryMillis(i64),
    #[cfg(feature = "cron")]
    Cron(Box<(croner::Cron, jiff::tz::TimeZone)>),
}

impl Schedule {
    /// Ticks at each multiple of `interval` since the Unix epoch.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Invalid`] for a bad name or job, or an interval below 1 ms.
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
    /// Across daylight-saving changes, a pattern for fixed times of day fires once for each: after
    /// the gap if its time is skipped, and on the first pass if it is repeated. A pattern with a
    /// wildcard or a step in its time keeps its pace.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Invalid`] for a bad name, job, pattern or zone, or a pattern that never matches.
    #[cfg(feature = "cron")]
    pub fn cron(
        name: &str,
        pattern: &str,
        time_zone: &str,
        job: impl Into<NewJob>,
    ) -> Result<Self> {
        use croner::parser::{CronParser, FixedTimeRule};

        let parser = CronParser::builder()
            .fixed_time_rule(FixedTimeRule::NoWildcard)
            .build();
        let cron = parser.parse(pattern).map_err(|source| {
            let message = format!("{pattern:?} is not a cron pattern ({source})");
            Error::with_source(ErrorKind::Invalid, message, source)
        })?;
        let zone = jiff::tz::TimeZone::get(time_zone).map_err(|source| {
            let message =
                format!("{time_zone:?} is not a known time zone; use one like Europe/Paris");
            Error::with_source(ErrorKind::Invalid, message, source)
        })?;
        Self::new(name, Ticks::Cron(Box::new((cron, zone))), job.into())
    }

    fn new(name: &str, ticks: Ticks, job: NewJob) -> Result<Self> {
        let schedule = Self {
            name: crate::Name::named("the schedule's name", name)?.to_string(),
            ticks,
            job,
            queued: [None; 2],
        };
        schedule.job_for(Timestamp::MAX)?;
        if schedule.next_after(Timestamp::MIN).is_none() {
            let message = format!("the schedule {name:?} never ticks; give one that does");
            return Err(Error::invalid(message));
        }
        Ok(schedule)
    }

    /// The first tick strictly after `time`, if there is one.
    pub fn next_after(&self, time: Timestamp) -> Option<Timestamp> {
        let millis = match &self.ticks {
            Ticks::EveryMillis(step) => (time.as_millis() / step + 1).checked_mul(*step)?,
            #[cfg(feature = "cron")]
            Ticks::Cron(cron) => {
                let second = jiff::Timestamp::from_second(time.as_millis() / 1000).ok()?;
                let tick = cron
                    .0
                    .find_next_occurrence(&second.to_zoned_datetime(cron.1.clone()), false);
                tick.ok()?.timestamp().as_millisecond()
            }
        };
        Timestamp::from_millis(millis).ok()
    }

    pub(super) fn name(&self) -> &str {
        &self.name
    }

    fn job_for(&self, tick: Timestamp) -> Result<CheckedJob> {
        let key = format!("{}@{}", self.name, tick.as_millis());
        CheckedJob::new(self.job.clone().due(tick).keyed(KeySpace::Tick, &key))
    }

    /// Makes sure that the next tick is queued, and returns when to do so again.
    pub(super) fn keep_ahead(
        &mut self,
        store: &AnyStore,
        now: Timestamp,
    ) -> Result<Option<Timestamp>> {
        let next = self.next_after(now);
        if next.is_none() || self.queued.contains(&next) {
            return Ok(next);
        }
        // The time is read again under the lock: a tick that passed during the wait may have run,
        // and its key may be pruned already.
        let next = store.write(|tx| {
            let Some(tick) = self.next_after(tx.now()?) else {
                return Ok(None);
            };
            match tx.insert(&[self.job_for(tick)?]) {
                // A worker of another release has queued this tick with its own payload.
                Err(error) if error.kind() != ErrorKind::Conflict => Err(error),
                _ => Ok(Some(tick)),
            }
        })?;
        self.queued = [self.queued[1], next];
        Ok(next)
    }
}
