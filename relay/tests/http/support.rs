//! An outbox with a clock that tests move, and a relay on it.

use std::time::Duration;

use relay::http::{Endpoint, Webhooks};
pub(crate) use storage_core::prelude::*;
use storage_core::worker::{Route, Worker, WorkerBuilder};
use storage_core::{DeadFilter, Event, JobFilter, ManualClock, Paging, Target};
use storage_memory::MemoryStore;

pub(crate) use crate::receiver::{Receiver, reply};

pub(crate) const SECRET: &str = "whsec_b3V0Ym94IHRlc3RzOiB0aGUgZmlyc3Qga2V5";
pub(crate) const OTHER_SECRET: &str = "whsec_b3V0Ym94IHRlc3RzOiBhIHNlY29uZCBrZXkhIQ==";
pub(crate) const SECOND: Duration = Duration::from_secs(1);

pub(crate) fn endpoint(url: &str) -> Endpoint {
    Endpoint::new(url, SECRET.parse().unwrap()).unwrap()
}

pub(crate) struct Site {
    pub(crate) store: MemoryStore,
    pub(crate) clock: ManualClock,
}

impl Site {
    pub(crate) fn new() -> Self {
        let clock = ManualClock::default();
        let store = MemoryStore::with_clock(clock.clone());
        Self { store, clock }
    }

    pub(crate) fn builder(&self, sink: Webhooks) -> WorkerBuilder<MemoryStore> {
        relay::worker(self.store.clone(), Route::matching("*"), sink)
    }

    pub(crate) fn relay_to(&self, url: &str) -> Worker {
        let sink = Webhooks::to(endpoint(url)).unwrap();
        self.builder(sink).build().unwrap()
    }

    pub(crate) fn relay_to_targets(&self, allowed: &[&str]) -> Worker {
        let sink = Webhooks::to_targets(allowed.iter().map(|it| it.parse().unwrap()));
        self.builder(sink.unwrap()).build().unwrap()
    }

    pub(crate) fn put(&self, job: NewJob) -> String {
        self.store.put(job).unwrap().id.to_string()
    }

    /// Publishes an event about `topic`, with a target for each snapshot.
    pub(crate) fn publish(&self, topic: &str, snapshots: &[String]) {
        let target =
            |(id, it): (usize, &String)| Target::new("hook", id.to_string()).snapshot(&**it);
        let event = Event::new(topic, topic, r#"{"order":17}"#);
        let targets = snapshots.iter().enumerate().map(target);
        self.store.publish(event.targets(targets)).unwrap();
    }

    /// The last error of each job in the queue.
    pub(crate) fn errors(&self) -> Vec<String> {
        let jobs = self
            .store
            .jobs(JobFilter::all(), Paging::default())
            .unwrap();
        let errors = jobs.rows.into_iter().filter_map(|row| row.job.last_error);
        errors.map(|error| error.to_string()).collect()
    }

    /// Why each dead letter died, sorted.
    pub(crate) fn reasons(&self) -> Vec<String> {
        let letters = self
            .store
            .dead_letters(DeadFilter::all(), Paging::default());
        let mut all = Vec::from_iter(letters.unwrap().rows.iter().map(|it| it.reason.to_string()));
        all.sort();
        all
    }
}
