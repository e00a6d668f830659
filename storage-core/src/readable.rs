//! Durations and text as people type and read them, alike in the command and the dashboard.

use std::time::Duration;

/// Reads a duration such as `1h 30m`, for the command and the dashboard. It is not part of the API.
///
/// # Errors
///
/// As `humantime::parse_duration`. That panics if the parts add up to exactly 2^64 seconds, and
/// this returns an error.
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

/// A duration exactly, as [`parse_duration`] takes it back. Whole days are
/// not turned into months, which are not whole.
pub fn format_duration(duration: Duration) -> String {
    const DAY: u64 = 86_400;
    match duration.as_secs() / DAY {
        days @ 1.. if duration == Duration::from_secs(days * DAY) => format!("{days}d"),
        _ => humantime::format_duration(duration).to_string(),
    }
}

/// Whether a screen would obey `c` instead of showing it: a control character, a line separator,
/// or a mark that reverses the direction of what follows.
pub fn is_unprintable(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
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
