//! Places in a listing.

use std::fmt;
use std::str::FromStr;

use crate::{DeadLetter, DeadLetterId, Error, Job, JobId, Result, Timestamp};

/// A row's place in its listing: a job's creation time and id, a dead letter's own, or in the
/// history a job's end and id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Position {
    /// The time.
    pub time: Timestamp,
    /// The id's bits.
    pub id: u128,
}

impl From<&Job> for Position {
    fn from(job: &Job) -> Self {
        Self {
            time: job.created_at,
            id: job.id.as_u128(),
        }
    }
}

impl From<&DeadLetter> for Position {
    fn from(letter: &DeadLetter) -> Self {
        Self {
            time: letter.died_at,
            id: letter.id.as_u128(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Listing {
    Jobs,
    Dead,
    History,
    Workflows,
    Results,
}

impl Listing {
    const ALL: [Self; 5] = [
        Self::Jobs,
        Self::Dead,
        Self::History,
        Self::Workflows,
        Self::Results,
    ];

    fn as_str(self) -> &'static str {
        match self {
            Self::Jobs => "job",
            Self::Dead => "dead",
            Self::History => "history",
            Self::Workflows => "workflow",
            Self::Results => "result",
        }
    }
}

/// Where the next page starts. It round-trips as text, and survives the deletion of its row.
///
/// A cursor from a [`Page`] works only on the listing and the outbox that it came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cursor {
    listing: Option<Listing>,
    outbox: Option<u64>,
    position: Position,
}

impl Cursor {
    /// The jobs that are listed after the one with this creation time and id.
    pub fn after_job(created_at: Timestamp, id: JobId) -> Self {
        let position = Position {
            time: created_at,
            id: id.as_u128(),
        };
        Self {
            listing: Some(Listing::Jobs),
            outbox: None,
            position,
        }
    }

    /// The dead letters that are listed after the one with this time and id.
    pub fn after_dead_letter(died_at: Timestamp, id: DeadLetterId) -> Self {
        let position = Position {
            time: died_at,
            id: id.as_u128(),
        };
        Self {
            listing: Some(Listing::Dead),
            outbox: None,
            position,
        }
    }

    /// The rows from strictly before `time`, in any listing.
    pub fn before(time: Timestamp) -> Self {
        Self {
            listing: None,
            outbox: None,
            position: Position { time, id: 0 },
        }
    }

    pub(crate) fn position_in(self, listing: Listing, outbox: u64) -> Result<Position> {
        if self.listing.is_some_and(|own| own != listing) {
            return Err(Error::invalid(
                "the cursor is from another listing; each has its own, so start without it",
            ));
        }
        if self.outbox.is_some_and(|own| own != outbox) {
            return Err(Error::invalid(
                "the cursor is from another outbox; start without it",
            ));
        }
        Ok(self.position)
    }

    fn parse(text: &str) -> Option<Self> {
        let mut parts = text.split('.');
        let listing = match parts.next()? {
            "any" => None,
            tag => Some(Listing::ALL.into_iter().find(|l| l.as_str() == tag)?),
        };
        let outbox = match parts.next()? {
            "any" => None,
            hex => Some(u64::from_str_radix(hex, 16).ok()?),
        };
        let time = Timestamp::from_millis(parts.next()?.parse().ok()?).ok()?;
        let id = u128::from_str_radix(parts.next()?, 16).ok()?;
        // Only the form that we print, so that a cursor cut short is refused and not misread.
        Some(Self {
            listing,
            outbox,
            position: Position { time, id },
        })
        .filter(|cursor| cursor.to_string() == text)
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.", self.listing.map_or("any", Listing::as_str))?;
        match self.outbox {
            Some(outbox) => write!(f, "{outbox:x}")?,
            None => f.write_str("any")?,
        }
        write!(
            f,
            ".{}.{:032x}",
            self.position.time.as_millis(),
            self.position.id
        )
    }
}

impl FromStr for Cursor {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::parse(text).ok_or_else(|| {
            Error::invalid(format!(
                "{text:?} is not a cursor; copy a whole one from a listing"
            ))
        })
    }
}

/// Which page to read. The default is the newest 10 rows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Paging {
    pub(crate) limit: usize,
    pub(crate) after: Option<Cursor>,
    pub(crate) byte_budget: Option<usize>,
}

impl Paging {
    /// At most `limit` rows: 0 means 10, and above 1,000 the listing is refused.
    pub fn limit(limit: usize) -> Self {
        Self {
            limit,
            ..Self::default()
        }
    }

    /// Ends the page early, with the row whose payload takes it past `bytes` in all. Without this,
    /// a page of the largest payloads takes gigabytes.
    pub fn byte_budget(mut self, bytes: usize) -> Self {
        self.byte_budget = Some(bytes);
        self
    }

    /// Starts after `cursor`, if there is one.
    pub fn after(mut self, cursor: impl Into<Option<Cursor>>) -> Self {
        self.after = cursor.into();
        self
    }
}

/// One page of a listing.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Page<T> {
    /// The rows.
    pub rows: Vec<T>,
    /// Where the next page starts; `None` if this is the last.
    pub next: Option<Cursor>,
    cursors: Vec<Cursor>,
}

impl<T> Page<T> {
    /// `rows` holds more than `length` if there is a next page.
    pub(crate) fn new(
        mut rows: Vec<T>,
        length: usize,
        listing: (Listing, u64),
        position: impl Fn(&T) -> Position,
    ) -> Self {
        let more = rows.len() > length;
        rows.truncate(length);
        let next = rows.last().filter(|_| more).map(&position);
        let placed = |row| {
            let position = position(&row);
            (row, position)
        };
        Self::from_rows(rows.into_iter().map(placed).collect(), next, listing)
    }

    /// The next page, if there is one, starts after the position `next`.
    pub(crate) fn from_rows(
        rows: Vec<(T, Position)>,
        next: Option<Position>,
        (listing, outbox): (Listing, u64),
    ) -> Self {
        let cursor = |position| Cursor {
            listing: Some(listing),
            outbox: Some(outbox),
            position,
        };
        let rows = rows.into_iter();
        let (rows, cursors) = rows.map(|(row, position)| (row, cursor(position))).unzip();
        Self {
            rows,
            next: next.map(cursor),
            cursors,
        }
    }

    /// Each row with the cursor that goes on after it.
    pub fn with_cursors(&self) -> impl Iterator<Item = (&T, Cursor)> {
        self.rows.iter().zip(self.cursors.iter().copied())
    }
}
