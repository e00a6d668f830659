//! Reading jobs from rows that another program may have damaged.

use crate::{ErrorText, Headers, JobId, Key, Kind, Name, Priority, Timestamp};

/// Builds a [`Job`](crate::Job) from stored columns. A column that is not valid gets the nearest valid value
/// and is noted, so that a listing can still show the job and a claim can bury it.
#[derive(Debug, Default)]
pub struct RowReader {
    damaged: Option<&'static str>,
}

impl RowReader {
    /// A reader that has seen no damage.
    pub fn new() -> Self {
        Self::default()
    }

    fn or<T>(&mut self, column: &'static str, read: Option<T>, salvage: impl FnOnce() -> T) -> T {
        read.unwrap_or_else(|| {
            self.damaged.get_or_insert(column);
            salvage()
        })
    }

    /// A kind.
    pub fn kind(&mut self, name: &[u8], version: i64) -> Kind {
        let parts = str::from_utf8(name).ok().zip(u32::try_from(version).ok());
        let kind = parts.and_then(|(name, version)| Kind::new(name, version).ok());
        self.or("kind", kind, || Kind::salvage(name, version))
    }

    /// A name that is stored with no version.
    pub fn name(&mut self, name: &[u8]) -> Name {
        self.kind(name, 1).name().clone()
    }

    /// An ordering key or a group.
    pub fn key(&mut self, key: &[u8]) -> Key {
        let read = str::from_utf8(key).ok().and_then(|key| Key::new(key).ok());
        self.or("ordering key or group", read, || Key::salvage(key))
    }

    /// Headers as [`Headers::to_bytes`] wrote them.
    pub fn headers(&mut self, bytes: &[u8]) -> Headers {
        self.or("headers", Headers::from_bytes(bytes), Headers::new)
    }

    /// A priority's rank.
    pub fn priority(&mut self, rank: i64) -> Priority {
        self.or("priority", Priority::from_rank(rank), Priority::default)
    }

    /// A time in Unix milliseconds.
    pub fn time(&mut self, millis: i64) -> Timestamp {
        self.or("time", Timestamp::from_millis(millis).ok(), || {
            Timestamp::clamped(millis)
        })
    }

    /// Attempts or lapses.
    pub fn count(&mut self, count: i64) -> u32 {
        let nearest = count.clamp(0, u32::MAX.into()) as u32;
        self.or("attempts or lapses", u32::try_from(count).ok(), || nearest)
    }

    /// An error text, which is never damage.
    pub fn error_text(&self, bytes: &[u8]) -> ErrorText {
        ErrorText::new(String::from_utf8_lossy(bytes))
    }

    /// If any column was not valid, the reason to give the dead letter of the job `id`.
    pub fn damage(&self, id: JobId) -> Option<ErrorText> {
        let column = self.damaged?;
        tracing::warn!(job = %id, column, "a stored job cannot be read");
        Some(ErrorText::new(format!(
            "the stored job cannot be read: bad {column}"
        )))
    }
}
