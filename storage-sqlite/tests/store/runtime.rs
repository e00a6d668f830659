//! The store and its worker from one configuration.

use std::sync::Barrier;
use std::sync::mpsc::channel;

use anyhow::Result;
use storage_core::prelude::*;
use storage_core::worker::Until;
use storage_core::{ErrorKind, Prefix};
use storage_sqlite::database::Synchronous;
use storage_sqlite::{Runtime, RuntimeConfig, SqliteStore};

use crate::site::{NAME, Running, Site, failure, job};
use crate::support::{HOUR, Sql};

fn migrated() -> Result<(Site, RuntimeConfig)> {
    let site = Site::new()?;
    site.store()?;
    let config = RuntimeConfig::new(site.path());
    Ok((site, config))
}

#[test]
fn it_does_not_migrate() -> Result<()> {
    let site = Site::new()?;
    let mut config = RuntimeConfig::new(site.path());
    config.prefix = Prefix::new("mail_")?;
    site.store()?;
    let unmigrated = Runtime::open(config.clone());
    assert_eq!(failure(unmigrated), Some(ErrorKind::NotMigrated));

    let builder = SqliteStore::builder(site.path());
    let mail = builder.prefix(config.prefix.clone()).migrate()?;
    let id = Runtime::open(config)?.store().put(job(1))?.id;
    assert!(mail.job(id)?.is_some());
    Ok(())
}

#[test]
fn reads_and_writes_use_one_connection_in_the_configured_mode() -> Result<()> {
    let (_site, mut config) = migrated()?;
    for (mode, level) in [(Synchronous::Normal, 1), (Synchronous::Full, 2)] {
        config.synchronous = mode;
        let runtime = Runtime::open(config.clone())?;
        let store = runtime.store();
        store.write(|tx| tx.connection().run("CREATE TEMP TABLE mine AS SELECT 7"))?;
        store.read(|tx| {
            assert_eq!(tx.connection().integers("SELECT * FROM mine")?, [7]);
            assert_eq!(tx.connection().integers("PRAGMA synchronous")?, [level]);
            anyhow::Ok(())
        })?;
    }
    Ok(())
}

#[test]
fn the_worker_reserves_its_batch_for_its_lease_and_0_means_1() -> Result<()> {
    for (batch, reserved) in [(0, 1), (1, 1), (3, 3)] {
        let (_site, mut config) = migrated()?;
        (config.batch, config.lease) = (batch, Some(HOUR));
        let runtime = Runtime::open(config)?;
        let (store, (saw, seen)) = (runtime.store().clone(), channel());
        store.put_all((0..5).map(job))?;

        let worker = runtime.worker().handle(NAME, move |_, context| {
            let (stats, own) = (store.stats()?, store.job(context.id())?.unwrap());
            let left = own.lease_end.unwrap().since(stats.observed_at);
            Ok(saw.send((stats.counts.processing, left > HOUR / 2))?)
        });
        assert_eq!(worker.build()?.run_due()?.done, 5);
        assert_eq!(seen.recv()?, (reserved, true));
    }
    Ok(())
}

#[test]
fn handlers_run_side_by_side_and_share_the_connection() -> Result<()> {
    let (_site, mut config) = migrated()?;
    config.concurrency = 4;
    let runtime = Runtime::open(config)?;
    let (store, all_running) = (runtime.store().clone(), Barrier::new(4));
    store.put_all((0..8).map(job))?;

    let worker = runtime
        .worker()
        .handle(NAME, move |_, _| {
            all_running.wait();
            Ok(store.put(NewJob::new("follow.up", "")).map(drop)?)
        })
        .handle_in_transaction("follow.up", |_, _, _| Ok(()));
    let report = Running::start(worker.until(Until::Empty))?.join()??;
    assert_eq!((report.done, report.retried), (16, 0));
    Ok(())
}
