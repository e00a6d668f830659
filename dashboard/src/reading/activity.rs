//! What the history has counted lately, in the buckets of a chart.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::time::Duration;

use storage_core::{
    AnyStore, ErrorKind, Name, Outbox, Owner, Result, Tally, Timestamp, Transactor,
};

use super::cache::Query;

pub(crate) const BUCKETS: usize = 60;

/// How far back the charts go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Span {
    pub(crate) hours: u32,
}

impl Span {
    pub(crate) const ALL: [Self; 3] = [Self { hours: 1 }, Self { hours: 6 }, Self { hours: 24 }];

    pub(crate) fn bucket(self) -> Duration {
        Duration::from_secs(60) * self.hours
    }
}

impl FromStr for Span {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let span = Self::ALL
            .into_iter()
            .find(|it| it.hours.to_string() == text);
        span.ok_or("give 1, 6 or 24")
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Bucket {
    pub(crate) done: u64,
    pub(crate) retried: u64,
    pub(crate) dead: u64,
    pub(crate) longest_run: Duration,
    runs: u64,
    run_time: Duration,
}

impl Bucket {
    pub(crate) fn sum(buckets: &[Self]) -> Self {
        buckets.iter().fold(Self::default(), |sum, it| sum.plus(it))
    }

    fn plus(self, other: &Self) -> Self {
        Self {
            done: self.done.saturating_add(other.done),
            retried: self.retried.saturating_add(other.retried),
            dead: self.dead.saturating_add(other.dead),
            longest_run: self.longest_run.max(other.longest_run),
            runs: self.runs.saturating_add(other.runs),
            run_time: self.run_time.saturating_add(other.run_time),
        }
    }

    pub(crate) fn failures(&self) -> u64 {
        self.dead.saturating_add(self.retried)
    }

    pub(crate) fn mean_run(&self) -> Duration {
        let seconds = self.run_time.as_secs_f64() / self.runs.max(1) as f64;
        Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)
    }
}

impl From<&Tally> for Bucket {
    fn from(tally: &Tally) -> Self {
        Self {
            done: tally.done,
            retried: tally.retried,
            dead: tally.dead,
            longest_run: tally.longest_run,
            runs: tally.runs,
            run_time: tally.run_time,
        }
    }
}

#[derive(Debug)]
pub(crate) struct Activity {
    /// When the first bucket begins. The last is still filling.
    pub(crate) start: Timestamp,
    pub(crate) span: Span,
    pub(crate) total: [Bucket; BUCKETS],
    pub(crate) by_name: BTreeMap<Name, [Bucket; BUCKETS]>,
}

#[derive(Debug)]
pub(crate) struct ActivityOf(pub(crate) Option<Name>, pub(crate) Span);

impl Query for ActivityOf {
    /// `None` if so many names were active that the store refuses to count them all.
    type Answer = Option<Activity>;

    fn read(self, store: &AnyStore) -> Result<Option<Activity>> {
        let Self(name, span) = self;
        let now = store.read_as(Owner::Call, |tx| tx.now())?.as_millis();
        let width = span.bucket().as_millis() as i64;
        let end = (now / width + 1) * width;
        let start = Timestamp::clamped(end - width * BUCKETS as i64);
        let name = name.as_ref().map(Name::as_str);
        let tallies = match store.history_by_minute(name, start..Timestamp::clamped(end)) {
            Err(error) if error.kind() == ErrorKind::Invalid => return Ok(None),
            other => other?,
        };

        let empty = [Bucket::default(); BUCKETS];
        let (mut total, mut by_name) = (empty, BTreeMap::new());
        for tally in &tallies {
            let index = tally.minute.since(start).as_secs() / span.bucket().as_secs();
            let own = by_name.entry(tally.name.clone()).or_insert(empty);
            for buckets in [own, &mut total] {
                if let Some(bucket) = buckets.get_mut(index as usize) {
                    *bucket = bucket.plus(&tally.into());
                }
            }
        }
        Ok(Some(Activity {
            start,
            span,
            total,
            by_name,
        }))
    }
}
