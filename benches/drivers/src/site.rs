//! A new database with an outbox, and tables for a driver's own inserts.

use anyhow::{Context, Result, ensure};
use outbox::AnyStore;
use outbox::diesel::connection::SimpleConnection;
use outbox::diesel::{Connection, PgConnection, SqliteConnection};
use outbox::prelude::*;
use tempfile::TempDir;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Engine {
    Sqlite,
    Postgres,
}

pub(crate) struct Site {
    /// A path, or a `postgres:` URL.
    pub(crate) address: String,
    pub(crate) store: AnyStore,
    place: Place,
}

enum Place {
    Folder { _kept: TempDir },
    Schema(String, Box<PgConnection>),
}

impl Site {
    pub(crate) fn new(engine: Engine) -> Result<Self> {
        let (address, place) = match engine {
            Engine::Sqlite => {
                let folder = tempfile::tempdir()?;
                let path = folder.path().join("bench.db").display().to_string();
                SqliteConnection::establish(&path)?.batch_execute(
                    "CREATE TABLE orders (id INTEGER PRIMARY KEY, body BLOB);
                     CREATE TABLE parcels (id INTEGER PRIMARY KEY, state TEXT, body BLOB);
                     CREATE INDEX parcels_by_state ON parcels (state)",
                )?;
                (path, Place::Folder { _kept: folder })
            }
            Engine::Postgres => {
                let server = std::env::var("OUTBOX_TEST_POSTGRES_URL").context(
                    "OUTBOX_TEST_POSTGRES_URL is not set; run this under scripts/with-postgres",
                )?;
                let name = format!("outbox_bench_{}", std::process::id());
                let mut connection = PgConnection::establish(&server)?;
                connection.batch_execute(&format!(
                    "CREATE SCHEMA {name};
                     CREATE TABLE {name}.orders (id bigserial PRIMARY KEY, body bytea);
                     CREATE TABLE {name}.parcels (id bigserial PRIMARY KEY, state text, body bytea);
                     CREATE INDEX ON {name}.parcels (state, id)"
                ))?;
                let joint = if server.contains('?') { '&' } else { '?' };
                let url = format!("{server}{joint}options=-csearch_path%3D{name}");
                (url, Place::Schema(name, connection.into()))
            }
        };
        Ok(Self {
            store: outbox::migrate(&address)?,
            address,
            place,
        })
    }

    /// A figure counts only if the jobs are really there.
    pub(crate) fn check_jobs(&self, expected: usize) -> Result<()> {
        let stored = self.store.stats()?.counts.total();
        ensure!(stored == expected as u64, "{stored} jobs, not {expected}");
        Ok(())
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        if let Place::Schema(name, connection) = &mut self.place
            && let Err(error) = connection.batch_execute(&format!("DROP SCHEMA {name} CASCADE"))
        {
            eprintln!("cannot drop the schema {name}: {error}");
        }
    }
}
