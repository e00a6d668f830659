//! How soon a process hears of a job's end in another, beside how soon that one heard of the put.

use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, bail};
use outbox::Waited;
use outbox::prelude::*;
use outbox::worker::Worker;

use super::{DAY, site_with_history};
use crate::site::Engine;
use crate::{NAME, median};

/// Makes this program the worker of the outbox that it names.
pub(crate) const SERVE: &str = "BENCH_SERVE";

const JOBS: usize = 301;

/// Between jobs and within each, so that both sides are asleep when they are woken.
const PAUSE: Duration = Duration::from_micros(10_130);

fn now_in_micros() -> f64 {
    let since = SystemTime::now().duration_since(UNIX_EPOCH);
    since.unwrap_or_default().as_secs_f64() * 1e6
}

/// Each job's result says when its handler began and ended. Works until standard input closes.
pub(crate) fn serve(address: &str) -> Result<()> {
    let worker = Worker::builder(outbox::open(address)?).handle(NAME, |_, context| {
        let began = now_in_micros();
        sleep(PAUSE);
        context.set_result(format!("{began} {}", now_in_micros()));
        Ok(())
    });
    let worker = worker.build()?;
    let control = worker.control();
    std::thread::spawn(move || {
        std::io::stdin().lines().for_each(drop);
        control.drain();
    });
    Ok(worker.run().map(drop)?)
}

pub(crate) fn run(engine: Engine) -> Result<()> {
    let site = site_with_history(engine, DAY)?;
    let mut worker = Command::new(std::env::current_exe()?)
        .env(SERVE, &site.address)
        .stdin(Stdio::piped())
        .spawn()?;
    let (mut wakes, mut ends) = (Vec::new(), Vec::new());
    for _ in 0..JOBS {
        sleep(PAUSE);
        let put_at = now_in_micros();
        let id = site.store.put(NewJob::new(NAME, ""))?.id;
        let Waited::Ended(record) = site.store.wait_for(id, Duration::from_secs(30))? else {
            bail!("job {id} did not end");
        };
        let heard_at = now_in_micros();
        let result = String::from_utf8(record.result.context("no result")?)?;
        let (began, ended) = result.split_once(' ').context("a bad result")?;
        wakes.push(began.parse::<f64>()? - put_at);
        ends.push(heard_at - ended.parse::<f64>()?);
    }
    worker.wait()?;

    let (wake, end) = (median(wakes), median(ends));
    println!("\n### Median microseconds between two processes on {engine:?}\n");
    println!("| from a put to its handler | from a handler's end to its waiter | ratio |");
    println!(
        "|--:|--:|--:|\n| {wake:.0} | {end:.0} | {:.2} |",
        end / wake
    );
    Ok(())
}
