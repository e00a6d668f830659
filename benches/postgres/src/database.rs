//! A database for one measurement, seen from outside the queue in it.

use anyhow::{Context, Result};
use diesel::connection::SimpleConnection;
use diesel::sql_types::Bool;
use diesel::{Connection, PgConnection, RunQueryDsl};

/// Dropped at the end.
pub struct Database {
    pub url: String,
    name: String,
    inside: PgConnection,
    outside: PgConnection,
}

impl Database {
    pub fn create(purpose: &str) -> Result<Self> {
        let server = std::env::var("OUTBOX_TEST_POSTGRES_URL")
            .context("OUTBOX_TEST_POSTGRES_URL is not set; run this under scripts/with-postgres")?;
        let name = format!("outbox_bench_{purpose}_{}", std::process::id());
        let mut outside = PgConnection::establish(&server)?;
        outside.batch_execute(&format!("CREATE DATABASE {name}"))?;
        let joint = if server.contains('?') { '&' } else { '?' };
        let url = format!("{server}{joint}dbname={name}");
        let inside = PgConnection::establish(&url)?;
        Ok(Self {
            url,
            name,
            inside,
            outside,
        })
    }

    pub fn holds(&mut self, condition: &str) -> Result<bool> {
        let query = diesel::select(diesel::dsl::sql::<Bool>(condition));
        Ok(query.get_result(&mut self.inside)?)
    }

    /// Opens a transaction that has a snapshot and an id, and lasts as long as the connection.
    pub fn hold_snapshot(&self) -> Result<PgConnection> {
        let mut connection = PgConnection::establish(&self.url)?;
        connection
            .batch_execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT pg_current_xact_id()")?;
        Ok(connection)
    }

    /// Keeps earlier writes out of the next measurement.
    pub fn checkpoint(&mut self) -> Result<()> {
        Ok(self.inside.batch_execute("CHECKPOINT")?)
    }

    /// Gives the planner fresh statistics.
    pub fn analyze(&mut self) -> Result<()> {
        Ok(self.inside.batch_execute("ANALYZE")?)
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        let sql = format!("DROP DATABASE {} (FORCE)", self.name);
        if let Err(error) = self.outside.batch_execute(&sql) {
            eprintln!("cannot drop the database {}: {error}", self.name);
        }
    }
}
