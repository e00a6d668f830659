//! Which kinds are in the queue.

use std::collections::BTreeSet;

use diesel::QueryableByName;
use diesel::sql_types::{BigInt, Text};
use storage_core::backend::{RowReader, Search};
use storage_core::{Kind, Names, Result};

use super::Session;
use super::groups::range_of;

const BY_INDEX: &str =
    "SELECT found_name AS name, found_version AS version FROM outbox_queued_kinds($1, $2)";

/// It reads every job, since no index has the names of those that wait behind their keys.
const BY_SCAN: &str = "SELECT DISTINCT name, version FROM outbox_jobs WHERE name BETWEEN $1 AND $2";

#[derive(QueryableByName)]
struct Found {
    #[diesel(sql_type = Text)]
    name: String,
    #[diesel(sql_type = BigInt)]
    version: i64,
}

impl Session<'_> {
    pub(crate) fn queued_kinds(&mut self, names: &Names, search: Search) -> Result<Vec<Kind>> {
        let sql = if search == Search::Quick && self.has_format_2()? {
            BY_INDEX
        } else {
            BY_SCAN
        };
        let (first, last) = range_of(names);
        let query = self.settings.query(sql);
        let rows: Vec<Found> = self.rows(query.bind::<Text, _>(first).bind::<Text, _>(last))?;
        let read = |row: Found| RowReader::new().kind(row.name.as_bytes(), row.version);
        let mut kinds = BTreeSet::from_iter(rows.into_iter().map(read));
        kinds.retain(|kind| names.matches(kind.name()));
        Ok(Vec::from_iter(kinds))
    }
}
