//! A job that takes its process down.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::Result;
use storage_core::prelude::*;
use storage_core::worker::{Until, Worker};
use storage_sqlite::SqliteStore;

use crate::child::{Child, FILE};
use crate::stage::Stage;
use crate::support::{dead_letters, queued};

const POISON: &str = "poison";

fn worker(child: Child) -> Result<()> {
    let store = SqliteStore::builder(FILE).clock(child.clone()).open()?;
    let worker = Worker::builder(store).observer(child.clone());
    let worker = worker.handle("image.resize", move |payload, _| {
        let job = str::from_utf8(&payload)?;
        if job == POISON {
            child.note("aborting", "");
            std::process::abort();
        }
        // Long enough to be running when the poison job strikes.
        std::thread::sleep(Duration::from_millis(2));
        child.note("done", job);
        Ok(())
    });
    let worker = worker.batch(32).concurrency(4).max_attempts(3);
    worker.until(Until::Empty).build()?.run()?;
    Ok(())
}

#[test]
fn only_the_job_that_aborts_its_process_becomes_a_dead_letter() -> Result<()> {
    // First of all, at the end of a batch, within one, and last of all.
    for place in [0, 31, 40, 99] {
        let mut stage = Stage::new(&[("worker", worker)])?;
        let store = stage.store()?;
        let healthy: Vec<_> = (0..99).map(|n| n.to_string()).collect();
        let mut jobs = healthy.clone();
        jobs.insert(place, POISON.to_owned());
        let receipts = store.put_all(jobs.into_iter().map(|it| NewJob::new("image.resize", it)))?;

        let mut crashes = 0;
        while queued(&store)? > 0 {
            let worker = stage.start("worker")?;
            crashes += usize::from(!stage.wait(worker)?.success());
            assert!(crashes <= 5, "the poison job outlives its 5 lapses");
        }

        assert_eq!((crashes, stage.details("aborting")?.len()), (5, 5));
        let done = HashSet::<_>::from_iter(stage.details("done")?);
        assert_eq!(done, HashSet::from_iter(healthy));
        let letters = dead_letters(&store)?;
        let dead: Vec<_> = letters.iter().map(|letter| letter.job.id).collect();
        assert_eq!(dead, [receipts[place].id]);
        assert!(letters[0].reason.as_str().contains("poison"), "{letters:?}");
    }
    Ok(())
}
