//! When a claim can next take a job.

use diesel::QueryableByName;
use diesel::sql_types::{BigInt, Bool, Nullable};
use storage_core::backend::Search;
use storage_core::{Kind, Result, Timestamp};

use super::{Session, bind_kinds, only};
use crate::places::{PlacesSql, RECALL, Report};

#[derive(QueryableByName)]
struct Found {
    #[diesel(sql_type = PlacesSql)]
    places: Report,
    #[diesel(sql_type = Nullable<BigInt>)]
    earliest: Option<i64>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Precision {
    Exact,
    /// As [`Search::Quick`] allows.
    Rough,
}

impl Session<'_> {
    pub(crate) fn next_due(&mut self, kinds: &[Kind]) -> Result<Option<Timestamp>> {
        self.find_due(&Vec::from_iter(kinds), Precision::Exact)
    }

    pub(crate) fn search_due(
        &mut self,
        kinds: &[Kind],
        search: Search,
    ) -> Result<Option<Timestamp>> {
        let kinds = Vec::from_iter(kinds);
        if search == Search::Quick {
            return self.find_due(&kinds, Precision::Rough);
        }
        if let Some(places) = &mut self.places {
            places.forget(&kinds);
        }
        self.find_due(&kinds, Precision::Exact)
    }

    /// Every search does this, so the cheapest serves.
    pub(super) fn advance_places(&mut self, kinds: &[&Kind]) -> Result<()> {
        self.find_due(kinds, Precision::Rough).map(drop)
    }

    fn find_due(&mut self, kinds: &[&Kind], precision: Precision) -> Result<Option<Timestamp>> {
        let Some(places) = &self.places else {
            let sql = "SELECT outbox_next_due($1, $2, $3) AS value";
            let query = bind_kinds(self.settings.timed_query(sql), kinds);
            let due: Option<i64> = only(self.values::<Nullable<BigInt>, _>(query)?)?;
            return Ok(due.map(Timestamp::clamped));
        };
        let sql = format!("SELECT * FROM outbox_next_due_from({RECALL}, $11, $12, $13, $14)");
        let query = places.bind(self.settings.query(&sql), kinds);
        let query =
            (self.settings.bind_clock(query)).bind::<Bool, _>(precision == Precision::Exact);
        let found: Found = only(self.rows(bind_kinds(query, kinds))?)?;
        if let Some(places) = &mut self.places {
            places.learn(kinds, &found.places);
        }
        Ok(found.earliest.map(Timestamp::clamped))
    }
}
