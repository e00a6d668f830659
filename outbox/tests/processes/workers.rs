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
    pub(crate) is_listed: bool,
}

/// A job's payload is the milliseconds that it takes.
pub(crate) fn sleep(store: AnyStore, settings: Settings) -> Result<()> {
    let mut worker = Worker::builder(store)
        .concurrency(settings.concurrency)
        .batch(32)
        .lease(settings.lease)
        .timeout(Duration::from_secs(3600))
        .max_lapses(1000)
        .handle(NAME, |payload, _| {
            std::thread::sleep(Duration::from_millis(str::from_utf8(&payload)?.parse()?));
            Ok(())
        });
    if !settings.is_listed {
        worker = worker.unlisted();
    }
    Ok(worker.build()?.run().map(drop)?)
}

impl Process {
    pub(crate) fn start(site: &Site, settings: Settings) -> Result<Self> {
        let Settings {
            concurrency,
            lease,
            is_listed,
        } = settings;
        let lease = lease.as_millis();
        Self::play(site, &format!("sleeper {concurrency} {lease} {is_listed}"))
    }

    pub(crate) fn start_four(site: &Site, settings: Settings) -> Result<Vec<Self>> {
        (0..4).map(|_| Self::start(site, settings)).collect()
    }
}
