//! Which kinds are in the queue.

use std::collections::BTreeSet;

use diesel::QueryableByName;
use diesel::sql_types::{BigInt, Integer, Text};
use storage_core::backend::{RowReader, Search};
use storage_core::{Kind, Names, Result};

use super::groups::range_of;
use super::{Query, Session};

const BY_INDEX: &str =
    "SELECT found_name AS name, found_version AS version FROM outbox_queued_kinds($1, $2, $3)";

/// It reads every job, since no index has the names of those that wait behind their keys.
const BY_SCAN: &str = "SELECT DISTINCT name, version FROM outbox_jobs WHERE name BETWEEN $1 AND $2";

#[derive(QueryableByName, PartialEq, Eq, PartialOrd, Ord)]
struct Found {
    #[diesel(sql_type = Text)]
    name: String,
    #[diesel(sql_type = BigInt)]
    version: i64,
}

impl Found {
    fn read(self) -> Kind {
        RowReader::new().kind(self.name.as_bytes(), self.version)
    }
}

impl Session<'_> {
    pub(crate) fn queued_kinds(&mut self, names: &Names, search: Search) -> Result<Vec<Kind>> {
        let query = if search == Search::Quick && self.has_format_2()? {
            self.between(BY_INDEX, names).bind::<Integer, _>(i32::MAX)
        } else {
            self.between(BY_SCAN, names)
        };
        let mut kinds = BTreeSet::from_iter(self.rows(query)?.into_iter().map(Found::read));
        kinds.retain(|kind| names.matches(kind.name()));
        Ok(Vec::from_iter(kinds))
    }

    pub(crate) fn few_kinds(&mut self, most: usize) -> Result<Option<Vec<Kind>>> {
        if !self.has_format_2()? {
            return Ok(None);
        }
        let too_many = i32::try_from(most).unwrap_or(i32::MAX).saturating_add(1);
        let query = self.between(BY_INDEX, &Names::prefix("")?);
        let found = BTreeSet::from_iter(self.rows(query.bind::<Integer, _>(too_many))?);
        Ok((found.len() <= most).then(|| found.into_iter().map(Found::read).collect()))
    }

    fn between(&self, sql: &str, names: &Names) -> Query {
        let (first, last) = range_of(names);
        let query = self.settings.query(sql);
        query.bind::<Text, _>(first).bind::<Text, _>(last)
    }
}
