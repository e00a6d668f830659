//! An outbox for one test, on either engine.

use anyhow::Result;
use diesel::connection::SimpleConnection;
use diesel::{Connection, PgConnection, SqliteConnection};
use storage_core::prelude::*;
use storage_core::{AnyStore, ErrorKind, JobFilter, ManualClock, Paging, Prefix, QueuedJob};
use storage_drivers::Producer;
use storage_postgres::PostgresBuilder;
use storage_sqlite::SqliteStore;
use tempfile::TempDir;

use crate::support::Schema;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Engine {
    Sqlite,
    Postgres,
}

enum Place {
    Folder(TempDir),
    Schema(Schema),
}

pub(crate) struct Site {
    place: Place,
    /// Its own, because PostgreSQL's channels belong to the whole database.
    pub(crate) prefix: Prefix,
    clock: Option<ManualClock>,
}

impl Site {
    /// A migrated outbox on the database's clock.
    pub(crate) fn new(engine: Engine) -> Result<Self> {
        Self::with_clock(engine, None)
    }

    pub(crate) fn with_clock(engine: Engine, clock: Option<ManualClock>) -> Result<Self> {
        let place = match engine {
            Engine::Sqlite => Place::Folder(tempfile::tempdir()?),
            Engine::Postgres => Place::Schema(Schema::new()?),
        };
        let prefix = Prefix::new(&format!("p{:016x}_", fastrand::u64(..)))?;
        let site = Self {
            place,
            prefix,
            clock,
        };
        site.open()?;
        Ok(site)
    }

    /// A path, or a `postgres:` URL.
    pub(crate) fn target(&self) -> String {
        match &self.place {
            Place::Folder(folder) => folder.path().join("shop.db").display().to_string(),
            Place::Schema(schema) => schema.url.clone(),
        }
    }

    pub(crate) fn schema(&self) -> Option<&Schema> {
        match &self.place {
            Place::Folder(_) => None,
            Place::Schema(schema) => Some(schema),
        }
    }

    pub(crate) fn postgres(&self, schema: &Schema) -> PostgresBuilder {
        let builder = schema.builder().prefix(self.prefix.clone());
        (self.clock.clone().into_iter()).fold(builder, PostgresBuilder::clock)
    }

    pub(crate) fn open(&self) -> Result<AnyStore> {
        if let Some(schema) = self.schema() {
            return Ok(AnyStore::new(self.postgres(schema).migrate()?));
        }
        let mut builder = SqliteStore::builder(self.target()).prefix(self.prefix.clone());
        if let Some(clock) = self.clock.clone() {
            builder = builder.clock(clock);
        }
        Ok(AnyStore::new(builder.migrate()?))
    }

    pub(crate) fn producer(&self) -> Producer {
        let producer = Producer::new().prefix(self.prefix.clone());
        (self.clock.clone().into_iter()).fold(producer, Producer::clock)
    }

    /// Runs `sql`, which is written with the default prefix, on a new connection.
    pub(crate) fn execute(&self, sql: &str) -> Result<()> {
        let (target, sql) = (self.target(), self.prefix.apply(sql));
        match self.place {
            Place::Folder(_) => SqliteConnection::establish(&target)?.batch_execute(&sql)?,
            Place::Schema(_) => PgConnection::establish(&target)?.batch_execute(&sql)?,
        }
        Ok(())
    }
}

pub(crate) fn job(label: &str) -> NewJob {
    NewJob::new("work", label)
}

/// Every job, oldest first.
pub(crate) fn rows(store: &AnyStore) -> Result<Vec<QueuedJob>> {
    let (mut rows, mut paging) = (Vec::new(), Paging::limit(1000));
    loop {
        let page = store.jobs(JobFilter::all(), paging)?;
        rows.extend(page.rows);
        match page.next {
            Some(next) => paging = paging.after(next),
            None => return Ok(rows.into_iter().rev().collect()),
        }
    }
}

pub(crate) fn failure<T>(result: storage_core::Result<T>) -> Option<ErrorKind> {
    result.err().map(|error| error.kind())
}
