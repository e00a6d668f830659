//! A schema for each test, and the short steps that tests are written in.

use anyhow::{Context, Result};
use diesel::connection::SimpleConnection;
use diesel::{Connection, PgConnection};
use storage_postgres::{PostgresBuilder, PostgresStore};

pub(crate) fn server_url() -> Result<String> {
    std::env::var("OUTBOX_TEST_POSTGRES_URL")
        .context("OUTBOX_TEST_POSTGRES_URL is not set; run this under scripts/with-postgres")
}

/// `url` with more parameters.
pub(crate) fn with_query(url: &str, query: &str) -> String {
    format!("{url}{}{query}", if url.contains('?') { '&' } else { '?' })
}

/// An empty schema, dropped at the end. Its connections carry its name as their application's.
pub(crate) struct Schema {
    pub(crate) name: String,
    pub(crate) url: String,
    admin: PgConnection,
}

impl Schema {
    pub(crate) fn new() -> Result<Self> {
        let (server, name) = (server_url()?, format!("test_{:x}", fastrand::u64(..)));
        let mut admin = PgConnection::establish(&server)?;
        admin.batch_execute(&format!("CREATE SCHEMA {name}"))?;
        let query = format!("application_name={name}&options=-csearch_path%3D{name}");
        let url = with_query(&server, &query);
        Ok(Self { name, url, admin })
    }

    pub(crate) fn builder(&self) -> PostgresBuilder {
        PostgresStore::builder(&self.url)
    }
}

impl Drop for Schema {
    fn drop(&mut self) {
        let sql = format!(
            "SET client_min_messages = error; DROP SCHEMA {} CASCADE",
            self.name
        );
        if let Err(error) = self.admin.batch_execute(&sql) {
            eprintln!("cannot drop the schema {}: {error}", self.name);
        }
    }
}
