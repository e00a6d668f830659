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
