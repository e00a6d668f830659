//! From rows to jobs, and from ids to rows.

use storage_core::backend::{IdParts, Position, RowReader};
use storage_core::{Job, JobId, JobState, Kind, Result, Timestamp, Token};

use super::query::{Row, params};
use super::{BLOCKED, LEASED, STOPPED, Tables};

pub(super) fn read_id(row: &mut Row<'_>) -> IdParts {
    IdParts {
        head: row.int(),
        nonce: row.int(),
    }
}

pub(super) fn read_kind(row: &mut Row<'_>) -> Kind {
    RowReader::new().kind(&row.blob(), row.int())
}

pub(super) fn job_id(id: IdParts) -> JobId {
    JobId::from_u128(id.join())
}

/// Reads an id and the `{job}` columns, as well as they can be read.
pub(super) fn read_job(row: &mut Row<'_>) -> Job {
    read_job_with_id(read_id(row), row)
}

pub(super) fn read_job_with_id(id: IdParts, row: &mut Row<'_>) -> Job {
    let (name, mut reader) = (row.blob(), RowReader::new());
    let mut job = Job::new(
        job_id(id),
        reader.kind(&name, row.int()),
        Vec::new(),
        id.time(),
    );
    job.priority = reader.priority(row.int());
    job.due = reader.time(row.int());
    job.attempts = reader.count(row.int());
    read_extras(row, &mut reader, &mut job);
    job.payload = row.blob();
    job
}

/// Reads the lapses, ordering key, group, last error and headers.
pub(super) fn read_extras(row: &mut Row<'_>, reader: &mut RowReader, job: &mut Job) {
    job.lapses = reader.count(row.int());
    job.ordering_key = row.bytes(|key| reader.key(key));
    job.group = row.bytes(|group| reader.key(group));
    job.last_error = row.bytes(|error| reader.error_text(error));
    job.headers = row
        .bytes(|headers| reader.headers(headers))
        .unwrap_or_default();
}

/// The least id whose row would be listed at or above `position`.
///
/// A position may hold any 128 bits, so this searches the ids of its millisecond.
pub(super) fn first_id_from(position: Position) -> IdParts {
    const NONCE_BITS: u32 = 59;
    let id = |bits: u128| IdParts {
        head: (bits >> NONCE_BITS) as i64,
        nonce: (bits % (1 << NONCE_BITS)) as i64,
    };
    let mut low = (IdParts::first_head(position.time) as u128) << NONCE_BITS;
    let mut high = (IdParts::last_head(position.time) as u128 + 1) << NONCE_BITS;
    while low < high {
        let middle = low.midpoint(high);
        if id(middle).join() < position.id {
            low = middle + 1
        } else {
            high = middle
        }
    }
    id(low)
}

/// The least id whose row would be listed strictly above `position`.
pub(super) fn first_id_above(position: Position) -> IdParts {
    first_id_from(Position {
        id: position.id.saturating_add(1),
        ..position
    })
}

/// Below every id, and above every id.
pub(super) const ALL_IDS: (IdParts, IdParts) = (
    IdParts {
        head: i64::MIN,
        nonce: i64::MIN,
    },
    IdParts {
        head: i64::MAX,
        nonce: i64::MAX,
    },
);

/// Where a job stands in its kind's line.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Place {
    pub(super) lane: i64,
    pub(super) ready_at: i64,
}

impl Place {
    pub(super) fn read(row: &mut Row<'_>) -> Self {
        Self {
            lane: row.int(),
            ready_at: row.int(),
        }
    }

    pub(super) fn lease_end(self) -> Option<Timestamp> {
        (self.lane == LEASED).then(|| Timestamp::clamped(self.ready_at))
    }

    pub(super) fn is_stopped(self) -> bool {
        self.lane != LEASED && self.ready_at == STOPPED
    }

    /// A lease ends after its job was due, so a lapsed job is due by `ready_at` too.
    pub(super) fn state(self, now: Timestamp) -> JobState {
        JobState::at(
            now,
            self.lease_end(),
            self.lane == BLOCKED || self.is_stopped(),
            Timestamp::clamped(self.ready_at),
        )
    }
}

/// The row of a job in the queue.
pub(super) struct Located {
    pub(super) id: IdParts,
    pub(super) seq: i64,
    pub(super) place: Place,
    pub(super) token: Option<Token>,
}

impl Tables<'_> {
    pub(super) fn locate(&mut self, id: JobId) -> Result<Option<Located>> {
        let Some(id) = IdParts::split(id.as_u128()) else {
            return Ok(None);
        };
        self.first(&self.sql.locate, params![id.head, id.nonce], |row| {
            Located {
                id,
                seq: row.int(),
                place: Place::read(row),
                token: Token::from_i64(row.int()),
            }
        })
    }

    /// Takes a row out of the queue, and lets the next job of its ordering key go.
    pub(super) fn dequeue(&mut self, seq: i64) -> Result<()> {
        self.made_work |= self.execute(&self.sql.unblock_next, params![seq])? > 0;
        self.execute(&self.sql.delete, params![seq]).map(drop)
    }

    /// Takes a job out for good.
    pub(super) fn delete(&mut self, job: &Located) -> Result<()> {
        self.dequeue(job.seq)?;
        self.execute(&self.sql.delete_pages, params![job.id.head, job.id.nonce])
            .map(drop)
    }

    /// The seq after the last in the queue.
    pub(super) fn next_seq(&mut self) -> Result<i64> {
        Ok(self
            .scalar(&self.sql.last_seq, &[])?
            .unwrap_or(0)
            .saturating_add(1))
    }
}
