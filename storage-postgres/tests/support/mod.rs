//! A schema for each test, and ways to see what the server does in it.

pub(crate) mod proxy;

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use diesel::connection::SimpleConnection;
use diesel::sql_types::BigInt;
use diesel::{Connection, PgConnection, RunQueryDsl};
use storage_postgres::{PostgresBuilder, PostgresStore};

/// How long to wait for what must happen. Only a failing test waits this long.
pub(crate) const PATIENCE: Duration = Duration::from_secs(120);

pub(crate) fn eventually(what: &str, mut holds: impl FnMut() -> Result<bool>) -> Result<()> {
    let began = Instant::now();
    while !holds()? {
        ensure!(began.elapsed() < PATIENCE, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(10));
    }
    Ok(())
}

/// The one number that the query `sql` gives.
pub(crate) fn number(connection: &mut PgConnection, sql: &str) -> Result<i64> {
    let value = diesel::dsl::sql::<BigInt>(&format!("({sql})::bigint"));
    Ok(diesel::select(value).get_result(connection)?)
}

/// `url` with more parameters.
pub(crate) fn with_query(url: &str, query: &str) -> String {
    format!("{url}{}{query}", if url.contains('?') { '&' } else { '?' })
}

/// The address of the PgBouncer that the tests are to go through, if any.
fn pooler() -> Option<String> {
    std::env::var("OUTBOX_TEST_PGBOUNCER").ok()
}

/// Settings for a store at `url`, as the manual advises them.
pub(crate) fn builder_for(url: &str) -> PostgresBuilder {
    PostgresStore::builder(url).notifications(pooler().is_none())
}

/// An empty schema, dropped at the end. Its connections carry its name as their application's.
pub(crate) struct Schema {
    pub(crate) name: String,
    pub(crate) url: String,
    /// Straight to the server, as the user that the tests were given.
    admin_url: String,
}

impl Schema {
    pub(crate) fn new() -> Result<Self> {
        let server = std::env::var("OUTBOX_TEST_POSTGRES_URL")
            .context("OUTBOX_TEST_POSTGRES_URL is not set; run this under scripts/with-postgres")?;
        let name = format!("test_{:016x}", fastrand::u64(..));
        let query = format!("application_name={name}&options=-csearch_path%3D{name}");
        let admin_url = with_query(&server, &query);
        let mut schema = Self {
            url: admin_url.clone(),
            name: name.clone(),
            admin_url,
        };
        schema.execute(&format!("CREATE SCHEMA {name}"))?;
        if let Some(pooler) = pooler() {
            // PgBouncer passes no `options` on, but a role finds the schema of its own name.
            let password = format!("{:032x}", fastrand::u128(..));
            schema.execute(&format!(
                "CREATE ROLE {name} SUPERUSER LOGIN PASSWORD '{password}'"
            ))?;
            let database = server.rsplit('/').next().unwrap_or_default();
            schema.url =
                format!("postgres://{name}:{password}@{pooler}/{database}?application_name={name}");
        }
        Ok(schema)
    }

    pub(crate) fn builder(&self) -> PostgresBuilder {
        builder_for(&self.url)
    }

    /// Its URL, for sessions with another value of a setting.
    pub(crate) fn url_with_setting(&self, setting: &str, value: &str) -> String {
        let schema = &self.name;
        let options = format!("options=-csearch_path%3D{schema}%20-c{setting}%3D{value}");
        with_query(&self.url, &options)
    }

    pub(crate) fn connect(&self) -> Result<PgConnection> {
        Ok(PgConnection::establish(&self.url)?)
    }

    pub(crate) fn execute(&self, sql: &str) -> Result<()> {
        Ok(self.connect()?.batch_execute(sql)?)
    }

    pub(crate) fn number(&self, sql: &str) -> Result<i64> {
        number(&mut self.connect()?, sql)
    }

    /// A query for the process ids of this schema's other sessions that meet `condition`.
    pub(crate) fn sessions(&self, condition: &str) -> String {
        format!(
            "SELECT pid FROM pg_stat_activity
             WHERE application_name = '{}' AND pid <> pg_backend_pid() AND {condition}",
            self.name
        )
    }

    /// Ends the [`sessions`](Self::sessions) that meet `condition`, and counts them.
    pub(crate) fn terminate(&self, condition: &str) -> Result<i64> {
        let sessions = self.sessions(condition);
        self.number(&format!(
            "SELECT count(pg_terminate_backend(pid, 60000)) FROM ({sessions}) session"
        ))
    }
}

impl Drop for Schema {
    fn drop(&mut self) {
        let name = self.name.clone();
        // A failed test may have left a transaction open.
        let mut sql = format!("SET lock_timeout = '10s'; DROP SCHEMA {name} CASCADE;");
        if self.url != self.admin_url {
            self.url.clone_from(&self.admin_url);
            sql = format!(
                "{}; {sql} DROP OWNED BY {name}; DROP ROLE {name}",
                end_sessions_of(&name)
            );
        }
        if let Err(error) = self.execute(&sql) {
            eprintln!("cannot drop the schema {name}: {error}");
        }
    }
}

fn end_sessions_of(role: &str) -> String {
    format!("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = '{role}'")
}

/// A role that may use a schema and nothing in it, dropped at the end with all that it owns.
pub(crate) struct Role<'a> {
    pub(crate) name: String,
    pub(crate) url: String,
    schema: &'a Schema,
}

impl<'a> Role<'a> {
    pub(crate) fn new(schema: &'a Schema, options: &str) -> Result<Self> {
        let name = format!("role_{:016x}", fastrand::u64(..));
        let password = format!("{:032x}", fastrand::u128(..));
        schema.execute(&format!(
            "CREATE ROLE {name} LOGIN PASSWORD '{password}' {options};
             GRANT USAGE ON SCHEMA {} TO {name}",
            schema.name
        ))?;
        let url = with_query(&schema.url, &format!("user={name}&password={password}"));
        Ok(Self { name, url, schema })
    }
}

impl Drop for Role<'_> {
    fn drop(&mut self) {
        let name = &self.name;
        let sql = format!(
            "{}; DROP OWNED BY {name} CASCADE; DROP ROLE {name}",
            end_sessions_of(name)
        );
        if let Err(error) = self.schema.execute(&sql) {
            eprintln!("cannot drop the role {name}: {error}");
        }
    }
}
