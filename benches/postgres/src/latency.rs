//! One job at a time: its put, and the wait until an idle worker starts it.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bench_harness::Shape;

use crate::database::Database;
use crate::message::{Message, handled, last_start};
use crate::options::Options;
use crate::queues::{OpenQueue, Queue};
use crate::samples::Samples;
use crate::tuning::{IDLE_POLL, Tuning};

/// Jobs that are not timed, while connections open and statements are prepared.
const WARM_UP: usize = 20;
const PATIENCE: Duration = Duration::from_secs(30);

pub fn single_put(options: &Options, queues: &[&dyn Queue]) -> Result<()> {
    let title = "One put with its commit, and no worker";
    compare(
        title,
        queues,
        options.rounds(4),
        options.jobs(500),
        time_puts,
    )
}

pub fn wake(options: &Options, queues: &[&dyn Queue]) -> Result<()> {
    // Our listener looks more often for half a second after a notification, so both cases are timed.
    // The shorter pause is long enough for every queue to commit the last outcome.
    for (millis, rounds, jobs) in [(12, 2, 500), (600, 1, 40)] {
        let title = format!(
            "From just before a put to its handler, in a worker with its own connections that has \
             been idle for {millis} ms. Notifications are on; ours polls every 1s, and the peers \
             every {IDLE_POLL:?}"
        );
        let measure =
            |queue: &dyn Queue, jobs| time_wake_ups(queue, jobs, Duration::from_millis(millis));
        compare(
            &title,
            queues,
            options.rounds(rounds),
            options.jobs(jobs),
            measure,
        )?;
    }
    Ok(())
}

/// The queues take turns, and each is compared with the first over the times of all rounds.
fn compare(
    title: &str,
    queues: &[&dyn Queue],
    rounds: usize,
    jobs: usize,
    measure: impl Fn(&dyn Queue, usize) -> Result<Vec<Duration>>,
) -> Result<()> {
    let mut all: Vec<_> = queues.iter().map(|_| Samples::default()).collect();
    for _ in 0..rounds {
        for (&queue, millis) in queues.iter().zip(&mut all) {
            for time in &measure(queue, WARM_UP + jobs)?[WARM_UP..] {
                millis.add(time.as_secs_f64() * 1000.0);
            }
        }
    }
    println!("{title}; ms, over {} jobs\n", rounds * jobs);
    println!("| queue | median | it ÷ ours | p99 | it ÷ ours |\n|---|--:|--:|--:|--:|");
    for (queue, millis) in queues.iter().zip(&all) {
        let [median, p99] = [0.5, 0.99].map(|share| {
            let (its, ours) = (millis.quantile(share), all[0].quantile(share));
            format!("{its:.2} | {:.2}", its / ours)
        });
        println!("| {} | {median} | {p99} |", queue.name());
    }
    println!();
    Ok(())
}

fn time_puts(queue: &dyn Queue, jobs: usize) -> Result<Vec<Duration>> {
    let mut database = Database::create("put")?;
    let mut producer = queue.open(&mut database, Tuning::idle(), Shape::Plain)?;
    database.checkpoint()?;
    let mut times = Vec::new();
    for message in (0..jobs).map(Message::new) {
        let began = Instant::now();
        producer.put_one(message)?;
        times.push(began.elapsed());
    }
    producer.stop()?;
    Ok(times)
}

fn time_wake_ups(queue: &dyn Queue, jobs: usize, idle: Duration) -> Result<Vec<Duration>> {
    let mut database = Database::create("wake")?;
    let mut producer = queue.open(&mut database, Tuning::idle(), Shape::Plain)?;
    let mut worker = queue.open(&mut database, Tuning::idle(), Shape::Plain)?;
    database.checkpoint()?;
    worker.start()?;
    let mut times = Vec::new();
    for number in 0..jobs {
        let idle = if number < WARM_UP {
            Duration::ZERO
        } else {
            idle
        };
        // Irregular, so that puts do not fall in step with a timer.
        thread::sleep(idle + Duration::from_micros(number as u64 * 1373 % 5000));
        times.push(time_wake_up(&mut *producer, Message::new(number))?);
    }
    worker.stop()?;
    producer.stop()?;
    Ok(times)
}

fn time_wake_up(producer: &mut dyn OpenQueue, message: Message) -> Result<Duration> {
    let (before, began) = (handled(), Instant::now());
    producer.put_one(message)?;
    while handled() == before {
        ensure!(began.elapsed() < PATIENCE, "the worker does not wake");
        thread::sleep(Duration::from_millis(2));
    }
    Ok(last_start() - began)
}
