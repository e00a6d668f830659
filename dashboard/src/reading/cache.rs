//! Answers to slow queries, kept so that no page waits for them and no crowd repeats them.
//!
//! A quick answer is never kept. A slow one is served with its age, and is read again in the
//! background once it has rested in proportion to what it cost.

use std::any::Any;
use std::collections::HashMap;
use std::fmt::Debug;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use storage_core::__private::lock;
use storage_core::{AnyStore, AsyncOutbox, Error, Result};
use tokio::sync::Semaphore;
use tracing::instrument::WithSubscriber;

/// An answer that took this long is kept.
const SLOW: Duration = Duration::from_millis(25);
/// How long after its start a first read is waited for. After that a page says that it is loading.
const PATIENCE: Duration = Duration::from_millis(600);
/// A page that is loading asks again within this time.
const JUST_ENDED: Duration = Duration::from_secs(3);
const READS_AT_ONCE: usize = 3;
const MOST_ENTRIES: usize = 64;
/// An entry that nobody has asked for in this time is dropped.
const UNUSED: Duration = Duration::from_secs(600);
/// An entry that was asked for in this time is on an open page.
const WATCHED: Duration = Duration::from_secs(30);

/// A read of the store. Its `Debug` form is its key in the cache.
pub(crate) trait Query: Send + 'static {
    type Answer: Send + Sync + 'static;

    fn read(self, store: &AnyStore) -> Result<Self::Answer>;
}

/// What made a browser ask.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cause {
    Person,
    /// A person who will act on the answer, and would rather wait than get an old one.
    Question,
    Timer,
}

impl Cause {
    /// How long an answer of that `cost` rests, while open pages watch that many slow answers.
    /// Timers together keep the store busy for at most 1/33 of the time.
    fn rest(self, cost: Duration, watched: usize) -> Duration {
        let factor = match self {
            Self::Person | Self::Question => 5,
            Self::Timer => 32 * watched.max(1),
        };
        cost.saturating_mul(u32::try_from(factor).unwrap_or(u32::MAX))
    }
}

pub(crate) enum Lookup<T> {
    Fresh(Arc<T>),
    Cached {
        answer: Arc<T>,
        age: Duration,
        is_refreshing: bool,
    },
    Loading,
    Failed(Error),
}

type Answer = Arc<dyn Any + Send + Sync>;

/// A read that has ended.
#[derive(Clone)]
struct Reading {
    answer: Result<Answer>,
    began: Instant,
    cost: Duration,
}

/// A read that is queued or under way.
struct Pending {
    asked: Instant,
    reading: Mutex<Option<Reading>>,
    ended: Condvar,
}

impl Pending {
    fn wait_until(&self, deadline: Instant) -> Option<Reading> {
        let time = deadline.saturating_duration_since(Instant::now());
        let waited = (self.ended).wait_timeout_while(lock(&self.reading), time, |it| it.is_none());
        waited.unwrap_or_else(PoisonError::into_inner).0.clone()
    }
}

struct Entry {
    kept: Option<Reading>,
    pending: Option<Arc<Pending>>,
    used: Instant,
}

impl Entry {
    /// Takes in a read that has ended. What nobody has seen yet is returned, unless it is kept.
    fn collect(&mut self) -> Option<Reading> {
        let reading = lock(&self.pending.as_ref()?.reading).clone()?;
        self.pending = None;
        if reading.answer.is_ok() && reading.cost >= SLOW {
            self.kept = Some(reading);
            return None;
        }
        self.kept = None;
        Some(reading)
    }
}

pub(crate) struct Cache {
    store: AnyStore,
    entries: Mutex<HashMap<String, Entry>>,
    reads: Arc<Semaphore>,
}

impl Cache {
    pub(crate) fn new(store: AnyStore) -> Self {
        Self {
            store,
            entries: Mutex::default(),
            reads: Arc::new(Semaphore::new(READS_AT_ONCE)),
        }
    }

    /// Forgets everything, so that no page contradicts an action that was just taken.
    pub(crate) fn clear(&self) {
        lock(&self.entries).clear();
    }

    /// Call it from a blocking task of the runtime.
    pub(crate) fn get<Q: Query + Debug>(&self, query: Q, cause: Cause) -> Lookup<Q::Answer> {
        let (key, now) = (format!("{query:?}"), Instant::now());
        let mut entries = lock(&self.entries);
        make_room(&mut entries, &key, now);
        let is_watched = |it: &&Entry| it.kept.is_some() && now.duration_since(it.used) < WATCHED;
        let watched = entries.values().filter(is_watched).count();

        let entry = entries.entry(key.clone()).or_insert(Entry {
            kept: None,
            pending: None,
            used: now,
        });
        entry.used = now;
        let has_been_shown = entry.pending.is_none();
        // Without this, a query that fails slowly or queues for long would load for ever.
        if let Some(unseen) = entry.collect()
            && now.duration_since(unseen.began + unseen.cost) < JUST_ENDED
        {
            return lookup(unseen, Lookup::Fresh);
        }
        let is_due = |kept: &Reading| {
            now.duration_since(kept.began) > kept.cost + cause.rest(kept.cost, watched)
        };
        entry
            .kept
            .take_if(|kept| cause == Cause::Question && has_been_shown && is_due(kept));
        if let Some(kept) = entry.kept.clone() {
            let age = now.duration_since(kept.began);
            if entry.pending.is_none() && is_due(&kept) {
                entry.pending = Some(self.start(query));
            }
            let is_refreshing = entry.pending.is_some();
            return lookup(kept, |answer| Lookup::Cached {
                answer,
                age,
                is_refreshing,
            });
        }

        let pending = Arc::clone(entry.pending.get_or_insert_with(|| self.start(query)));
        drop(entries);
        let Some(reading) = pending.wait_until(pending.asked + PATIENCE) else {
            return Lookup::Loading;
        };
        if let Some(entry) = lock(&self.entries).get_mut(&key) {
            entry.collect();
        }
        lookup(reading, Lookup::Fresh)
    }

