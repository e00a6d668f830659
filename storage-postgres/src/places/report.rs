//! The SQL type `outbox_places`, as a search returns it.

use diesel::deserialize::{self, FromSql};
use diesel::pg::sql_types::Record;
use diesel::pg::{Pg, PgValue};
use diesel::sql_types::{Array, BigInt, Bool, Nullable, Text};

type Numbers = Array<BigInt>;

pub(crate) type PlacesSql = Record<(
    BigInt,
    Text,
    BigInt,
    Bool,
    BigInt,
    Nullable<BigInt>,
    BigInt,
    Numbers,
    Numbers,
    Numbers,
    Numbers,
    Numbers,
    Numbers,
    Numbers,
    Numbers,
)>;

/// The arrays that have an item for each lane.
pub(super) const LANE_COLUMNS: usize = 5;
/// The arrays that have an item for each kind, and one more.
pub(super) const NOTE_COLUMNS: usize = 2;

#[derive(Debug, Default)]
pub(crate) struct Report {
    /// When the transaction began, by the server's clock.
    pub(super) began: i64,
    /// No transaction with this id or a later one had ended.
    pub(super) xmax: i64,
    /// The earlier ones that had not.
    pub(super) open_xids: Vec<i64>,
    /// The transaction had written before the call.
    pub(super) has_written: bool,
    /// This id and the later ones were given out after `began`.
    pub(super) next_xid: i64,
    pub(super) ended_since: i64,
    /// The call started from the front, whatever was remembered.
    pub(super) was_full_pass: bool,
    /// What it cost to find the places; 0 if the server keeps no count.
    pub(super) pages: i64,
    pub(super) lanes: [Vec<i64>; LANE_COLUMNS],
    pub(super) notes: [Vec<i64>; NOTE_COLUMNS],
    /// Three numbers for each: its lane among those of the call, from 1, its due time and its seq.
    pub(super) stragglers: Vec<i64>,
}

impl FromSql<PlacesSql, Pg> for Report {
    fn from_sql(value: PgValue<'_>) -> deserialize::Result<Self> {
        let (
            began,
            snapshot,
            next_xid,
            has_written,
            ended_since,
            since,
            pages,
            dues,
            seqs,
            leased_dues,
            leased_seqs,
            lease_ends,
            note_times,
            note_ids,
            stragglers,
        ): (_, String, _, _, _, Option<i64>, _, _, _, _, _, _, _, _, _) =
            FromSql::<PlacesSql, Pg>::from_sql(value)?;
        let [_xmin, xmax, open] = snapshot.split(':').collect::<Vec<_>>()[..] else {
            return Err(format!("{snapshot:?} is not a snapshot").into());
        };
        let open_xids = open.split_terminator(',').map(str::parse);
        Ok(Self {
            began,
            xmax: xmax.parse()?,
            open_xids: open_xids.collect::<Result<_, _>>()?,
            next_xid,
            has_written,
            ended_since,
            was_full_pass: since.is_none(),
            pages,
            lanes: [dues, seqs, leased_dues, leased_seqs, lease_ends],
            notes: [note_times, note_ids],
            stragglers,
        })
    }
}
