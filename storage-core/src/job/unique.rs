//! What makes a put happen once.

use sha2::{Digest, Sha256};

use crate::{Error, ErrorKind, JobId, Key, Receipt, Result};

/// Whose key it is. Keys in different spaces never meet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum KeySpace {
    /// An application's unique key.
    Job = 0,
    /// A fan-out event's id.
    Event = 1,
    /// One tick of a schedule. Workers prune these after a day.
    Tick = 2,
    /// A tick that is queued too far ahead for that. These are never pruned.
    RareTick = 3,
}

impl KeySpace {
    /// The stored form.
    pub fn code(self) -> i64 {
        self as i64
    }
}

/// The key of a unique put, and a fingerprint of its content.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct UniqueKey {
    /// Whose key it is.
    pub space: KeySpace,
    /// The key.
    pub key: Key,
    /// A version byte, then a SHA-256. Backends store it and never look inside.
    pub fingerprint: Vec<u8>,
}

impl UniqueKey {
    const FINGERPRINT_VERSION: u8 = 1;
    /// What plain SQL stores on SQLite, where it cannot compute a hash.
    const UNKNOWN_CONTENT: &[u8] = &[0];

    pub(crate) fn new(space: KeySpace, key: Key, content: Sha256) -> Self {
        let fingerprint = [&[Self::FINGERPRINT_VERSION], &content.finalize()[..]].concat();
        Self {
            space,
            key,
            fingerprint,
        }
    }

    /// The result of this put, given that the key is already stored for the job `first`.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Conflict`] if `stored_fingerprint` is of other content.
    pub fn repeat_of(&self, first: JobId, stored_fingerprint: &[u8]) -> Result<Receipt> {
        if stored_fingerprint == self.fingerprint || stored_fingerprint == Self::UNKNOWN_CONTENT {
            return Ok(Receipt::repeated(first));
        }
        let what = if self.space == KeySpace::Event {
            "event id"
        } else {
            "unique key"
        };
        let message = format!(
            "the {what} {:?} belongs to job {first}, which had other content; \
             repeat that content or use a new {what}",
            self.key
        );
        Err(Error::new(ErrorKind::Conflict, message))
    }
}
