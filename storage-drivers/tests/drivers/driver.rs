//! One connection of any driver, behind blocking calls.

use std::sync::LazyLock;
use std::time::Duration;

use anyhow::Result;
use sea_orm::{ConnectionTrait, DatabaseConnection, DatabaseTransaction, TransactionTrait};
use sqlx::{AssertSqlSafe, Connection as _};
use storage_drivers::{AsyncPuts, Producer, Puts};
use tokio::runtime::Runtime;

use crate::site::{Engine, Site};

pub(crate) static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Runtime::new().expect("the runtime starts"));

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Driver {
    Rusqlite,
    SqlxSqlite,
    SeaOrmSqlite,
    SqlxPostgres,
    SeaOrmPostgres,
    TokioPostgres,
}

impl Driver {
    pub(crate) const ALL: [Self; 6] = [
        Self::Rusqlite,
        Self::SqlxSqlite,
        Self::SeaOrmSqlite,
        Self::SqlxPostgres,
        Self::SeaOrmPostgres,
        Self::TokioPostgres,
    ];

    pub(crate) fn engine(self) -> Engine {
        match self {
            Self::Rusqlite | Self::SqlxSqlite | Self::SeaOrmSqlite => Engine::Sqlite,
            Self::SqlxPostgres | Self::SeaOrmPostgres | Self::TokioPostgres => Engine::Postgres,
        }
    }

    pub(crate) fn connect(self, site: &Site) -> Result<Connection> {
        Ok(Connection {
            producer: site.producer(),
            native: Some(RUNTIME.block_on(self.native(site.target()))?),
        })
    }

    async fn native(self, target: String) -> Result<Native> {
        let url = match self.engine() {
            Engine::Sqlite => format!("sqlite:{target}"),
            Engine::Postgres => target.clone(),
        };
        Ok(match self {
            Self::Rusqlite => Native::Rusqlite(rusqlite::Connection::open(target)?),
            Self::SqlxSqlite => Native::SqlxSqlite(sqlx::SqliteConnection::connect(&url).await?),
            Self::SqlxPostgres => Native::SqlxPostgres(sqlx::PgConnection::connect(&url).await?),
            Self::SeaOrmSqlite | Self::SeaOrmPostgres => {
                let mut options = sea_orm::ConnectOptions::new(url);
                options.acquire_timeout(Duration::from_secs(120));
                Native::SeaOrm(sea_orm::Database::connect(options).await?, None)
            }
            Self::TokioPostgres => {
                let (client, socket) = tokio_postgres::connect(&url, tokio_postgres::NoTls).await?;
                tokio::spawn(socket);
                Native::TokioPostgres(client)
            }
        })
    }
}

enum Native {
    Rusqlite(rusqlite::Connection),
    SqlxSqlite(sqlx::SqliteConnection),
    SqlxPostgres(sqlx::PgConnection),
    SeaOrm(DatabaseConnection, Option<DatabaseTransaction>),
    TokioPostgres(tokio_postgres::Client),
}

pub(crate) struct Connection {
    pub(crate) producer: Producer,
    /// Taken at the drop, which sqlx's pool must see from within the runtime.
    native: Option<Native>,
}

pub(crate) enum AnyPuts<'a> {
    Blocking(Puts<'a>),
    Async(AsyncPuts<'a>),
}

/// Calls a method of the adapter on a [`Connection`], and waits for it.
macro_rules! call {
    ($connection:expr, $($call:tt)*) => {
        match $connection.puts() {
            $crate::driver::AnyPuts::Blocking(puts) => puts.$($call)*,
            $crate::driver::AnyPuts::Async(puts) => {
                $crate::driver::RUNTIME.block_on(puts.$($call)*)
            }
        }
    };
}
pub(crate) use call;

impl Connection {
    pub(crate) fn puts(&mut self) -> AnyPuts<'_> {
        let producer = &self.producer;
        AnyPuts::Async(match self.native.as_mut().expect("it is not dropped") {
            Native::Rusqlite(connection) => {
                return AnyPuts::Blocking(producer.on_rusqlite(connection));
            }
            Native::SqlxSqlite(connection) => producer.on_sqlx_sqlite(connection),
            Native::SqlxPostgres(connection) => producer.on_sqlx_postgres(connection),
            Native::SeaOrm(_, Some(tx)) => producer.on_sea_orm(tx),
            Native::SeaOrm(pool, None) => producer.on_sea_orm(pool),
            Native::TokioPostgres(client) => producer.on_tokio_postgres(client),
        })
    }

    /// Runs `sql`. SeaORM has a pool, so there `BEGIN`, `COMMIT` and `ROLLBACK` become its calls.
    pub(crate) fn execute(&mut self, sql: &str) -> Result<()> {
        let raw = sqlx::raw_sql(AssertSqlSafe(sql.to_owned()));
        RUNTIME.block_on(async {
            match self.native.as_mut().expect("it is not dropped") {
                Native::Rusqlite(connection) => connection.execute_batch(sql)?,
                Native::SqlxSqlite(connection) => _ = raw.execute(connection).await?,
                Native::SqlxPostgres(connection) => _ = raw.execute(connection).await?,
                Native::TokioPostgres(client) => client.batch_execute(sql).await?,
                Native::SeaOrm(pool, open) => match (sql, open.take()) {
                    ("BEGIN", _) => *open = Some(pool.begin().await?),
                    ("COMMIT", Some(tx)) => tx.commit().await?,
                    ("ROLLBACK", Some(tx)) => tx.rollback().await?,
                    (_, Some(tx)) => _ = open.insert(tx).execute_unprepared(sql).await?,
                    (_, None) => _ = pool.execute_unprepared(sql).await?,
                },
            }
            Ok(())
        })
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        let _entered = RUNTIME.enter();
        self.native = None;
    }
}
