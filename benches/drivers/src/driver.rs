//! One connection of each driver, with the store's own settings on SQLite and the defaults on
//! PostgreSQL. Every driver's own insert is prepared once.

use anyhow::Result;
use outbox::{NewJob, Producer};
use sea_orm::{ConnectionTrait, DatabaseConnection, DatabaseTransaction, TransactionTrait};
use sqlx::Connection as _;

use crate::PAYLOAD;
use crate::site::{Engine, Site};

const PRAGMAS: [&str; 3] = [
    "PRAGMA synchronous = NORMAL",
    "PRAGMA cache_size = -16384",
    "PRAGMA wal_autocheckpoint = 4000",
];

/// A table of the application's.
#[derive(Clone, Copy)]
pub(crate) enum Table {
    /// It has only its primary key.
    Bare,
    /// It has one more index, as any queue must.
    Indexed,
}

impl Table {
    fn insert(self) -> &'static str {
        match self {
            Self::Bare => "INSERT INTO orders (body) VALUES ($1)",
            Self::Indexed => "INSERT INTO parcels (state, body) VALUES ('new', $1)",
        }
    }
}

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
    TokioPostgres(tokio_postgres::Client, [tokio_postgres::Statement; 2]),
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
                let bare = client.prepare(Table::Bare.insert()).await?;
                let indexed = client.prepare(Table::Indexed.insert()).await?;
                Self::TokioPostgres(client, [bare, indexed])
            }
        };
        if engine == Engine::Sqlite {
            for pragma in PRAGMAS {
                connection.execute(pragma).await?;
            }
        }
        Ok(connection)
    }

    /// SeaORM has a pool, so there `BEGIN` and `COMMIT` become its calls.
    pub(crate) async fn execute(&mut self, sql: &'static str) -> Result<()> {
        match self {
            Self::Rusqlite(it) => _ = it.prepare_cached(sql)?.query([])?.next()?,
            Self::SqlxSqlite(it) => _ = sqlx::query(sql).execute(it).await?,
            Self::SqlxPostgres(it) => _ = sqlx::raw_sql(sql).execute(it).await?,
            Self::TokioPostgres(it, _) => it.batch_execute(sql).await?,
            Self::SeaOrm(pool, open) => match (sql, open.take()) {
                ("BEGIN", _) => *open = Some(pool.begin().await?),
                ("COMMIT", Some(tx)) => tx.commit().await?,
                _ => _ = pool.execute_unprepared(sql).await?,
            },
        }
        Ok(())
    }

    pub(crate) async fn insert(&mut self, table: Table) -> Result<()> {
        let (sql, body) = (table.insert(), PAYLOAD.as_bytes());
        match self {
            Self::Rusqlite(it) => _ = it.prepare_cached(sql)?.execute([body])?,
            Self::SqlxSqlite(it) => _ = sqlx::query(sql).bind(body).execute(it).await?,
            Self::SqlxPostgres(it) => _ = sqlx::query(sql).bind(body).execute(it).await?,
            Self::TokioPostgres(it, inserts) => {
                it.execute(&inserts[table as usize], &[&body]).await?;
            }
            Self::SeaOrm(pool, open) => {
                let engine = pool.get_database_backend();
                let insert = sea_orm::Statement::from_sql_and_values(engine, sql, [body.into()]);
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
