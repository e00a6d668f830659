//! Worker processes whose jobs only take time.

use std::time::Duration;

use anyhow::Result;
use outbox::AnyStore;
use outbox::worker::Worker;

pub(crate) use crate::child::Process;
use crate::site::Site;

pub(crate) const NAME: &str = "work";

#[derive(Clone, Copy, Debug)]
pub(crate) struct Settings {
    pub(crate) concurrency: usize,
    pub(crate) lease: Duration,
}

/// A job's payload is the milliseconds that it takes.
pub(crate) fn sleep(store: AnyStore, concurrency: usize, lease_millis: u64) -> Result<()> {
    let worker = Worker::builder(store)
        .concurrency(concurrency)
        .batch(32)
        .lease(Duration::from_millis(lease_millis))
        .timeout(Duration::from_secs(3600))
        .max_lapses(1000)
        .handle(NAME, |payload, _| {
            std::thread::sleep(Duration::from_millis(str::from_utf8(&payload)?.parse()?));
            Ok(())
        });
    Ok(worker.build()?.run().map(drop)?)
}

impl Process {
    pub(crate) fn start(site: &Site, settings: Settings) -> Result<Self> {
        let lease = settings.lease.as_millis();
        Self::play(site, &format!("sleeper {} {lease}", settings.concurrency))
    }

    pub(crate) fn start_four(site: &Site, settings: Settings) -> Result<Vec<Self>> {
        (0..4).map(|_| Self::start(site, settings)).collect()
    }
}
