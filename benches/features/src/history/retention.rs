//! Storage and memory, as jobs pass at a steady rate through a short history.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use outbox::prelude::*;
use outbox::worker::Worker;

use super::site_with_history;
use crate::NAME;
use crate::site::Engine;

const JOBS: usize = 1_000_000;
const PUT_BATCH: usize = 500;
const AGE: Duration = Duration::from_secs(2);

/// The resident memory of this process, which has the producer and the worker. Linux only.
fn memory_kib() -> Result<u64> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:"));
    Ok(line
        .context("no VmRSS")?
        .trim_end_matches("kB")
        .trim()
        .parse()?)
}

pub(crate) fn run(engine: Engine) -> Result<()> {
    // PostgreSQL reuses space after autovacuum, which comes once a minute. So that run takes several.
    let per_second = match engine {
        Engine::Sqlite => 20_000.0,
        Engine::Postgres => 3000.0,
    };
    let mut site = site_with_history(engine, AGE)?;
    let worker = Worker::builder(site.store.clone()).batch(PUT_BATCH);
    let worker = worker.handle(NAME, |payload, context| {
        context.set_result(&payload[..]);
        Ok(())
    });
    let worker = worker.build()?;
    let (control, worker) = (worker.control(), std::thread::spawn(|| worker.run()));

    println!("\n### {per_second} jobs a second through a history of {AGE:?} on {engine:?}\n");
    println!("| jobs so far | storage, MiB | memory, MiB |\n|--:|--:|--:|");
    let began = Instant::now();
    for put in (PUT_BATCH..=JOBS).step_by(PUT_BATCH) {
        site.fill(vec![NewJob::new(NAME, [b'x'; 100]); PUT_BATCH])?;
        let planned = Duration::from_secs_f64(put as f64 / per_second);
        std::thread::sleep(planned.saturating_sub(began.elapsed()));
        if put % (JOBS / 10) == 0 {
            println!(
                "| {put} | {} | {} |",
                site.bytes()? >> 20,
                memory_kib()? >> 10
            );
        }
    }
    control.drain();
    let report = worker
        .join()
        .map_err(|_| anyhow!("the worker panicked"))??;
    let behind = JOBS - usize::try_from(report.done)?;
    ensure!(behind < JOBS / 100, "the worker fell {behind} jobs behind");
    Ok(())
}
