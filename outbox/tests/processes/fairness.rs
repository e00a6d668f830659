//! One tenant's single job, beside another's backlog.

use std::sync::mpsc::channel;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use outbox::PolicyChange;
use outbox::prelude::*;
use outbox::worker::Worker;

use crate::site::Site;
use crate::size;
use crate::workers::NAME;

pub(crate) fn one_job_gets_past_a_large_backlog(site: &Site) -> Result<()> {
    // Even the small size is more than one poll or claim reads.
    for _ in 0..size(22, 1000) {
        let large = (0..1000).map(|_| NewJob::new(NAME, "").group("large"));
        site.store.put_all(large)?;
    }
    site.store.set_policy(PolicyChange::new(NAME).fair(true))?;
    check(site, "fair")?;
    site.store
        .set_policy(PolicyChange::new(NAME).group_concurrency(3))?;
    check(site, "fair, with a cap")
}

/// A worker claims one job at a time, and its handler waits to be let go.
fn check(site: &Site, policy: &str) -> Result<()> {
    let small = || NewJob::new(NAME, "small");
    let (start, starts) = channel();
    let worker = Worker::builder(site.store.clone()).handle(NAME, move |payload, _| {
        let (go_on, told) = channel::<()>();
        start.send((payload.to_vec(), go_on))?;
        told.recv().ok();
        Ok(())
    });
    let worker = worker.build()?;
    let control = worker.control();
    site.store.put(small())?;
    let mut put_at = Instant::now();
    let running = std::thread::spawn(|| worker.run());

    let next = || starts.recv_timeout(Duration::from_secs(300));
    let later_jobs = [small().group("small"), small(), small().group("a")];
    let mut later_jobs = later_jobs.into_iter();
    loop {
        let mut claims = 1;
        while next()?.0 != b"small" {
            claims += 1;
            ensure!(claims <= 2, "{policy}: a job was in neither of two claims");
        }
        println!("{policy}: in claim {claims}, after {:?}", put_at.elapsed());
        // The next is put while a job of the backlog runs.
        let _running = next()?;
        let Some(job) = later_jobs.next() else {
            control.drain();
            break;
        };
        site.store.put(job)?;
        put_at = Instant::now();
    }
    ensure!(running.join().is_ok_and(|report| report.is_ok()));
    Ok(())
}
