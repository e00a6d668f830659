//! The time from a put to its handler in another process, and what an idle worker pays for it.

use std::io::{BufRead, BufReader, Read};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::sleep;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result};

use crate::job::Job;
use crate::queue::Queue;
use crate::task::{Figures, Task, Workload, figures};

/// Not a whole number of milliseconds, so that puts do not fall in step with a poll.
const PAUSE: Duration = Duration::from_micros(10_130);
/// How long the idle worker is watched, unless the puts take less.
const IDLE: Duration = Duration::from_secs(2);

static IS_SERVING: AtomicBool = AtomicBool::new(false);

fn now_in_nanos() -> u128 {
    let since = SystemTime::now().duration_since(UNIX_EPOCH);
    since.unwrap_or_default().as_nanos()
}

/// In the serving process, prints how many nanoseconds ago `payload` was stamped.
pub(crate) fn report_start(payload: &[u8]) {
    if IS_SERVING.load(Relaxed) {
        let (now, stamp) = (now_in_nanos(), String::from_utf8_lossy(payload));
        match stamp.trim_matches('"').parse::<u128>() {
            Ok(put) => println!("{}", now.saturating_sub(put)),
            Err(error) => println!("{error}"),
        }
    }
}

/// Works until standard input closes, so that it never outlives its parent.
pub(crate) fn serve(queue: &mut impl Queue, task: &Task) -> Result<Figures> {
    IS_SERVING.store(true, Relaxed);
    queue.start_worker(task)?;
    println!("ready");
    std::io::stdin().read_to_end(&mut Vec::new())?;
    Ok(Figures::new())
}

/// The CPU time of a process's threads. Linux only.
fn cpu_time(process: u32) -> Result<Duration> {
    let mut nanos = 0;
    for thread in std::fs::read_dir(format!("/proc/{process}/task"))? {
        let stat = std::fs::read_to_string(thread?.path().join("schedstat"))?;
        nanos += stat.split(' ').next().unwrap_or_default().parse::<u64>()?;
    }
    Ok(Duration::from_nanos(nanos))
}

pub(crate) fn measure(queue: &mut impl Queue, task: &Task) -> Result<Figures> {
    let serving = Task {
        workload: Workload::Serve,
        ..task.clone()
    };
    let mut arguments: Vec<_> = std::env::args().skip(1).collect();
    arguments.pop();
    let mut worker = Command::new(std::env::current_exe()?)
        .args(arguments)
        .arg(serde_json::to_string(&serving)?)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    let mut lines = BufReader::new(worker.stdout.take().context("no pipe")?).lines();
    lines.next().context("the worker did not start")??;

    let idle = IDLE.min(PAUSE * task.jobs as u32);
    sleep(idle / 4);
    let before = cpu_time(worker.id())?;
    sleep(idle);
    let burned = cpu_time(worker.id())?.saturating_sub(before);

    for _ in 0..task.jobs {
        queue.put(Job::plain(format!("{:098}", now_in_nanos())))?;
        sleep(PAUSE);
    }
    let delay = |line: std::io::Result<String>| anyhow::Ok(line?.parse::<f64>()? / 1e6);
    let delays = lines.by_ref().take(task.jobs).map(delay);
    let mut delays = delays.collect::<Result<Vec<_>>>()?;
    worker.wait()?;
    anyhow::ensure!(delays.len() == task.jobs, "the worker ended early");

    delays.sort_by(f64::total_cmp);
    let percentile = |percent: usize| delays[(delays.len() * percent).div_ceil(100) - 1];
    Ok(figures([
        ("median, ms", percentile(50)),
        ("p99, ms", percentile(99)),
        ("idle, % of a core", 100.0 * burned.div_duration_f64(idle)),
    ]))
}
