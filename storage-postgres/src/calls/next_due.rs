//! When a claim can next take a job.

use std::sync::Arc;

use diesel::QueryableByName;
use diesel::sql_types::{BigInt, Bool, Nullable};
use storage_core::backend::Search;
use storage_core::{Kind, Result, Timestamp};

use super::{STOPPED, Session, bind_kinds, only};
use crate::places::{Memory, PlacesSql, RECALL, Report};

#[derive(QueryableByName)]
struct Found {
    #[diesel(sql_type = PlacesSql)]
    places: Report,
    #[diesel(sql_type = Nullable<BigInt>)]
    earliest: Option<i64>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Aim {
    ExactTime,
    /// As [`Search::Quick`] allows.
    RoughTime,
    /// The places from which claims are cheapest.
    Places,
}

fn unless_stopped(due: i64) -> Option<Timestamp> {
    (due != STOPPED).then(|| Timestamp::clamped(due))
}

impl Session<'_> {
    pub(crate) fn next_due(&mut self, kinds: &[Kind]) -> Result<Option<Timestamp>> {
        Ok(self.search(&Vec::from_iter(kinds), Aim::ExactTime)?.0)
    }

    pub(crate) fn search_due(
        &mut self,
        kinds: &[Kind],
        search: Search,
    ) -> Result<Option<Timestamp>> {
        if search == Search::Quick {
            return Ok(self.search(&Vec::from_iter(kinds), Aim::RoughTime)?.0);
        }
        if let Some(places) = &mut self.places {
            places.forget(&Vec::from_iter(kinds));
        }
        self.next_due(kinds)
    }

    pub(crate) fn advance_places(&mut self, kinds: &[&Kind]) -> Result<Arc<Memory>> {
        Ok(self.search(kinds, Aim::Places)?.1)
    }

    fn search(&mut self, kinds: &[&Kind], aim: Aim) -> Result<(Option<Timestamp>, Arc<Memory>)> {
        let Some(places) = &self.places else {
            let sql = "SELECT outbox_next_due($1, $2, $3) AS value";
            let query = bind_kinds(self.settings.timed_query(sql), kinds);
            let due: Option<i64> = only(self.values::<Nullable<BigInt>, _>(query)?)?;
            return Ok((due.and_then(unless_stopped), Arc::default()));
        };
        let sql = format!("SELECT * FROM outbox_next_due_from({RECALL}, $12, $13, $14, $15, $16)");
        let query = places.memory().bind(self.settings.query(&sql), kinds);
        let query = (self.settings.bind_clock(query))
            .bind::<Bool, _>(aim == Aim::ExactTime)
            .bind::<Bool, _>(aim == Aim::Places);
        let found: Found = only(self.rows(bind_kinds(query, kinds))?)?;
        let memory = (self.places.as_mut()).map(|places| places.learn(kinds, &found.places));
        Ok((
            found.earliest.and_then(unless_stopped),
            memory.unwrap_or_default(),
        ))
    }
}
