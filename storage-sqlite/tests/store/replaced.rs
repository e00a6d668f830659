//! A store whose files are removed under it.

use anyhow::Result;
use storage_core::ErrorKind;
use storage_core::prelude::*;
use storage_core::worker::Worker;

use crate::site::{NAME, Running, Site, failure, job, payloads};
use crate::support::{HOUR, queued, wait_until};

#[test]
fn a_waiting_worker_ends_and_says_why_without_a_poll() -> Result<()> {
    for name in ["shop.db", "shop.db-wal", "shop.db-shm"] {
        let site = Site::new()?;
        let store = site.store()?;
        let worker = Worker::builder(store.clone()).handle(NAME, |_, _| Ok(()));
        let worker = Running::start(worker.poll(HOUR))?;
        store.put(job(""))?;
        wait_until("the job is done", || Ok(queued(&store)? == 0))?;

        std::fs::remove_file(site.beside(name))?;
        let error = worker.join()?.unwrap_err();
        assert!(!error.is_retryable());
        assert!(
            error.to_string().contains(&format!("{name}\" was removed")),
            "{error}"
        );
    }
    Ok(())
}

#[test]
fn a_put_on_the_applications_connection_is_refused_too() -> Result<()> {
    let site = Site::new()?;
    let (store, mut conn) = (site.store()?, site.connect()?);
    store.on(&mut conn).put(job("before"))?;
    std::fs::remove_file(site.beside("shop.db-shm"))?;
    let after = store.on(&mut conn).put(job("after"));
    assert_eq!(failure(after), Some(ErrorKind::Misuse));
    drop((conn, store));
    assert_eq!(payloads(&site.store()?)?, ["before"]);
    Ok(())
}
