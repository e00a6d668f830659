//! A new outbox, which is removed when it is dropped.

use anyhow::{Context, Result};
use outbox::AnyStore;
use outbox::diesel::connection::SimpleConnection;
use outbox::diesel::{Connection, PgConnection};
use outbox::prelude::*;
use tempfile::TempDir;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Engine {
    Sqlite,
    Postgres,
}

pub(crate) struct Site {
    pub(crate) store: AnyStore,
    /// Its name is also that of the schema.
    folder: TempDir,
    server: Option<PgConnection>,
}

fn schema(folder: &TempDir) -> String {
    let name = folder.path().file_name().unwrap_or_default();
    name.to_string_lossy().to_lowercase()
}

impl Site {
    pub(crate) fn new(engine: Engine) -> Result<Self> {
        let folder = TempDir::with_prefix("bench_")?;
        let (address, server) = match engine {
            Engine::Sqlite => (folder.path().join("bench.db").display().to_string(), None),
            Engine::Postgres => {
                let url = std::env::var("OUTBOX_TEST_POSTGRES_URL").context(
                    "OUTBOX_TEST_POSTGRES_URL is not set; run this under scripts/with-postgres",
                )?;
                let (mut server, schema) = (PgConnection::establish(&url)?, schema(&folder));
                server.batch_execute(&format!("CREATE SCHEMA {schema}"))?;
                let joint = if url.contains('?') { '&' } else { '?' };
                let url = format!("{url}{joint}options=-csearch_path%3D{schema}");
                (url, Some(server))
            }
        };
        Ok(Self {
            store: outbox::migrate(&address)?,
            folder,
            server,
        })
    }

    pub(crate) fn fill(&self, jobs: impl IntoIterator<Item = NewJob>) -> Result<()> {
        let mut jobs = jobs.into_iter().peekable();
        while jobs.peek().is_some() {
            self.store.put_all(jobs.by_ref().take(10_000))?;
        }
        Ok(())
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        let schema = schema(&self.folder);
        if let Some(server) = &mut self.server
            && let Err(error) = server.batch_execute(&format!("DROP SCHEMA {schema} CASCADE"))
        {
            eprintln!("cannot drop the schema {schema}: {error}");
        }
    }
}
