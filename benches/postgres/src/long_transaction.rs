//! The rate of a drain before and after many jobs have passed behind one open transaction.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bench_harness::Shape;

use crate::database::Database;
use crate::message::{Message, handled};
use crate::queues::Queue;
use crate::tuning::Tuning;

const JOBS: usize = 300_000;
/// The first and the last so many are timed.
const TIMED_JOBS: usize = 20_000;
const PUT_BATCH: usize = 1000;
/// A timed drain that takes longer is cut off, and its rate is that of the jobs it had run.
const TIMED_LIMIT: Duration = Duration::from_secs(60);
const PATIENCE: Duration = Duration::from_secs(900);

struct Drain {
    jobs: usize,
    time: Duration,
}

impl Drain {
    fn rate(&self) -> f64 {
        self.jobs as f64 / self.time.as_secs_f64()
    }

    fn cell(&self) -> String {
        let mark = if self.jobs < TIMED_JOBS { "*" } else { "" };
        format!("{:.0}{mark}", self.rate())
    }
}

pub fn run(queues: &[&dyn Queue]) -> Result<()> {
    println!(
        "The first and the last {TIMED_JOBS} of {JOBS} jobs behind one snapshot; jobs/s, \
         * cut off after {TIMED_LIMIT:?}\n"
    );
    println!("| queue | batch | first | last | last ÷ first |\n|---|--:|--:|--:|--:|");
    for &queue in queues {
        for batch in [1, 100] {
            let (first, last) = measure(queue, batch)?;
            let ratio = last.rate() / first.rate();
            let (name, first, last) = (queue.name(), first.cell(), last.cell());
            println!("| {name} | {batch} | {first} | {last} | {ratio:.2} |");
        }
    }
    println!();
    Ok(())
}

/// The jobs in between pass at the queue's own settings for throughput, or this would take hours.
fn measure(queue: &dyn Queue, batch: usize) -> Result<(Drain, Drain)> {
    let (timed, quick) = (queue.with_batch(batch), queue.tunings()[0]);
    let mut database = Database::create("long")?;
    queue.open(&mut database, timed, Shape::Plain)?.stop()?;
    let _snapshot = database.hold_snapshot()?;

    let mut pass =
        |tuning, put, wanted, limit| drain(queue, &mut database, tuning, put, wanted, limit);
    let first = pass(timed, TIMED_JOBS, TIMED_JOBS, TIMED_LIMIT)?;
    let between = JOBS - 2 * TIMED_JOBS;
    let wanted = between + TIMED_JOBS - first.jobs;
    let passed = pass(quick, between, wanted, PATIENCE)?.jobs;
    ensure!(passed >= wanted, "{} is stuck", queue.name());
    Ok((first, pass(timed, TIMED_JOBS, TIMED_JOBS, TIMED_LIMIT)?))
}

/// Puts `put` jobs, and runs new workers until `wanted` have run or `limit` has passed.
fn drain(
    queue: &dyn Queue,
    database: &mut Database,
    tuning: Tuning,
    put: usize,
    wanted: usize,
    limit: Duration,
) -> Result<Drain> {
    let mut open = queue.open(database, tuning, Shape::Plain)?;
    for batch in Vec::from_iter((0..put).map(Message::new)).chunks(PUT_BATCH) {
        open.put(batch)?;
    }
    if tuning.analyzed {
        database.analyze()?;
    }
    database.checkpoint()?;

    let (began, before) = (Instant::now(), handled());
    open.start()?;
    while handled() - before < wanted && began.elapsed() < limit {
        thread::sleep(Duration::from_millis(2));
    }
    let time = began.elapsed();
    open.stop()?;
    let jobs = handled() - before;
    Ok(Drain { jobs, time })
}
