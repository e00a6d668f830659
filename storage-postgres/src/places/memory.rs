//! The places in each kind's lanes and notes, as of one call.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use diesel::sql_types::{Array, BigInt};
use storage_core::Kind;

use super::history::History;
use super::report::{LANE_COLUMNS, NOTE_COLUMNS, Report};
use crate::calls::Query;

/// The places that [`Memory::bind`] has bound, as an `outbox_places`.
pub(crate) const RECALL: &str = "outbox_recall_places($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)";

/// This often, a kind is read from the front anyway. That finds a row that was edited by hand, or
/// was put just as the server's clock was set back.
const FULL_PASS: Duration = Duration::from_secs(60);
/// The server forgets all the places of a call if any is this many milliseconds behind.
const TOO_OLD: i64 = 30_000;

/// A place is remembered only once it takes more pages than these to find. Until then every call is
/// a full pass, and depends on nothing but the tables.
const CHEAP_PAGES: i64 = 32;
const CHEAP_PAGES_PER_KIND: i64 = 16;

const LANES: usize = 3;
const FRONT: i64 = i64::MIN;

#[derive(Clone, Debug, Default)]
pub(super) struct Memory {
    history: History,
    kinds: HashMap<Kind, KindPlaces>,
    /// In the notes that have no kind, which every call reads.
    notes: Option<NotePlace>,
}

#[derive(Clone, Copy, Debug)]
struct KindPlaces {
    lanes: [[i64; LANES]; LANE_COLUMNS],
    notes: NotePlace,
    /// Transactions that calls for other kinds saw to end may have put jobs from this time on.
    since: i64,
}

#[derive(Clone, Copy, Debug)]
struct NotePlace {
    columns: [i64; NOTE_COLUMNS],
    last_full_pass: Instant,
}

impl Memory {
    pub(super) fn bind(&self, mut query: Query, kinds: &[&Kind]) -> Query {
        let known = Vec::from_iter(kinds.iter().map(|kind| self.kinds.get(kind)));
        let since = known.iter().flatten().map(|kind| kind.since).min();
        let since = since.or(self.notes.map(|_| i64::MAX));
        query = query
            .bind::<Array<BigInt>, _>(self.history.xids())
            .bind::<Array<BigInt>, _>(self.history.floors())
            .bind::<BigInt, _>(since.unwrap_or(FRONT));
        for column in 0..LANE_COLUMNS {
            let lanes =
                |kind: &Option<&KindPlaces>| kind.map_or([FRONT; LANES], |it| it.lanes[column]);
            query = query.bind::<Array<BigInt>, _>(Vec::from_iter(known.iter().flat_map(lanes)));
        }
        for column in 0..NOTE_COLUMNS {
            let notes = known.iter().map(|kind| kind.map(|kind| kind.notes));
            let notes = notes.chain([self.notes]);
            let values = notes.map(|notes| notes.map_or(FRONT, |it| it.columns[column]));
            query = query.bind::<Array<BigInt>, _>(Vec::from_iter(values));
        }
        query
    }

    pub(super) fn without(&self, kinds: &[&Kind]) -> Self {
        let mut memory = self.clone();
        for kind in kinds {
            memory.kinds.remove(kind);
        }
        memory.notes = None;
        memory
    }

    /// What is known after a call for `kinds`.
    pub(super) fn after(&self, kinds: &[&Kind], report: &Report) -> Self {
        let now = Instant::now();
        let item = |column: &Vec<i64>, index: usize| column.get(index).copied().unwrap_or(FRONT);
        let cheap = 1..=CHEAP_PAGES + CHEAP_PAGES_PER_KIND * kinds.len() as i64;
        // `None` if the next call is to be a full pass.
        let note_place = |index: usize, before: Option<NotePlace>| {
            let last_full_pass = match before.filter(|_| !report.was_full_pass) {
                Some(before) => before.last_full_pass,
                None if cheap.contains(&report.pages) => return None,
                None => now,
            };
            let columns = report.notes.each_ref().map(|column| item(column, index));
            (now - last_full_pass < FULL_PASS).then_some(NotePlace {
                columns,
                last_full_pass,
            })
        };

        let mut memory = Self {
            history: self.history.after(report),
            kinds: self.kinds.clone(),
            notes: note_place(kinds.len(), self.notes),
        };
        for places in memory.kinds.values_mut() {
            places.since = places.since.min(report.ended_since);
        }
        for (index, &kind) in kinds.iter().enumerate() {
            let Some(notes) = note_place(index, self.kinds.get(kind).map(|it| it.notes)) else {
                memory.kinds.remove(kind);
                continue;
            };
            let lanes = |column| std::array::from_fn(|lane| item(column, index * LANES + lane));
            let places = KindPlaces {
                lanes: report.lanes.each_ref().map(lanes),
                notes,
                since: i64::MAX,
            };
            memory.kinds.insert(kind.clone(), places);
        }
        // Half the time, so that a kind that is seldom asked for is dropped before it costs others.
        let oldest = report.began - TOO_OLD / 2;
        (memory.kinds).retain(|_, places| places.since >= oldest);
        memory
    }
}
