//! A new outbox, with a way to run SQL beside it.

use std::any::Any;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use outbox::diesel::connection::SimpleConnection;
use outbox::diesel::sql_types::Text;
use outbox::diesel::{self, Connection, RunQueryDsl, SqliteConnection};
use outbox::{AnyStore, Transaction};

/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Engine {
    Sqlite,
    #[cfg(feature = "postgres")]
    Postgres,
}

pub(crate) struct Site {
    pub(crate) engine: Engine,
    pub(crate) address: String,
    pub(crate) store: AnyStore,
    /// A folder or a schema, which cleans up when it is dropped.
    _place: Box<dyn Any>,
}

impl Site {
    pub(crate) fn sqlite() -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let path = folder.path().join("outbox.db").display().to_string();
        Self::new(Engine::Sqlite, path, Box::new(folder))
    }

    #[cfg(feature = "postgres")]
    pub(crate) fn postgres() -> Result<Self> {
        let schema = crate::support::Schema::new()?;
        Self::new(Engine::Postgres, schema.url.clone(), Box::new(schema))
    }

    fn new(engine: Engine, address: String, place: Box<dyn Any>) -> Result<Self> {
        Ok(Self {
            store: outbox::migrate(&address)?,
            engine,
            address,
            _place: place,
        })
    }

    pub(crate) fn execute(&self, sql: &str) -> Result<()> {
        match self.engine {
            Engine::Sqlite => SqliteConnection::establish(&self.address)?.batch_execute(sql)?,
            #[cfg(feature = "postgres")]
            Engine::Postgres => {
                diesel::PgConnection::establish(&self.address)?.batch_execute(sql)?
            }
        }
        Ok(())
    }

    /// The one text of each row that `sql` gives.
    pub(crate) fn texts(&self, sql: &str) -> Result<Vec<String>> {
        Ok(match self.engine {
            Engine::Sqlite => {
                let mut connection = SqliteConnection::establish(&self.address)?;
                connection.batch_execute("PRAGMA busy_timeout = 60000")?;
                diesel::dsl::sql::<Text>(sql).load(&mut connection)?
            }
            #[cfg(feature = "postgres")]
            Engine::Postgres => {
                let mut connection = diesel::PgConnection::establish(&self.address)?;
                diesel::dsl::sql::<Text>(sql).load(&mut connection)?
            }
        })
    }
}

/// Runs `sql` in the transaction `tx`, and returns the one text of each row that it gives.
pub(crate) fn texts_in(tx: &mut dyn Transaction, sql: &str) -> Result<Vec<String>> {
    #[cfg(feature = "postgres")]
    if let Some(tx) = tx.downcast_mut::<outbox::postgres::PostgresTx>() {
        return Ok(diesel::dsl::sql::<Text>(sql).load(tx.connection())?);
    }
    let tx = tx
        .downcast_mut::<outbox::sqlite::SqliteTx>()
        .context("an unknown backend")?;
    Ok(diesel::dsl::sql::<Text>(sql).load(tx.connection())?)
}

pub(crate) fn eventually(what: &str, mut holds: impl FnMut() -> Result<bool>) -> Result<()> {
    let began = Instant::now();
    while !holds()? {
        ensure!(began.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(50));
    }
    Ok(())
}
