//! The state of one rate: a leaky bucket, in exact whole numbers.
//!
//! A start pours in as much as the period has milliseconds, and each millisecond drains as much as
//! the period has starts. The bucket holds a burst of starts. It drains on below empty by up to one
//! start, so that a worker which wakes late keeps the schedule; after that it is simply empty.

use std::time::Duration;

use super::stored::{read_rate, write_rate};
use crate::backend::{Record, RecordKey};
use crate::encoding::{Decoder, Encoder};
use crate::time::millis;
use crate::{Rate, Timestamp};

/// A clock that has stepped back by more than this empties the bucket, rather than stop the jobs.
const LONGEST_STEP_BACK: Duration = Duration::from_secs(1);

/// Expiries are rounded up to this many milliseconds, so that most writes leave their index alone.
const EXPIRY_STEP: i64 = 10_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Bucket {
    rate: Rate,
    level: i128,
    at: Timestamp,
}

fn one_start(rate: Rate) -> i128 {
    millis(rate.period()).into()
}

impl Bucket {
    /// The bucket that was stored as `value`, as it is at `now` under `rate` and `burst`.
    pub(super) fn read(value: Option<&[u8]>, rate: Rate, burst: u32, now: Timestamp) -> Self {
        let Some(stored) = value.and_then(Self::decode) else {
            return Self {
                rate,
                level: 0,
                at: now,
            };
        };
        let mut level = stored.level;
        if stored.rate != rate {
            level = level.saturating_mul(one_start(rate)) / one_start(stored.rate);
        }
        // The burst may have been lowered since.
        level = level.min(i128::from(burst) * one_start(rate));
        let at = stored.at;
        Self { rate, level, at }.drained(now)
    }

    fn decode(value: &[u8]) -> Option<Self> {
        let input = &mut Decoder(value);
        let (rate, at) = (read_rate(input)??, Timestamp::clamped(input.i64()?));
        let (starts, rest) = (i128::from(input.i64()?), i128::from(input.i64()?));
        let level = starts * one_start(rate) + rest;
        Some(Self { rate, level, at })
    }

    /// It expires once it would be read as empty anyway.
    pub(super) fn record(self, key: RecordKey) -> Record {
        let (mut value, one) = (Vec::new(), one_start(self.rate));
        write_rate(&mut value, Some(self.rate));
        value.i64(self.at.as_millis());
        value
            .i64((self.level / one) as i64)
            .i64((self.level % one) as i64);
        let empty_at = self.drains_to(-one).as_millis();
        let expires_at = Timestamp::clamped((empty_at / EXPIRY_STEP + 1) * EXPIRY_STEP);
        Record::new(key, value, Some(expires_at))
    }

    #[must_use]
    pub(super) fn drained(self, now: Timestamp) -> Self {
        let elapsed = i128::from(now.as_millis() - self.at.as_millis());
        let mut level = self.level - elapsed * i128::from(self.rate.starts());
        if level <= -one_start(self.rate) || self.at.since(now) > LONGEST_STEP_BACK {
            level = 0;
        }
        Self {
            level,
            at: now,
            ..self
        }
    }

    #[must_use]
    pub(super) fn after_starts(self, starts: u32) -> Self {
        Self {
            level: self.level + i128::from(starts) * one_start(self.rate),
            ..self
        }
    }

    #[must_use]
    pub(super) fn without_starts(self, starts: u32) -> Self {
        Self {
            level: self.level - i128::from(starts) * one_start(self.rate),
            ..self
        }
    }

    /// When it next has room for a start; `None` if it has now.
    pub(super) fn full_until(self, burst: u32) -> Option<Timestamp> {
        let most = (i128::from(burst) - 1) * one_start(self.rate);
        (self.level > most).then(|| self.drains_to(most))
    }

    fn drains_to(self, level: i128) -> Timestamp {
        let excess = (self.level - level).max(0).cast_unsigned();
        let wait = excess.div_ceil(self.rate.starts().into());
        let wait = Duration::from_millis(wait.try_into().unwrap_or(u64::MAX));
        self.at.saturating_add(wait)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::encoding::testing::check_record;

    fn rate(starts: u32, period: u64) -> Rate {
        Rate::new(starts, Duration::from_millis(period)).unwrap()
    }

    /// The times of the starts of a worker that takes all that it may at each of `times`.
    fn starts(rate: Rate, burst: u32, times: impl IntoIterator<Item = i64>) -> Vec<i64> {
        let (mut stored, mut starts) = (None, Vec::new());
        for time in times {
            let mut bucket = Bucket::read(stored.as_deref(), rate, burst, Timestamp::clamped(time));
            while bucket.full_until(burst).is_none() {
                bucket = bucket.after_starts(1);
                stored = Some(bucket.record(Vec::new()).value);
                starts.push(time);
            }
        }
        starts
    }

    #[test]
    fn a_quiet_time_saves_up_one_burst_and_no_more() {
        assert_eq!(starts(rate(10, 1000), 1, [0, 9000]), [0, 9000]);
        assert_eq!(starts(rate(10, 1000), 2, [0, 9000]), [0, 0, 9000, 9000]);
    }

    #[test]
    fn waking_late_by_less_than_an_interval_loses_no_start() {
        let times = [0, 199, 200, 399, 400];
        assert_eq!(starts(rate(10, 1000), 1, times), times);
    }

    #[test]
    fn a_new_rate_or_a_clock_that_steps_back_ends_a_long_wait() {
        let (slow, at) = (rate(1, 3_600_000), Timestamp::clamped(50_000));
        let full = Bucket::read(None, slow, 1, at).after_starts(1);
        let value = full.record(Vec::new()).value;
        let wait = |rate, now| Bucket::read(Some(&value), rate, 1, now).full_until(1);
        assert_eq!(wait(slow, at), Some(Timestamp::clamped(3_650_000)));
        assert_eq!(wait(rate(10, 1000), at), Some(Timestamp::clamped(50_100)));
        assert_eq!(wait(slow, Timestamp::clamped(10_000)), None);
    }

    #[test]
    fn a_bucket_with_part_of_a_start_is_frozen() {
        let bucket = Bucket {
            rate: rate(1, 16),
            level: 3 * 16 + 4,
            at: Timestamp::clamped(2),
        };
        let stored = "00000001 0000000000000010 0000000000000002 0000000000000003 0000000000000004";
        let write = |it: &Bucket| it.record(Vec::new()).value;
        check_record(&bucket, stored, write, Bucket::decode);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(16),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn no_span_holds_more_than_its_bound(
            count in 1..50_u32,
            period in 1..500_u64,
            burst in 1..5_u32,
            pauses in prop::collection::vec(0..60_i64, 1..40),
        ) {
            let times = pauses.iter().scan(0, |time, pause| {
                *time += pause;
                Some(*time)
            });
            let starts = starts(rate(count, period), burst, times);
            for (first, from) in starts.iter().enumerate() {
                for (held, to) in (1..).zip(&starts[first..]) {
                    let earned = i64::from(count) * (to - from) / period as i64;
                    prop_assert!(held <= i64::from(burst) + 1 + earned);
                }
            }
        }

        #[test]
        fn any_stored_bytes_can_be_read(value in prop::collection::vec(any::<u8>(), 24..=24)) {
            let mut stored = Vec::new();
            write_rate(&mut stored, Some(rate(7, 1000)));
            stored.extend(value);
            let now = Timestamp::clamped(1 << 40);
            let bucket = Bucket::read(Some(&stored), rate(u32::MAX, 86_400_000), 3, now);
            prop_assert!(bucket.full_until(3).is_none_or(|time| time > now));
        }
    }
}
