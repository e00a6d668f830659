//! Cron patterns in time zones.

use croner::parser::{CronParser, FixedTimeRule};
use jiff::tz::{TimeZone, TimeZoneDatabase};

use crate::{Error, ErrorKind, Result, Timestamp};

#[derive(Clone, Debug)]
pub(super) struct Cron {
    pattern: croner::Cron,
    zone: TimeZone,
}

impl Cron {
    pub(super) fn new(pattern: &str, time_zone: &str) -> Result<Self> {
        let parser = CronParser::builder()
            .fixed_time_rule(FixedTimeRule::NoWildcard)
            .dom_and_dow(needs_both_days(pattern))
            .build();
        let parsed = parser.parse(pattern).map_err(|source| {
            let message = format!("{pattern:?} is not a cron pattern ({source})");
            Error::with_source(ErrorKind::Invalid, message, source)
        })?;
        // The system's zones come first, since they get its updates.
        let zone = TimeZone::get(time_zone).or_else(|_| TimeZoneDatabase::bundled().get(time_zone));
        let zone = zone.map_err(|source| {
            let message =
                format!("{time_zone:?} is not a known time zone; use one like Europe/Paris");
            Error::with_source(ErrorKind::Invalid, message, source)
        })?;
        Ok(Self {
            pattern: parsed,
            zone,
        })
    }

    pub(super) fn next_after(&self, time: Timestamp) -> Option<Timestamp> {
        let second = jiff::Timestamp::from_second(time.as_millis() / 1000).ok()?;
        let start = second.to_zoned_datetime(self.zone.clone());
        let tick = self.pattern.find_next_occurrence(&start, false).ok()?;
        Timestamp::from_millis(tick.timestamp().as_millisecond()).ok()
    }
}

/// System cron's rule: a day must match both day fields if one of them starts with `*`, and
/// otherwise either.
fn needs_both_days(pattern: &str) -> bool {
    let fields: Vec<_> = pattern.split_whitespace().collect();
    match fields[..] {
        [_, _, day, _, weekday] | [_, _, _, day, _, weekday, ..] => {
            day.starts_with('*') || weekday.starts_with('*')
        }
        _ => false,
    }
}
