//! A schema of its own for a test.

use diesel::connection::SimpleConnection;
use diesel::{Connection, PgConnection};

pub(super) struct Schema {
    name: String,
    server: String,
}

impl Schema {
    pub(super) fn new() -> Self {
        let server = std::env::var("OUTBOX_TEST_POSTGRES_URL")
            .expect("OUTBOX_TEST_POSTGRES_URL is not set; run this under scripts/with-postgres");
        let name = format!("cli_{:x}", fastrand::u64(..));
        let schema = Self { name, server };
        schema.run(&format!("CREATE SCHEMA {}", schema.name));
        schema
    }

    pub(super) fn url(&self) -> String {
        let Self { name, server } = self;
        let joint = if server.contains('?') { '&' } else { '?' };
        format!("{server}{joint}options=-csearch_path%3D{name}")
    }

    /// A role with the grants that the manual lists.
    pub(super) fn role_with_grants(&self) -> Role<'_> {
        let (name, password) = (&self.name, format!("{:x}", fastrand::u128(..)));
        self.run(&format!(
            "CREATE ROLE {name} LOGIN PASSWORD '{password}';
             GRANT USAGE ON SCHEMA {name} TO {name};
             GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA {name} TO {name};
             GRANT USAGE ON ALL SEQUENCES IN SCHEMA {name} TO {name}"
        ));
        let url = format!("{}&user={name}&password={password}", self.url());
        Role { url, schema: self }
    }

    fn run(&self, sql: &str) {
        let mut conn = PgConnection::establish(&self.server).unwrap();
        let sql = format!("SET client_min_messages = error; {sql}");
        conn.batch_execute(&sql).unwrap();
    }
}

impl Drop for Schema {
    fn drop(&mut self) {
        self.run(&format!("DROP SCHEMA {} CASCADE", self.name));
    }
}

/// It has the name of its schema.
pub(crate) struct Role<'a> {
    pub(crate) url: String,
    schema: &'a Schema,
}

impl Drop for Role<'_> {
    fn drop(&mut self) {
        let name = &self.schema.name;
        self.schema
            .run(&format!("DROP OWNED BY {name}; DROP ROLE {name}"));
    }
}
