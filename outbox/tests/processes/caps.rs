//! A cap on each group, while workers are killed, frozen and woken.

use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, ensure};
use outbox::prelude::*;
use outbox::{PolicyChange, Priority};

use crate::site::{Site, eventually};
use crate::workers::{NAME, Process, Settings};
use crate::{ledger, size};

const CAP: usize = 3;

pub(crate) fn no_group_passes_its_cap_while_workers_are_killed_and_frozen(
    site: &Site,
) -> Result<()> {
    let (groups, rounds, lease) = size((6, 4, 400), (200, 30, 1000));
    let settings = Settings {
        // Enough for every slot, so that only the caps hold jobs back.
        concurrency: groups * CAP / 4 + 4,
        lease: Duration::from_millis(lease),
        is_listed: true,
    };
    let (store, mut random) = (&site.store, fastrand::Rng::with_seed(16));
    ledger::start(site)?;
    store.set_policy(PolicyChange::new(NAME).group_concurrency(CAP as u32))?;
    let job = |n: usize, millis: u64| NewJob::new(NAME, millis.to_string()).group(format!("g{n}"));

    let mut workers = Process::start_four(site, settings)?;
    for round in 0..rounds {
        // A job of a higher priority takes the slot of a lapsed one, whose holder may yet wake.
        let jobs = (0..groups * 16).map(|n| {
            let priority = Priority::ALL[random.usize(..3)];
            job(n % groups, random.u64(20..lease / 2)).priority(priority)
        });
        store.put_all(jobs)?;
        eventually("jobs run, or have run", || {
            let counts = store.stats()?.counts;
            Ok(counts.processing > 0 || counts.total() == 0)
        })?;
        sleep(settings.lease / 2);
        let victim = random.usize(..workers.len());
        if round % 2 == 0 {
            workers[victim].signal("STOP")?;
            sleep(settings.lease * 3 / 2);
            workers[victim].signal("CONT")?;
        } else {
            workers[victim].signal("KILL")?;
            workers[victim] = Process::start(site, settings)?;
        }
    }
    eventually("all is done", || Ok(store.stats()?.counts.total() == 0))?;
    ensure!(store.stats()?.counts.dead == 0, "a job has died");

    store.put_all((0..groups * (CAP + 1)).map(|n| job(n % groups, 3_000_000)))?;
    eventually("every slot is used again", || {
        let groups = store.group_stats(None, groups)?;
        Ok(groups.iter().all(|it| it.counts.processing == CAP as u64))
    })?;
    drop(workers);

    let leases = ledger::leases(site)?;
    let peaks = ledger::peaks(&leases);
    let lapsed = leases.iter().filter(|lease| lease.has_lapsed).count();
    let highest = peaks.values().max();
    println!(
        "{} leases, {lapsed} lapsed or left; highest peak {highest:?}",
        leases.len()
    );
    assert_eq!(
        Vec::from_iter(peaks.into_values()),
        vec![CAP as i32; groups]
    );
    Ok(())
}
