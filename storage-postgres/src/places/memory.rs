//! The places in each kind's lanes and notes, as of one call.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use diesel::sql_types::{Array, BigInt, Nullable};
use storage_core::Kind;

use super::history::History;
use super::report::{LANE_COLUMNS, NOTE_COLUMNS, Report};
use crate::calls::Query;

/// The places that [`Memory::bind`] has bound, as an `outbox_places`.
pub(crate) const RECALL: &str =
    "outbox_recall_places($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11)";

/// This often, a kind is read from the front anyway. That finds a row that was edited by hand, or
/// was put just as the server's clock was set back.
const FULL_PASS: Duration = Duration::from_secs(60);
/// The server forgets all the places of a call if any is this many milliseconds behind.
const TOO_OLD: i64 = 30_000;

const LANES: usize = 3;
const FRONT: i64 = i64::MIN;
/// The lanes of a kind that has no places: at the front, and with no leased job before that.
const UNKNOWN: [[i64; LANES]; LANE_COLUMNS] = {
    let (front, none) = ([FRONT; LANES], [i64::MAX; LANES]);
    [front, front, none, none, none]
};

/// Whether a claim first checks that its places still hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Check {
    Yes,
    /// They were brought up to date in this very call.
    No,
}

/// Whether so many pages are too few for places to be worth remembering, or bringing up to date.
/// None at all means that the server keeps no count.
pub(crate) fn is_cheap(pages: i64, kinds: usize, jobs_taken: usize) -> bool {
    let allowed = 32 + 16 * kinds + jobs_taken / 2;
    (1..=allowed as i64).contains(&pages)
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Memory {
    history: History,
    kinds: HashMap<Kind, KindPlaces>,
    /// In the notes that have no kind, which every call reads.
    notes: Option<NotePlace>,
}

#[derive(Clone, Debug)]
struct KindPlaces {
    lanes: [[i64; LANES]; LANE_COLUMNS],
    /// Each is its lane among those of this kind, from 0, its due time and its seq.
    stragglers: Vec<[i64; 3]>,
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
    /// Binds the parameters of [`RECALL`], which must come first.
    pub(crate) fn bind(&self, mut query: Query, kinds: &[&Kind]) -> Query {
        let known = Vec::from_iter(kinds.iter().map(|kind| self.kinds.get(kind)));
        let since = self.since(&known);
        query = query
            .bind::<Array<BigInt>, _>(self.history.xids())
            .bind::<Array<BigInt>, _>(self.history.floors())
            .bind::<BigInt, _>(since.unwrap_or(FRONT));
        for column in 0..LANE_COLUMNS {
            let lanes = known.iter().map(|kind| kind.map_or(UNKNOWN, |it| it.lanes));
            let values = lanes.flat_map(|lanes| lanes[column]);
            query = query.bind::<Array<BigInt>, _>(Vec::from_iter(values));
        }
        let notes = self.note_places(&known);
        for column in 0..NOTE_COLUMNS {
            let values = notes.iter().map(|place| place[column]);
            query = query.bind::<Array<BigInt>, _>(Vec::from_iter(values));
        }
        query.bind::<Array<BigInt>, _>(stragglers(&known))
    }

    /// Binds the first eight parameters of `outbox_claim_from`.
    pub(crate) fn bind_starts(&self, query: Query, kinds: &[&Kind], check: Check) -> Query {
        let known = Vec::from_iter(kinds.iter().map(|kind| self.kinds.get(kind)));
        let (floor, old_xids) = self.history.floor_and_old_xids();
        let since = self.since(&known).map(|since| since.min(floor));
        let earliest = (since.unwrap_or(FRONT), FRONT);

        let (mut lanes, mut notes, mut lease_end) = (Vec::new(), Vec::new(), i64::MAX);
        for kind in &known {
            let [dues, seqs, _, _, lease_ends] = kind.map_or(UNKNOWN, |kind| kind.lanes);
            lanes.extend(dues.into_iter().zip(seqs).map(|place| place.min(earliest)));
            lease_end = lease_ends.into_iter().fold(lease_end, i64::min);
        }
        for place in self.note_places(&known) {
            notes.push(earliest.min(place.into()));
        }
        let (dues, seqs): (Vec<_>, Vec<_>) = lanes.into_iter().unzip();
        let (note_times, note_ids): (Vec<_>, Vec<_>) = notes.into_iter().unzip();
        let is_checked = since.is_some() && check == Check::Yes;
        query
            .bind::<Nullable<BigInt>, _>(since)
            .bind::<Array<BigInt>, _>(old_xids)
            .bind::<Nullable<BigInt>, _>(is_checked.then_some(lease_end))
            .bind::<Array<BigInt>, _>(dues)
            .bind::<Array<BigInt>, _>(seqs)
            .bind::<Array<BigInt>, _>(note_times)
            .bind::<Array<BigInt>, _>(note_ids)
            .bind::<Array<BigInt>, _>(stragglers(&known))
    }

    /// From when on jobs may have been put unseen, beyond what the history says; `None` if no place
    /// is known.
    fn since(&self, known: &[Option<&KindPlaces>]) -> Option<i64> {
        let since = known.iter().flatten().map(|kind| kind.since).min();
        since.or(self.notes.map(|_| i64::MAX))
    }

    fn note_places(&self, known: &[Option<&KindPlaces>]) -> Vec<[i64; NOTE_COLUMNS]> {
        let notes = known.iter().map(|kind| kind.map(|kind| kind.notes));
        let columns =
            |place: Option<NotePlace>| place.map_or([FRONT; NOTE_COLUMNS], |it| it.columns);
        notes.chain([self.notes]).map(columns).collect()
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
        // While it is cheap, every call is a full pass and depends on nothing but the tables. The
        // bar is lower than a claim's, or a claim just above its own would ask in vain every time.
        let is_cheap = is_cheap(2 * report.pages, kinds.len(), 0);
        // `None` if the next call is to be a full pass.
        let note_place = |index: usize, before: Option<NotePlace>| {
            let last_full_pass = match before.filter(|_| !report.was_full_pass) {
                Some(before) => before.last_full_pass,
                None if is_cheap => return None,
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
            let own_lanes = first_lane(index)..first_lane(index + 1);
            let stragglers = report.stragglers.as_chunks().0.iter().copied();
            let stragglers = stragglers.filter(|[lane, _, _]| own_lanes.contains(lane));
            let places = KindPlaces {
                stragglers: Vec::from_iter(
                    stragglers.map(|[lane, due, seq]| [lane - own_lanes.start, due, seq]),
                ),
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

/// The number that SQL gives the first lane of a call's kind at `index`.
fn first_lane(index: usize) -> i64 {
    (index * LANES + 1) as i64
}

fn stragglers(known: &[Option<&KindPlaces>]) -> Vec<i64> {
    let mut numbers = Vec::new();
    for (index, kind) in known.iter().enumerate() {
        for &[lane, due, seq] in kind.iter().flat_map(|kind| &kind.stragglers) {
            numbers.extend([first_lane(index) + lane, due, seq]);
        }
    }
    numbers
}
