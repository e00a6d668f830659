//! The application's Diesel queries, in the store's transaction.

use anyhow::{Result, anyhow, bail};
use diesel::prelude::*;
use storage_core::prelude::*;
use storage_core::{AnyStore, ErrorKind};
use storage_sqlite::SqliteTx;

use crate::site::{ROLLBACKS, Site, failure, job, payloads};
use crate::support::{Sql, queued};

diesel::table! {
    orders (id) {
        id -> BigInt,
    }
}

fn place(tx: &mut SqliteTx, order: i64) -> Result<()> {
    let insert = diesel::insert_into(orders::table).values(orders::id.eq(order));
    insert.execute(tx.connection())?;
    tx.put(job(order))?;
    Ok(())
}

#[test]
fn rows_and_jobs_commit_together_or_not_at_all() -> Result<()> {
    let (site, store) = Site::shop()?;
    store.write(|tx| {
        place(tx, 1)?;
        assert_eq!((site.orders()?, queued(&store)?), (vec![], 0));
        anyhow::Ok(())
    })?;
    let repeated = store.write(|tx| place(tx, 2).and_then(|()| place(tx, 1)));

    assert!(repeated.unwrap_err().is::<diesel::result::Error>());
    assert_eq!(site.orders()?, [1]);
    assert_eq!(payloads(&store)?, ["1"]);
    Ok(())
}

#[test]
fn a_savepoint_undoes_its_own_rows_and_jobs() -> Result<()> {
    let (site, store) = Site::shop()?;
    store.write(|tx| {
        place(tx, 1)?;
        tx.savepoint(|tx| {
            place(tx, 2)?;
            let inner = tx.savepoint(|tx| -> Result<()> {
                place(tx, 3)?;
                tx.put(job("undone").unique_key("key").ordering_key("line"))?;
                bail!("out of stock")
            });
            assert_eq!(inner.unwrap_err().to_string(), "out of stock");
            place(tx, 4)
        })?;
        let again = tx.put(job("kept").unique_key("key").ordering_key("line"))?;
        assert!(again.created);
        anyhow::Ok(())
    })?;

    assert_eq!(site.orders()?, [1, 2, 4]);
    assert_eq!(payloads(&store)?, ["1", "2", "4", "kept"]);
    assert_eq!(store.stats()?.counts.blocked, 0);
    Ok(())
}

#[test]
fn diesels_own_transaction_is_a_savepoint() -> Result<()> {
    let (site, store) = Site::shop()?;
    let nested = |tx: &mut SqliteTx, order: i64, outcome: Result<()>| {
        tx.connection().transaction(|conn| {
            conn.run(&format!("INSERT INTO orders VALUES ({order})"))?;
            store.on(conn).put(job(order))?;
            outcome
        })
    };
    store.write(|tx| {
        assert!(nested(tx, 1, Err(anyhow!("undone alone"))).is_err());
        nested(tx, 2, Ok(()))
    })?;
    let undone = store.write(|tx| -> Result<()> {
        nested(tx, 3, Ok(()))?;
        bail!("undone with the rest")
    });

    assert!(undone.is_err());
    assert_eq!(site.orders()?, [2]);
    assert_eq!(payloads(&store)?, ["2"]);
    Ok(())
}

#[test]
fn a_refused_statement_leaves_the_transaction_usable() -> Result<()> {
    let (site, store) = Site::shop()?;
    store.write(|tx| {
        place(tx, 1)?;
        assert!(place(tx, 1).is_err());
        place(tx, 2)
    })?;
    assert_eq!(site.orders()?, [1, 2]);
    assert_eq!(payloads(&store)?, ["1", "2"]);
    Ok(())
}

#[test]
fn no_job_outlives_a_transaction_that_sqlite_rolled_back() -> Result<()> {
    let (site, store) = Site::shop()?;
    for roll_back in ROLLBACKS {
        let result = store.write(|tx| {
            place(tx, 1)?;
            assert!(roll_back(tx.connection()).is_err());
            assert!(store.on(tx.connection()).put(job("orphan")).is_err());
            assert!(tx.put(job("orphan")).is_err());
            anyhow::Ok(())
        });
        assert!(result.is_err());
        assert_eq!((site.orders()?, payloads(&store)?), (vec![], vec![]));
    }
    store.write(|tx| place(tx, 2))
}

#[test]
fn a_commit_that_a_deferred_constraint_refuses_keeps_no_job() -> Result<()> {
    let (_site, store) = Site::shop()?;
    let lines = "CREATE TABLE lines (id REFERENCES orders DEFERRABLE INITIALLY DEFERRED)";
    store.database().migrate(&[(2, lines)])?;
    let result = store.write(|tx| {
        tx.connection().run("INSERT INTO lines VALUES (9)")?;
        place(tx, 1)
    });

    let error = result.unwrap_err().downcast::<storage_core::Error>()?;
    assert!(!error.is_retryable(), "{error}");
    store.write(|tx| place(tx, 2))?;
    assert_eq!(payloads(&store)?, ["2"]);
    Ok(())
}

#[test]
fn a_read_sees_rows_and_jobs_in_one_snapshot_and_cannot_write() -> Result<()> {
    let (site, store) = Site::shop()?;
    store.write(|tx| place(tx, 1))?;
    store.read(|tx| {
        assert_eq!(tx.stats()?.counts.available, 1);
        site.store()?.write(|tx| place(tx, 2))?;
        assert_eq!(orders::table.count().first(tx.connection()), Ok(1_i64));
        let put = store.on(tx.connection()).put(job(3));
        assert_eq!(failure(put), Some(ErrorKind::ReadOnly));
        anyhow::Ok(())
    })?;
    assert_eq!(payloads(&store)?, ["1", "2"]);
    Ok(())
}

#[test]
fn an_erased_transaction_still_lends_its_connection() -> Result<()> {
    let (site, store) = Site::shop()?;
    AnyStore::new(store.clone()).write(|tx| place(tx.downcast_mut().unwrap(), 1))?;
    assert_eq!((site.orders()?, queued(&store)?), (vec![1], 1));
    Ok(())
}