    fn start(&self, query: impl Query) -> Arc<Pending> {
        let pending = Arc::new(Pending {
            asked: Instant::now(),
            reading: Mutex::new(None),
            ended: Condvar::new(),
        });
        let (store, reads) = (self.store.clone(), Arc::clone(&self.reads));
        let wanted = Arc::downgrade(&pending);
        let read = async move {
            let _permit = reads.acquire().await;
            let Some(pending) = wanted.upgrade() else {
                return;
            };
            let began = Instant::now();
            let answer = store.call_async(|store| query.read(store)).await;
            *lock(&pending.reading) = Some(Reading {
                answer: answer.map(|answer| Arc::new(answer) as Answer),
                began,
                cost: began.elapsed(),
            });
            pending.ended.notify_all();
        };
        tokio::spawn(read.with_current_subscriber());
        pending
    }
}

fn lookup<T: Any + Send + Sync>(
    reading: Reading,
    found: impl FnOnce(Arc<T>) -> Lookup<T>,
) -> Lookup<T> {
    match reading.answer {
        Ok(answer) => answer.downcast().map_or(Lookup::Loading, found),
        Err(error) => Lookup::Failed(error),
    }
}

/// Leaves room for an entry under `key`.
fn make_room(entries: &mut HashMap<String, Entry>, key: &str, now: Instant) {
    entries.retain(|_, entry| {
        let is_empty = entry.kept.is_none() && entry.pending.is_none();
        !is_empty && now.duration_since(entry.used) < UNUSED
    });
    if entries.len() >= MOST_ENTRIES && !entries.contains_key(key) {
        let least_used = entries.values().map(|entry| entry.used).min();
        entries.retain(|_, entry| Some(entry.used) != least_used);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn open_pages_together_keep_the_store_busy_for_a_small_share_of_the_time() {
        let costs = [30, 200, 900, 8000].map(Duration::from_millis);
        for watched in 1..=costs.len() {
            let share =
                |cost: &Duration| cost.div_duration_f64(*cost + Cause::Timer.rest(*cost, watched));
            let total: f64 = costs[..watched].iter().map(share).sum();
            assert!((0.03..0.032).contains(&total), "{total}");
        }
    }

    #[derive(Debug)]
    struct Two;

    impl Query for Two {
        type Answer = u8;

        fn read(self, _: &AnyStore) -> Result<u8> {
            Ok(2)
        }
    }

    #[test]
    fn an_old_answer_is_kept_refreshed_or_dropped_by_who_asks() {
        // Nothing drives this runtime, so a read that is started never ends.
        let runtime = tokio::runtime::Builder::new_current_thread()
            .build()
            .unwrap();
        let _inside = runtime.enter();
        let ask = |cause, age| {
            let cache = Cache::new(AnyStore::new(outbox::MemoryStore::new()));
            let kept = Some(Reading {
                answer: Ok(Arc::new(1_u8)),
                began: Instant::now() - Duration::from_secs(age),
                cost: Duration::from_secs(1),
            });
            let (pending, used) = (None, Instant::now());
            lock(&cache.entries).insert(
                "Two".into(),
                Entry {
                    kept,
                    pending,
                    used,
                },
            );
            match cache.get(Two, cause) {
                Lookup::Cached {
                    is_refreshing: false,
                    ..
                } => "kept",
                Lookup::Cached { .. } => "refreshed",
                _ => "dropped",
            }
        };
        let causes = [Cause::Timer, Cause::Person, Cause::Question];
        assert_eq!(causes.map(|it| ask(it, 1)), ["kept"; 3]);
        assert_eq!(
            causes.map(|it| ask(it, 7)),
            ["kept", "refreshed", "dropped"]
        );
        assert_eq!(ask(Cause::Timer, 34), "refreshed");
    }

    #[test]
    fn the_entry_that_was_used_longest_ago_makes_room() {
        let start = Instant::now();
        let entry = |number: usize| {
            let kept = Some(Reading {
                answer: Ok(Arc::new(())),
                began: start,
                cost: SLOW,
            });
            let used = start + Duration::from_secs(number as u64);
            let pending = None;
            (
                number.to_string(),
                Entry {
                    kept,
                    pending,
                    used,
                },
            )
        };
        let mut entries = HashMap::from_iter((0..MOST_ENTRIES).map(entry));
        make_room(&mut entries, "7", start);
        assert_eq!(entries.len(), MOST_ENTRIES);
        make_room(&mut entries, "new", start);
        assert!(entries.len() == MOST_ENTRIES - 1 && !entries.contains_key("0"));
        make_room(
            &mut entries,
            "new",
            start + UNUSED + Duration::from_secs(10),
        );
        assert_eq!(entries.len(), MOST_ENTRIES - 11);
    }
}
