//! Worker processes: this binary again, running the same test.

use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use outbox::worker::Worker;

use crate::site::Site;

pub(crate) const NAME: &str = "work";
const ORDERS: &str = "TENANTS_WORKER";

#[derive(Clone, Copy, Debug)]
pub(crate) struct Settings {
    pub(crate) concurrency: usize,
    pub(crate) lease: Duration,
}

/// Returns only in the parent. A job's payload is the milliseconds that it takes.
pub(crate) fn work_if_asked() {
    let Ok(orders) = std::env::var(ORDERS) else {
        return;
    };
    std::thread::spawn(|| {
        // The parent is gone, and nobody else would end this process.
        std::io::stdin().lines().for_each(drop);
        std::process::exit(1);
    });
    let work = || {
        let [concurrency, lease, address] = orders.splitn(3, ' ').collect::<Vec<_>>()[..] else {
            anyhow::bail!("bad orders");
        };
        let worker = Worker::builder(outbox::open(address)?)
            .concurrency(concurrency.parse()?)
            .batch(32)
            .lease(Duration::from_millis(lease.parse()?))
            .timeout(Duration::from_secs(3600))
            .max_lapses(1000)
            .handle(NAME, |payload, _| {
                std::thread::sleep(Duration::from_millis(str::from_utf8(&payload)?.parse()?));
                Ok(())
            });
        Ok(worker.build()?.run()?)
    };
    eprintln!("a worker has ended: {:?}", work());
    std::process::exit(1);
}

/// Dropping it kills it.
pub(crate) struct Process(Child);

impl Process {
    pub(crate) fn start(site: &Site, settings: Settings) -> Result<Self> {
        let (test, lease) = (std::thread::current(), settings.lease.as_millis());
        let child = Command::new(std::env::current_exe()?)
            .arg(test.name().context("no test")?)
            .args(["--exact", "--include-ignored", "--nocapture"])
            .env(
                ORDERS,
                format!("{} {lease} {}", settings.concurrency, site.address),
            )
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .spawn()?;
        Ok(Self(child))
    }

    pub(crate) fn start_four(site: &Site, settings: Settings) -> Result<Vec<Self>> {
        (0..4).map(|_| Self::start(site, settings)).collect()
    }

    pub(crate) fn signal(&mut self, signal: &str) -> Result<()> {
        ensure!(self.0.try_wait()?.is_none(), "a worker ended by itself");
        let kill = format!("kill -{signal} {}", self.0.id());
        ensure!(Command::new("sh").args(["-c", &kill]).status()?.success());
        Ok(())
    }

    /// The CPU time of its threads that are still there. It needs Linux.
    pub(crate) fn cpu_time(&self) -> Result<Duration> {
        let mut nanos = 0;
        for thread in std::fs::read_dir(format!("/proc/{}/task", self.0.id()))? {
            let figures = std::fs::read_to_string(thread?.path().join("schedstat"))?;
            nanos += figures.split(' ').next().unwrap_or("").parse::<u64>()?;
        }
        Ok(Duration::from_nanos(nanos))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).ok();
    }
}
