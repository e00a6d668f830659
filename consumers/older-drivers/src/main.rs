//! Each driver rolls one put back and commits another, and a worker runs what was committed.
//!
//! It takes the URL of a PostgreSQL database that has no outbox.

#![forbid(unsafe_code)]

use anyhow::{Context, Result, ensure};
use outbox::AnyStore;
use outbox::worker::Worker;
use sea_orm::{ConnectionTrait, Statement, TransactionTrait};

const PUT: &str = "INSERT INTO outbox_put (name, payload) VALUES ('work', $1)";
const PAYLOAD: &str = r"it's \x41 語";

async fn put_by_sqlx<D>(url: &str) -> Result<()>
where
    D: sqlx::Database,
    for<'a> &'a str: sqlx::Encode<'a, D> + sqlx::Type<D>,
    for<'a> &'a mut D::Connection: sqlx::Executor<'a, Database = D>,
    for<'a> D::Arguments<'a>: sqlx::IntoArguments<'a, D>,
{
    let pool = sqlx::Pool::<D>::connect(url).await?;
    for keeps in [false, true] {
        let mut tx = pool.begin().await?;
        sqlx::query(PUT).bind(PAYLOAD).execute(&mut *tx).await?;
        match keeps {
            true => tx.commit().await?,
            false => tx.rollback().await?,
        }
    }
    Ok(())
}

async fn put_by_sea_orm(url: &str) -> Result<()> {
    let db = sea_orm::Database::connect(url).await?;
    for keeps in [false, true] {
        let tx = db.begin().await?;
        let put = Statement::from_sql_and_values(db.get_database_backend(), PUT, [PAYLOAD.into()]);
        tx.execute(put).await?;
        match keeps {
            true => tx.commit().await?,
            false => tx.rollback().await?,
        }
    }
    Ok(())
}

fn put_by_rusqlite(mut connection: rusqlite::Connection) -> Result<()> {
    for keeps in [false, true] {
        let tx = connection.transaction()?;
        tx.execute(PUT, [PAYLOAD])?;
        match keeps {
            true => tx.commit()?,
            false => tx.rollback()?,
        }
    }
    Ok(())
}

fn expect_one_job(store: &AnyStore, driver: &str) -> Result<()> {
    let worker = Worker::builder(store.clone()).try_handle("work", |payload, _| {
        ensure!(*payload == *PAYLOAD.as_bytes(), "the payload has changed");
        Ok(())
    });
    let report = worker.build()?.run_due()?;
    ensure!(
        (report.done, report.retried) == (1, 0),
        "{driver}: {report:?}"
    );
    println!("{driver}: one job");
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("shop.db");
    let (store, url) = (
        outbox::migrate(&path)?,
        format!("sqlite:{}", path.display()),
    );
    put_by_sqlx::<sqlx::Sqlite>(&url).await?;
    expect_one_job(&store, "sqlx 0.8 on SQLite")?;
    put_by_sea_orm(&url).await?;
    expect_one_job(&store, "SeaORM 1 on SQLite")?;
    put_by_rusqlite(rusqlite::Connection::open(&path)?)?;
    expect_one_job(&store, "rusqlite 0.32")?;

    let url = std::env::args().nth(1).context("give a postgres: URL")?;
    let store = outbox::migrate(&url)?;
    put_by_sqlx::<sqlx::Postgres>(&url).await?;
    expect_one_job(&store, "sqlx 0.8 on PostgreSQL")?;
    put_by_sea_orm(&url).await?;
    expect_one_job(&store, "SeaORM 1 on PostgreSQL")
}
