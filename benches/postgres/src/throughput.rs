//! Batched put, then drain. A trial picks each queue's best settings, and the queues then take turns.

use anyhow::{Context, Result};
use bench_harness::Shape;

use crate::backlog::{PUT_BATCH, Rates, measure};
use crate::options::Options;
use crate::queues::Queue;
use crate::samples::Samples;
use crate::tuning::Tuning;

const JOBS: usize = 50_000;
const TRIAL_JOBS: usize = 20_000;
const ROUNDS: usize = 5;

/// Each queue is compared with the first.
pub fn run(options: &Options, queues: &[&dyn Queue]) -> Result<()> {
    let (jobs, rounds) = (options.jobs(JOBS), options.rounds(ROUNDS));
    let mut tuned = Vec::new();
    for &queue in queues {
        let tuning = best_tuning(queue, options.jobs(TRIAL_JOBS))?;
        tuned.push((queue, tuning, Samples::default(), Samples::default()));
    }
    for _ in 0..rounds {
        for (queue, tuning, put, drain) in &mut tuned {
            let rates = measure(*queue, *tuning, Shape::Plain, jobs)?;
            put.add(rates.put);
            drain.add(rates.drain);
        }
    }

    println!("{jobs} jobs, put {PUT_BATCH} a transaction; jobs/s, median (range) of {rounds}\n");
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

fn best_tuning(queue: &dyn Queue, jobs: usize) -> Result<Tuning> {
    let mut trials = Vec::new();
    for tuning in queue.tunings() {
        let Rates { put, drain } = measure(queue, tuning, Shape::Plain, jobs)?;
        eprintln!(
            "trial: {}, {tuning}: put {put:.0}, drain {drain:.0}",
            queue.name()
        );
        trials.push((tuning, drain));
    }
    let best = trials.into_iter().max_by(|a, b| a.1.total_cmp(&b.1));
    Ok(best.context("the queue has no settings to try")?.0)
}
