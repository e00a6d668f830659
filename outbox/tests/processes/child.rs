//! Other processes: this binary again, running the same test in another role.

use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use crate::site::Site;
use crate::{debounce, soak, workers, workflow};

const ORDERS: &str = "PROCESSES_ORDERS";

/// Returns only in the parent.
pub(crate) fn play_if_asked() {
    let Ok(orders) = std::env::var(ORDERS) else {
        return;
    };
    std::thread::spawn(|| {
        // The parent is gone, and nobody else would end this process.
        std::io::stdin().lines().for_each(drop);
        std::process::exit(1);
    });
    let play = || {
        let (role, address) = orders.split_once('@').context("bad orders")?;
        let store = outbox::open(address)?;
        match role.split(' ').collect::<Vec<_>>()[..] {
            ["sleeper", concurrency, lease, is_listed] => {
                let settings = workers::Settings {
                    concurrency: concurrency.parse()?,
                    lease: Duration::from_millis(lease.parse()?),
                    is_listed: is_listed.parse()?,
                };
                workers::sleep(store, settings)
            }
            ["editor", seed, edits] => debounce::edit(&store, seed.parse()?, edits.parse()?),
            ["indexer"] => debounce::index(store),
            ["exporter"] => workflow::export(store),
            ["soak", role, ref folder @ ..] => soak::play(store, role, folder.join(" ").as_ref()),
            _ => bail!("there is no role {role:?}"),
        }
    };
    if let Err(error) = play() {
        eprintln!("a process has failed: {error:?}");
        std::process::exit(1);
    }
    std::process::exit(0);
}

/// Dropping it kills it.
pub(crate) struct Process(Child);

impl Process {
    pub(crate) fn play(site: &Site, role: &str) -> Result<Self> {
        let test = std::thread::current();
        let child = Command::new(std::env::current_exe()?)
            .arg(test.name().context("no test")?)
            .args(["--exact", "--include-ignored", "--nocapture"])
            .env(ORDERS, format!("{role}@{}", site.address))
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .spawn()?;
        Ok(Self(child))
    }

    /// Whether it has played its role to the end. Any other end is an error.
    pub(crate) fn has_finished(&mut self) -> Result<bool> {
        let status = self.0.try_wait()?;
        ensure!(status.is_none_or(|it| it.success()), "a process has failed");
        Ok(status.is_some())
    }

    /// Kills it, and starts another in its place.
    pub(crate) fn replace(&mut self, site: &Site, role: &str) -> Result<()> {
        self.signal("KILL")?;
        *self = Self::play(site, role)?;
        Ok(())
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

    /// A number from its `status` file, such as `VmRSS`. It needs Linux.
    pub(crate) fn status(&self, field: &str) -> Result<u64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.0.id()))?;
        let line = status.lines().find(|line| line.starts_with(field));
        let number = line.and_then(|line| line.split_whitespace().nth(1));
        Ok(number.with_context(|| format!("no {field}"))?.parse()?)
    }

    /// How many files and sockets it has open. It needs Linux.
    pub(crate) fn descriptors(&self) -> Result<u64> {
        Ok(std::fs::read_dir(format!("/proc/{}/fd", self.0.id()))?.count() as u64)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).ok();
    }
}
