//! Batched put, then drain. A trial picks each queue's best settings, and the queues then take turns.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::database::Database;
use crate::queues::{Message, Queue, Tuning, handled};
use crate::samples::Samples;

const JOBS: usize = 50_000;
const TRIAL_JOBS: usize = 20_000;
const PUT_BATCH: usize = 1000;
const ROUNDS: usize = 5;
const PATIENCE: Duration = Duration::from_secs(300);

/// Jobs a second.
struct Rates {
    put: f64,
    drain: f64,
}

/// Each queue is compared with the first.
pub fn run(queues: &[&dyn Queue]) -> Result<()> {
    let mut tuned = Vec::new();
    for &queue in queues {
        let tuning = best_tuning(queue)?;
        tuned.push((queue, tuning, Samples::default(), Samples::default()));
    }
    for _ in 0..ROUNDS {
        for (queue, tuning, put, drain) in &mut tuned {
            let rates = measure(*queue, *tuning, JOBS)?;
            put.add(rates.put);
            drain.add(rates.drain);
        }
    }

    println!("{JOBS} jobs, put {PUT_BATCH} a transaction; jobs/s, median (range) of {ROUNDS}\n");
    println!("| queue | settings | put | ours ÷ it | drain | ours ÷ it |");
    println!("|---|---|--:|--:|--:|--:|");
    let (.., our_put, our_drain) = &tuned[0];
    for (queue, tuning, put, drain) in &tuned {
        println!(
            "| {} | {tuning} | {} | {:.2} | {} | {:.2} |",
            queue.name(),
            put.summary(0, 0.0),
            our_put.median() / put.median(),
            drain.summary(0, 0.0),
            our_drain.median() / drain.median(),
        );
    }
    println!();
    Ok(())
}

fn best_tuning(queue: &dyn Queue) -> Result<Tuning> {
    let mut trials = Vec::new();
    for tuning in queue.tunings() {
        let Rates { put, drain } = measure(queue, tuning, TRIAL_JOBS)?;
        eprintln!(
            "trial: {}, {tuning}: put {put:.0}, drain {drain:.0}",
            queue.name()
        );
        trials.push((tuning, drain));
    }
    let best = trials.into_iter().max_by(|a, b| a.1.total_cmp(&b.1));
    Ok(best.context("the queue has no settings to try")?.0)
}

fn measure(queue: &dyn Queue, tuning: Tuning, jobs: usize) -> Result<Rates> {
    let rate = |began: Instant| jobs as f64 / began.elapsed().as_secs_f64();
    let messages: Vec<_> = (0..jobs).map(Message::new).collect();
    let mut database = Database::create("throughput")?;
    let mut open = queue.open(&mut database, tuning)?;

    database.checkpoint()?;
    let began = Instant::now();
    for batch in messages.chunks(PUT_BATCH) {
        open.put(batch)?;
    }
    let put = rate(began);

    if tuning.analyzed {
        database.analyze()?;
    }
    database.checkpoint()?;
    let (began, before) = (Instant::now(), handled());
    open.start()?;
    // A job counts once its outcome is committed, not when its handler returns.
    while handled() - before < jobs || !open.is_empty(&mut database)? {
        ensure!(began.elapsed() < PATIENCE, "{} is stuck", queue.name());
        thread::sleep(Duration::from_millis(2));
    }
    let drain = rate(began);

    open.stop()?;
    let ran = handled() - before;
    ensure!(ran == jobs, "{} ran {ran} of {jobs} jobs", queue.name());
    Ok(Rates { put, drain })
}
