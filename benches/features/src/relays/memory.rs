//! The peak memory of a process that relays a long queue. Only Linux tells that.

use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use outbox::relay::http::Webhooks;
use outbox::relay::nats::JetStream;
use tokio::runtime::Runtime;

use super::receiver::Receiver;
use super::{broker, drain, endpoint, jobs};
use crate::site::{Engine, Site};

/// With the outbox's address, this makes the program a relay: to the URL in `URL`, or else to NATS.
pub(crate) const RELAY: &str = "OUTBOX_BENCH_RELAY";
const URL: &str = "OUTBOX_BENCH_URL";

const JOBS: usize = 1_000_000;

pub(crate) fn run(engine: Engine) -> Result<()> {
    let (runtime, receiver) = (Runtime::new()?, Receiver::new()?);
    let relay_all = |sink: &str, url: Option<String>| {
        let mut site = Site::new(engine)?;
        site.fill(jobs(JOBS, 200))?;
        site.settle()?;
        let mut command = Command::new(std::env::current_exe()?);
        let ended = command
            .env(RELAY, &site.address)
            .envs(url.map(|it| (URL, it)))
            .output()?;
        ensure!(ended.status.success(), "{ended:?}");
        print!("{engine:?}, {sink}: {}", String::from_utf8(ended.stdout)?);
        Ok(())
    };
    relay_all("http", Some(receiver.listen(Duration::ZERO)?))?;
    ensure!(receiver.counted() == JOBS, "requests are missing");
    runtime.block_on(broker::with_stream(JOBS, async |_| relay_all("nats", None)))
}

pub(crate) fn relay(address: &str) -> Result<()> {
    let store = outbox::open(address)?;
    let done = Runtime::new()?.block_on(async {
        match std::env::var(URL) {
            Ok(url) => drain(&store, Webhooks::to(endpoint(&url)?)?).await,
            Err(_) => drain(&store, JetStream::new(broker::connect().await?)).await,
        }
    })?;
    let status = std::fs::read_to_string("/proc/self/status")?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
    let kib: f64 = peak
        .context("no peak")?
        .trim_end_matches("kB")
        .trim()
        .parse()?;
    println!("{done} jobs relayed in at most {:.0} MiB", kib / 1024.0);
    Ok(())
}
