//! All that a database holds, in a form that can be compared.

use std::path::Path;

use anyhow::Result;
use diesel::{Connection, SqliteConnection};

use crate::support::{PATIENCE, Sql};
use crate::vfs::url;

/// Gives, for each table, a query that turns all its rows into one text.
const QUERIES: &str = r#"
    SELECT format('SELECT %Q || ifnull(group_concat(%s, char(10)), %Q) FROM "%w"', t.name,
        (SELECT group_concat(format('quote("%w")', name), ' || '','' || ')
         FROM pragma_table_info(t.name)),
        '', t.name)
    FROM sqlite_schema t WHERE type = 'table' ORDER BY name"#;

const SCHEMA: &str = "SELECT sql FROM sqlite_schema WHERE sql IS NOT NULL
    UNION ALL SELECT 'version ' || user_version FROM pragma_user_version WHERE user_version != 0";

/// The schema and every row. The default is that of an empty database.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct State(Vec<String>);

impl State {
    pub(crate) fn read(conn: &mut SqliteConnection) -> Result<Self> {
        let mut parts = conn.texts(SCHEMA)?;
        for query in conn.texts(QUERIES)? {
            parts.extend(conn.texts(&query)?);
        }
        Ok(Self(parts))
    }

    /// Reads a file that the application has open, through a connection that cannot change it.
    pub(crate) fn read_file(path: &Path) -> Result<Self> {
        let mut conn = SqliteConnection::establish(&url(path, "mode=ro"))?;
        conn.set_busy_timeout(PATIENCE);
        conn.transaction(Self::read)
    }
}
