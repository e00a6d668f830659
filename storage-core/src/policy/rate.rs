//! So many starts in a period.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use crate::{Error, Result};

const LONGEST_PERIOD: Duration = Duration::from_secs(366 * 86_400);

/// At most so many starts in a period. As text it is `10/1s` or `600/1h`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Rate {
    starts: u32,
    period: Duration,
}

impl Rate {
    /// Checks both parts.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Invalid`](crate::ErrorKind::Invalid) for 0 starts, or a period that is not
    /// whole milliseconds from 1 ms to 366 days.
    pub fn new(starts: u32, period: Duration) -> Result<Self> {
        if starts == 0 {
            return Err(Error::invalid(
                "the rate is 0; give 1 or more, or pause the name to stop it",
            ));
        }
        let is_whole = period.subsec_nanos().is_multiple_of(1_000_000);
        if period.is_zero() || period > LONGEST_PERIOD || !is_whole {
            return Err(Error::invalid(format!(
                "the rate's period is {}; give whole milliseconds, from 1ms to 366 days",
                humantime::format_duration(period)
            )));
        }
        Ok(Self { starts, period })
    }

    /// `starts` each second.
    ///
    /// # Errors
    ///
    /// As [`new`](Self::new).
    pub fn per_second(starts: u32) -> Result<Self> {
        Self::new(starts, Duration::from_secs(1))
    }

    /// How many starts a period may have.
    pub fn starts(self) -> u32 {
        self.starts
    }

    /// The period.
    pub fn period(self) -> Duration {
        self.period
    }
}

impl FromStr for Rate {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let wrong = |fault: &str| {
            Error::invalid(format!(
                "the rate {text:?} {fault}; write it as 10/1s or 600/1h"
            ))
        };
        let parts = text.split_once('/').filter(|(_, it)| !it.trim().is_empty());
        let (starts, period) = parts.ok_or_else(|| wrong("has no period"))?;
        let starts = starts.trim().parse();
        let period = crate::readable::parse_duration(period);
        Self::new(
            starts.map_err(|_| wrong("does not begin with a whole number below 2^32"))?,
            period.map_err(|_| wrong("does not end with a number and its unit"))?,
        )
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let period = humantime::format_duration(self.period);
        f.pad(&format!("{}/{period}", self.starts))
    }
}
