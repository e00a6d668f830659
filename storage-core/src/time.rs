//! Points in time: as stores keep them, and on the monotonic clock.

use std::fmt;
use std::str::FromStr;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use crate::{Error, ErrorKind, Result};

/// A UTC time in whole milliseconds, within the years 1970 to 9999. As text it is RFC 3339.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timestamp(i64);

impl Timestamp {
    /// The start of 1970.
    pub const MIN: Self = Self(0);
    /// The last millisecond of 9999.
    pub const MAX: Self = Self(253_402_300_799_999);

    /// The time `millis` after the Unix epoch.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Invalid`] outside the years 1970 to 9999.
    pub fn from_millis(millis: i64) -> Result<Self> {
        if (Self::MIN.0..=Self::MAX.0).contains(&millis) {
            return Ok(Self(millis));
        }
        Err(Error::invalid(format!(
            "the time {millis} ms after the Unix epoch is outside the years 1970 to 9999"
        )))
    }

    /// The nearest valid time to `millis` after the Unix epoch.
    pub fn clamped(millis: i64) -> Self {
        Self(millis.clamp(Self::MIN.0, Self::MAX.0))
    }

    /// Milliseconds since the Unix epoch.
    pub fn as_millis(self) -> i64 {
        self.0
    }

    /// This time plus `duration`, at most [`MAX`](Self::MAX).
    #[must_use]
    pub fn saturating_add(self, duration: Duration) -> Self {
        Self::clamped(self.0.saturating_add(millis(duration)))
    }

    /// This time less `duration`, or `None` before 1970.
    pub fn checked_sub(self, duration: Duration) -> Option<Self> {
        Self::from_millis(self.0 - millis(duration)).ok()
    }

    /// How long after `earlier` this is; zero if it is not later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(u64::try_from(self.0 - earlier.0).unwrap_or(0))
    }
}

/// For the command and the dashboard. It is not part of the API.
///
/// # Errors
///
/// As `humantime::parse_duration`, which panics if the parts add up to exactly 2^64 seconds.
#[doc(hidden)]
pub fn parse_duration(text: &str) -> Result<Duration, humantime::DurationError> {
    let packed = String::from_iter(text.split_whitespace());
    let is_numeric = |c: char| c.is_ascii_digit() || c == '.';
    let numbers = packed.split(|c| !is_numeric(c)).filter(|it| !it.is_empty());
    let units = packed.split(is_numeric).filter(|it| !it.is_empty());
    let seconds = |(number, unit): (&str, &str)| {
        let unit = humantime::parse_duration(&format!("1{unit}")).ok()?;
        Some(number.parse::<f64>().ok()? * unit.as_secs_f64())
    };
    let total: f64 = numbers.zip(units).filter_map(seconds).sum();
    // The margin covers the rounding of that sum. One whole number cannot cause the panic.
    let is_one_number = packed
        .trim_end_matches(char::is_alphabetic)
        .parse::<u64>()
        .is_ok();
    if total >= u64::MAX as f64 * (1.0 - 1e-12) && !is_one_number {
        return Err(humantime::DurationError::NumberOverflow);
    }
    humantime::parse_duration(text)
}

pub(crate) fn millis(duration: Duration) -> i64 {
    i64::try_from(duration.as_millis()).unwrap_or(i64::MAX)
}

/// `from + wait`, where `Duration::MAX` means "never" and not a panic.
pub(crate) fn after(from: Instant, wait: Duration) -> Instant {
    const DECADES: Duration = Duration::from_secs(30 * 365 * 86_400);
    from + wait.min(DECADES)
}

/// The first of the times that are present.
pub(crate) fn earliest(times: impl IntoIterator<Item = Option<Instant>>) -> Option<Instant> {
    times.into_iter().flatten().min()
}

impl TryFrom<SystemTime> for Timestamp {
    type Error = Error;

    fn try_from(time: SystemTime) -> Result<Self> {
        Self::from_millis(match time.duration_since(UNIX_EPOCH) {
            Ok(after) => millis(after),
            Err(before) => -millis(before.duration()).max(1),
        })
    }
}

impl From<Timestamp> for SystemTime {
    fn from(time: Timestamp) -> Self {
        UNIX_EPOCH + time.since(Timestamp::MIN)
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_rfc3339_millis((*self).into()).fmt(f)
    }
}

impl fmt::Debug for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for Timestamp {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let time = humantime::parse_rfc3339(text).map_err(|source| {
            let message = format!("{text:?} is not a UTC time such as 2030-01-31T09:00:00Z");
            Error::with_source(ErrorKind::Invalid, message, source)
        })?;
        time.try_into()
    }
}

/// A time given as an instant, or relative to the store's clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum When {
    /// This instant.
    At(Timestamp),
    /// This long after the store's own "now".
    After(Duration),
}

impl When {
    /// The store's own "now".
    pub const NOW: Self = Self::After(Duration::ZERO);

    /// The instant meant when the store's clock reads `now`.
    pub fn resolve(self, now: Timestamp) -> Timestamp {
        match self {
            Self::At(time) => time,
            Self::After(delay) => now.saturating_add(delay),
        }
    }
}

impl From<Timestamp> for When {
    fn from(time: Timestamp) -> Self {
        Self::At(time)
    }
}

impl From<Duration> for When {
    fn from(delay: Duration) -> Self {
        Self::After(delay)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_of_2_to_the_64_seconds_is_refused() {
        for text in [
            "18446744073709551615s 1000000000ns",
            "18446744073709551615s0.5s500ms",
            "18 446 744 073 709 551 615 s 1000 ms",
        ] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
        assert_eq!(
            parse_duration("1s 600000000000ns"),
            Ok(Duration::from_secs(601))
        );
        assert_eq!(
            parse_duration("18446744073709551615s"),
            Ok(Duration::from_secs(u64::MAX))
        );
        assert_eq!(parse_duration("1h 1.5m"), Ok(Duration::from_secs(3690)));
        assert_eq!(
            parse_duration("600000000000ns"),
            Ok(Duration::from_secs(600))
        );
    }
}
