//! One rate over four processes.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use outbox::prelude::*;
use outbox::{Limit, PolicyChange, Rate};

use crate::site::{Site, eventually};
use crate::workers::{NAME, Process, Settings};
use crate::{is_full_size, ledger, size};

const PER_SECOND: i64 = 100;
const INTERVAL_MILLIS: i64 = 1000 / PER_SECOND;
const SETTINGS: Settings = Settings {
    concurrency: 4,
    lease: Duration::from_secs(60),
    // A listed worker writes its entry every 10 s, whether or not it waits.
    is_listed: false,
};

pub(crate) fn no_span_passes_the_rate_and_waiting_writes_nothing(site: &Site) -> Result<()> {
    let (store, jobs) = (&site.store, PER_SECOND * size(1, 60));
    ledger::start(site)?;
    store.set_policy(PolicyChange::new(NAME).rate(Rate::per_second(PER_SECOND as u32)?))?;
    let workers = Process::start_four(site, SETTINGS)?;
    let put = |jobs| store.put_all((0..jobs).map(|_| NewJob::new(NAME, "0")));
    put(jobs)?;
    // Asking all the while would take the workers' CPU time.
    watch_cpu("working", &workers, Duration::from_secs(size(1, 60)))?;
    eventually("all is done", || Ok(store.stats()?.counts.total() == 0))?;

    // By the store's clock, a lease began its length before its end.
    let mut starts = Vec::from_iter(ledger::leases(site)?.iter().map(|it| it.first_end));
    starts.sort_unstable();
    assert_eq!(starts.len() as i64, jobs);
    for (first, from) in starts.iter().enumerate() {
        for (held, to) in (1..).zip(&starts[first..]) {
            let most = 1 + 1 + (to - from) / INTERVAL_MILLIS;
            ensure!(held <= most, "{held} starts in {} ms", to - from);
        }
    }
    let permits = 1 + (starts[starts.len() - 1] - starts[0]) / INTERVAL_MILLIS;
    println!("{jobs} of {permits} permits used");

    store.set_policy(PolicyChange::new(NAME).rate(Rate::new(1, Duration::from_secs(3600))?))?;
    // By then every worker has polled, unless the machine has stalled it; then it is not waiting.
    sleep(Duration::from_millis(1100));
    put(1000)?;
    eventually("the rate holds the jobs back", || {
        let kind = store.stats()?.kinds.pop_first().map(|(_, it)| it);
        Ok(kind.is_some_and(|it| it.held_by == Some(Limit::Rate) && it.counts.processing == 0))
    })?;
    let before = ledger::writes(site)?;
    watch_cpu(
        "waiting",
        &workers,
        Duration::from_millis(size(1200, 30_000)),
    )?;
    assert_eq!(ledger::writes(site)?, before);
    Ok(())
}

/// Waits for `time`. At full size, prints the largest share of a core that a worker took.
fn watch_cpu(doing: &str, workers: &[Process], time: Duration) -> Result<()> {
    let measured = if is_full_size() { workers } else { &[] };
    let times = || {
        measured
            .iter()
            .map(Process::cpu_time)
            .collect::<Result<Vec<_>>>()
    };
    let (before, began) = (times()?, Instant::now());
    sleep(time);
    let used = times()?.into_iter().zip(before);
    let most = used
        .map(|(after, before)| after.saturating_sub(before))
        .max();
    if let Some(most) = most {
        let percent = 100.0 * most.div_duration_f64(began.elapsed());
        println!("while {doing}, the busiest worker took {percent:.3}% of a core");
    }
    Ok(())
}
