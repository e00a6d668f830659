//! Several outboxes in one file.

use std::time::Duration;

use anyhow::{Result, bail};
use storage_core::prelude::*;
use storage_core::worker::{Failure, Route, Worker};
use storage_core::{DeadFilter, ErrorKind, Event, JobFilter, Paging, Prefix, RanNow, Target};
use storage_sqlite::{Source, SqliteStore};

use crate::site::{NAME, Site, failure, finish_due, job, payloads};
use crate::support::{HOUR, Sql, dead_letters, queued};

fn outbox(source: impl Into<Source>, prefix: &str) -> Result<SqliteStore> {
    let prefix = Prefix::new(prefix)?;
    Ok(SqliteStore::builder(source).prefix(prefix).migrate()?)
}

/// Uses every table.
fn exercise(store: &SqliteStore) -> Result<()> {
    let later = store.put(job("later").due(HOUR).unique_key("key").group("group"))?;
    store.put_all([job(1).ordering_key("line"), job(2).ordering_key("line")])?;
    store.publish(Event::new("1", "paid", "").targets([Target::new("hook", "a")]))?;
    assert!(later.created && store.pause(NAME)? && store.resume(NAME)?);
    assert_eq!(store.run_now(later.id)?, RanNow::Due);
    let mut worker = Worker::builder(store.clone())
        .handle(NAME, |_, _| Ok(()))
        .handle(Route::deliveries("hook", "paid", 1), |_, _| {
            Err(Failure::permanent("refused"))
        })
        .dispatch_fanout()
        .build()?;
    assert_eq!(worker.run_due()?.done, 3);
    assert_eq!(store.replay_all(DeadFilter::all())?.total()?, 1);
    assert_eq!(worker.run_due()?.dead, 1);
    assert!(store.purge(dead_letters(store)?[0].id)?);
    assert_eq!(store.prune_keys(Duration::ZERO)?.total()?, 2);
    assert_eq!(queued(store)?, 0);
    Ok(())
}

#[test]
fn a_prefix_names_every_table_and_index() -> Result<()> {
    let longest = "a".repeat(24);
    for prefix in ["mail_", "_", "select", "outbox", "outbox_outbox_", &longest] {
        let site = Site::new()?;
        exercise(&outbox(site.path(), prefix)?)?;

        let sql = "SELECT name FROM sqlite_schema WHERE sql IS NOT NULL";
        let names = site.connect()?.texts(sql)?;
        assert!(names.contains(&format!("{prefix}migrations")), "{names:?}");
        assert!(names.iter().all(|it| it.starts_with(prefix)), "{names:?}");
        let default = SqliteStore::open(site.path());
        assert_eq!(failure(default), Some(ErrorKind::NotMigrated));
    }
    Ok(())
}

#[test]
fn two_outboxes_on_one_connection_share_nothing() -> Result<()> {
    let site = Site::new()?;
    let database = site.database().pool_size(1).open()?;
    let mail = outbox(database.clone(), "mail_")?;
    let billing = outbox(database, "billing_")?;
    let first = mail.put(job("mail 1").unique_key("key").ordering_key("line"))?;
    mail.put(job("mail 2"))?;
    mail.pause(NAME)?;

    exercise(&billing)?;
    assert_eq!(billing.job(first.id)?, None);
    let cursor = mail.jobs(JobFilter::all(), Paging::limit(1))?.next;
    let page = billing.jobs(JobFilter::all(), Paging::limit(1).after(cursor));
    assert_eq!(failure(page), Some(ErrorKind::Invalid));

    assert_eq!(payloads(&mail)?, ["mail 1", "mail 2"]);
    assert_eq!(finish_due(&mail)?, 0);
    mail.resume(NAME)?;
    assert_eq!(finish_due(&mail)?, 2);
    Ok(())
}

#[test]
fn one_transaction_puts_into_two_outboxes() -> Result<()> {
    let site = Site::new()?;
    let (mail, billing) = (site.store()?, outbox(site.path(), "billing_")?);
    for keep in [true, false] {
        let result = mail.write(|tx| {
            tx.put(job(format!("mail {keep}")))?;
            billing
                .on(tx.connection())
                .put(job(format!("bill {keep}")))?;
            if !keep {
                bail!("undone");
            }
            Ok(())
        });
        assert_eq!(result.is_ok(), keep);
    }
    assert_eq!(payloads(&mail)?, ["mail true"]);
    assert_eq!(payloads(&billing)?, ["bill true"]);
    Ok(())
}
