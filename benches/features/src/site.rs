//! A new outbox, which is removed when it is dropped.

use anyhow::{Context, Result};
use outbox::AnyStore;
use outbox::diesel::connection::SimpleConnection;
use outbox::diesel::dsl::sql;
use outbox::diesel::sql_types::BigInt;
use outbox::diesel::{Connection, PgConnection, RunQueryDsl};
use outbox::prelude::*;
use tempfile::TempDir;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Engine {
    Sqlite,
    Postgres,
}

pub(crate) struct Site {
    pub(crate) store: AnyStore,
    pub(crate) address: String,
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
            address,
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

    /// Does at once what a server's autovacuum would do in the midst of a measurement.
    pub(crate) fn settle(&mut self) -> Result<()> {
        let Some(server) = &mut self.server else {
            return Ok(());
        };
        for table in ["jobs", "dead_letters", "history"] {
            let schema = schema(&self.folder);
            server.batch_execute(&format!("VACUUM ANALYZE {schema}.outbox_{table}"))?;
        }
        Ok(server.batch_execute("CHECKPOINT")?)
    }

    /// The size of its files, or of its tables and indexes.
    pub(crate) fn bytes(&mut self) -> Result<u64> {
        let Some(server) = &mut self.server else {
            let files = std::fs::read_dir(self.folder.path())?;
            return files.map(|file| Ok(file?.metadata()?.len())).sum();
        };
        let total = format!(
            "SELECT sum(pg_total_relation_size(oid))::bigint FROM pg_class
             WHERE relkind = 'r' AND relnamespace = '{}'::regnamespace",
            schema(&self.folder)
        );
        Ok(sql::<BigInt>(&total)
            .get_result::<i64>(server)?
            .try_into()?)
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
