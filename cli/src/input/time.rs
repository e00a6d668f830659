//! A time as people write it.

use anyhow::{Context, Result, ensure};
use jiff::SignedDuration;
use jiff::fmt::temporal::Pieces;
use storage_core::Timestamp;

/// A time without an offset is refused: the zone of a server is seldom the one that was meant.
pub(crate) fn time(text: &str) -> Result<Timestamp, String> {
    instant(text).map_err(|problem| {
        format!(
            "{problem}; give a time with its offset, in the years 1970 to 9999 in UTC, such as \
             2030-01-31T09:00:00Z"
        )
    })
}

/// Works from the pieces, because the range of `jiff::Timestamp` ends a day before ours.
fn instant(text: &str) -> Result<Timestamp> {
    let pieces = Pieces::parse(text)?;
    let time = pieces.time().context("it has no time of day")?;
    let offset = pieces.to_numeric_offset().context("it has no offset")?;
    let epoch = jiff::civil::date(1970, 1, 1).at(0, 0, 0, 0);
    let local = pieces.date().to_datetime(time).duration_since(epoch);
    let utc = local - SignedDuration::from_secs(offset.seconds().into());
    ensure!(!utc.is_negative(), "it is before {}", Timestamp::MIN);
    let time = Timestamp::from_millis(utc.as_millis().try_into()?).ok();
    time.with_context(|| format!("it is after {}", Timestamp::MAX))
}
