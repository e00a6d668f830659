//! One connection of each driver. SQLite has WAL with `synchronous=NORMAL`, and PostgreSQL its
//! defaults. Every driver's own insert is prepared once.

use anyhow::Result;
use outbox::{NewJob, Producer};
use sea_orm::{ConnectionTrait, DatabaseConnection, DatabaseTransaction, TransactionTrait};
use sqlx::Connection as _;

use crate::PAYLOAD;
use crate::site::{Engine, Site};

const INSERT: &str = "INSERT INTO orders (body) VALUES ($1)";

#[derive(Clone, Copy, Debug)]
pub(crate) enum Driver {
    Rusqlite,
    Sqlx,
    SeaOrm,
    TokioPostgres,
}

pub(crate) enum Connection {
    Rusqlite(rusqlite::Connection),
    SqlxSqlite(sqlx::SqliteConnection),
    SqlxPostgres(sqlx::PgConnection),
    SeaOrm(DatabaseConnection, Option<DatabaseTransaction>),
    TokioPostgres(tokio_postgres::Client, tokio_postgres::Statement),
}

impl Connection {
    pub(crate) async fn open(driver: Driver, engine: Engine, site: &Site) -> Result<Self> {
        let url = match engine {
            Engine::Sqlite => format!("sqlite:{}", site.address),
            Engine::Postgres => site.address.clone(),
        };
        let mut connection = match (driver, engine) {
            (Driver::Rusqlite, _) => Self::Rusqlite(rusqlite::Connection::open(&site.address)?),
            (Driver::Sqlx, Engine::Sqlite) => {
                Self::SqlxSqlite(sqlx::SqliteConnection::connect(&url).await?)
            }
            (Driver::Sqlx, Engine::Postgres) => {
                Self::SqlxPostgres(sqlx::PgConnection::connect(&url).await?)
            }
            (Driver::SeaOrm, _) => {
                let mut options = sea_orm::ConnectOptions::new(url);
                options.max_connections(1);
                Self::SeaOrm(sea_orm::Database::connect(options).await?, None)
            }
            (Driver::TokioPostgres, _) => {
                let (client, socket) = tokio_postgres::connect(&url, tokio_postgres::NoTls).await?;
                tokio::spawn(socket);
                let insert = client.prepare(INSERT).await?;
                Self::TokioPostgres(client, insert)
            }
        };
        if engine == Engine::Sqlite {
            connection.execute("PRAGMA synchronous = NORMAL").await?;
        }
        Ok(connection)
    }

    /// SeaORM has a pool, so there `BEGIN` and `COMMIT` become its calls.
    pub(crate) async fn execute(&mut self, sql: &'static str) -> Result<()> {
        match self {
            Self::Rusqlite(it) => drop(it.prepare_cached(sql)?.execute([])?),
            Self::SqlxSqlite(it) => drop(sqlx::query(sql).execute(it).await?),
            Self::SqlxPostgres(it) => drop(sqlx::raw_sql(sql).execute(it).await?),
            Self::TokioPostgres(it, _) => it.batch_execute(sql).await?,
            Self::SeaOrm(pool, open) => match (sql, open.take()) {
                ("BEGIN", _) => *open = Some(pool.begin().await?),
                ("COMMIT", Some(tx)) => tx.commit().await?,
                _ => drop(pool.execute_unprepared(sql).await?),
            },
        }
        Ok(())
    }

    pub(crate) async fn insert(&mut self) -> Result<()> {
        let body = PAYLOAD.as_bytes();
        match self {
            Self::Rusqlite(it) => drop(it.prepare_cached(INSERT)?.execute([body])?),
            Self::SqlxSqlite(it) => drop(sqlx::query(INSERT).bind(body).execute(it).await?),
            Self::SqlxPostgres(it) => drop(sqlx::query(INSERT).bind(body).execute(it).await?),
            Self::TokioPostgres(it, insert) => drop(it.execute(&*insert, &[&body]).await?),
            Self::SeaOrm(pool, open) => {
                let engine = pool.get_database_backend();
                let insert = sea_orm::Statement::from_sql_and_values(engine, INSERT, [body.into()]);
                match open {
                    Some(tx) => tx.execute_raw(insert).await?,
                    None => pool.execute_raw(insert).await?,
                };
            }
        }
        Ok(())
    }

    pub(crate) async fn put(&mut self, producer: &Producer, job: NewJob) -> Result<()> {
        match self {
            Self::Rusqlite(it) => producer.on_rusqlite(it).put(job),
            Self::SqlxSqlite(it) => producer.on_sqlx_sqlite(it).put(job).await,
            Self::SqlxPostgres(it) => producer.on_sqlx_postgres(it).put(job).await,
            Self::TokioPostgres(it, _) => producer.on_tokio_postgres(it).put(job).await,
            Self::SeaOrm(_, Some(tx)) => producer.on_sea_orm(tx).put(job).await,
            Self::SeaOrm(pool, None) => producer.on_sea_orm(pool).put(job).await,
        }?;
        Ok(())
    }
}
