//! A job that a claim has read and may take.

use storage_core::backend::history::Lapse;
use storage_core::backend::{IdParts, RowReader};
use storage_core::{ErrorText, Job, Kind, Priority, Timestamp, Token};

use super::LEASED;
use super::query::Row;
use super::rows::{Place, job_id, read_extras};

/// Claim order.
pub(super) type Rank = (Priority, Timestamp, i64);

pub(super) struct Candidate {
    pub(super) job: Job,
    pub(super) seq: i64,
    pub(super) place: Place,
    /// The payload's size. `job` lacks a large one until it is taken.
    pub(super) size: usize,
    /// That of its lapsed lease.
    token: Option<Token>,
    /// Its number among the rows that the claim has read along the lanes, if it was found so.
    pub(super) row_number: Option<usize>,
}

/// The seq of a row that cannot be read, and the reason for its dead letter.
pub(super) type Damaged = (i64, ErrorText);

impl Candidate {
    /// Reads the `{candidate}` columns after the place.
    pub(super) fn read(row: &mut Row<'_>, kind: &Kind, place: Place) -> Result<Self, Damaged> {
        let mut reader = RowReader::new();
        let (seq, nonce, attempts, size) =
            (row.int(), row.int(), reader.count(row.int()), row.int());
        let (payload, has_extras) = (row.blob(), row.int() != 0);
        // Most jobs have nothing more to say, and each column read costs.
        let head = if has_extras { row.optional_int() } else { None };
        let id = IdParts {
            head: head.unwrap_or(seq),
            nonce,
        };
        let mut job = Job::new(job_id(id), kind.clone(), payload, id.time());
        job.attempts = attempts;
        job.priority = reader.priority(if has_extras {
            row.int()
        } else {
            place.lane - LEASED
        });
        job.due = reader.time(if has_extras {
            row.int()
        } else {
            place.ready_at
        });
        let mut token = None;
        if has_extras {
            read_extras(row, &mut reader, &mut job);
            token = Token::from_i64(row.int());
        }
        match reader.damage(job.id) {
            Some(reason) => Err((seq, reason)),
            None => Ok(Self {
                job,
                seq,
                place,
                size: size as usize,
                token,
                row_number: None,
            }),
        }
    }

    pub(super) fn rank(&self) -> Rank {
        (self.job.priority, self.job.due, self.seq)
    }

    pub(super) fn is_lapsed(&self) -> bool {
        self.place.lane == LEASED
    }

    pub(super) fn lapse(&self) -> Option<Lapse> {
        Some(Lapse::of(
            &self.job,
            self.token.zip(self.place.lease_end())?,
        ))
    }

    /// Whether both wait in one lane, with no job between them.
    pub(super) fn is_next_to(&self, next: &Self) -> bool {
        let are_neighbours = match (self.row_number, next.row_number) {
            (Some(number), Some(next)) => number + 1 == next,
            _ => self.seq.checked_add(1) == Some(next.seq) && self.place == next.place,
        };
        are_neighbours
            && (self.place.lane, &self.job.kind) == (next.place.lane, &next.job.kind)
            && !self.is_lapsed()
    }
}
