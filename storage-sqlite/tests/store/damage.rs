//! Rows and files that another program has damaged.

use anyhow::Result;
use storage_core::prelude::*;
use storage_core::worker::{Until, Worker};
use storage_core::{Cancelled, ErrorKind};
use storage_sqlite::SqliteStore;

use crate::site::{NAME, Running, Site, failure, finish_due, job, payloads};
use crate::support::{Sql, dead_letters, queued};

const DAMAGE: [&str; 9] = [
    "headers = x'ff'",
    "priority = 9",
    "attempts = -1",
    "attempts = 9223372036854775807",
    "lapses = -1",
    "due = -1",
    "due = 9223372036854775807",
    "job_group = ''",
    "job_group = CAST(x'ff' AS TEXT)",
];

fn damage(site: &Site, change: &str) -> Result<()> {
    let sql = format!("UPDATE outbox_jobs SET {change} WHERE payload = CAST('0' AS BLOB)");
    site.connect()?.run(&sql)
}

#[test]
fn when_the_oldest_of_100_rows_cannot_be_read_the_other_99_run() -> Result<()> {
    for (n, change) in DAMAGE.into_iter().enumerate() {
        let site = Site::new()?;
        let store = site.store()?;
        // The damaged job may also be what the others wait for.
        let jobs = (0..100).map(|number| match n % 2 {
            0 => job(number),
            _ => job(number).ordering_key("line"),
        });
        let oldest = store.put_all(jobs)?[0].id;
        damage(&site, change)?;
        assert_eq!(payloads(&store)?.len(), 100, "{change}");

        let worker = Worker::builder(store.clone()).handle(NAME, |_, _| Ok(()));
        let report = Running::start(worker.until(Until::Idle))?.join()??;

        assert_eq!((report.done, queued(&store)?), (99, 0), "{change}");
        let letters = dead_letters(&store)?;
        assert_eq!(Vec::from_iter(letters.iter().map(|it| it.job.id)), [oldest]);
        assert_eq!(letters[0].job.payload, b"0");
        assert!(letters[0].reason.as_str().contains("cannot be read"));

        // A replay resets some columns. With any other it dies again, and stops nothing.
        store.replay(letters[0].id)?;
        assert_eq!(finish_due(&store)? + dead_letters(&store)?.len(), 1);
    }
    Ok(())
}

#[test]
fn a_row_of_no_valid_kind_can_be_counted_listed_and_cancelled() -> Result<()> {
    for change in ["name = ''", "name = CAST(x'ff00' AS TEXT)", "version = -1"] {
        let site = Site::new()?;
        let store = site.store()?;
        let damaged = store.put_all([job(0), job(1)])?[0].id;
        damage(&site, change)?;

        assert_eq!(finish_due(&store)?, 1, "{change}");
        assert_eq!((queued(&store)?, payloads(&store)?), (1, vec!["0".into()]));
        assert_eq!(store.cancel(damaged, false)?, Cancelled::Removed);
        assert_eq!(queued(&store)?, 0);
    }
    Ok(())
}

#[test]
fn a_corrupt_file_ends_the_worker_with_that_error() -> Result<()> {
    let site = Site::new()?;
    site.store()?.put_all((0..100).map(job))?;
    let sql = "SELECT (rootpage - 1) * page_size FROM sqlite_schema, pragma_page_size
               WHERE name = 'outbox_jobs'";
    let root = site.connect()?.integers(sql)?[0] as usize;
    let mut bytes = std::fs::read(site.path())?;
    bytes[root..root + 100].fill(0xff);
    std::fs::write(site.path(), bytes)?;

    let store = SqliteStore::open(site.path())?;
    let worker = Running::start(Worker::builder(store.clone()).handle(NAME, |_, _| Ok(())))?;
    assert_eq!(failure(worker.join()?), Some(ErrorKind::Corrupt));
    assert_eq!(failure(store.put(job(1))), Some(ErrorKind::Corrupt));
    Ok(())
}
