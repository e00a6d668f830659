//! Identifiers of jobs, dead letters and deliveries.

use std::fmt;
use std::str::FromStr;

use uuid::Uuid;

use crate::{Error, ErrorKind, Result, Timestamp};

macro_rules! uuid_type {
    ($(#[$doc:meta])* $name:ident, $what:literal) => {
        $(#[$doc])*
        ///
        /// It prints in lower case with hyphens, and parses in any letter case.
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(u128);

        impl $name {
            /// The id with these bits.
            pub const fn from_u128(bits: u128) -> Self {
                Self(bits)
            }

            /// The id's bits, which sort as the id does.
            pub const fn as_u128(self) -> u128 {
                self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                Uuid::from_u128(self.0).fmt(f)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(self, f)
            }
        }

        impl FromStr for $name {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self> {
                Uuid::try_parse(text).map(|id| Self(id.as_u128())).map_err(|source| {
                    let message = format!("{text:?} is not a {} id; give its UUID", $what);
                    Error::with_source(ErrorKind::Invalid, message, source)
                })
            }
        }
    };
}

uuid_type!(
    /// A job's UUIDv7. It is never reused, and it survives death and replay.
    JobId,
    "job"
);
uuid_type!(
    /// A dead letter's own UUIDv7.
    DeadLetterId,
    "dead letter"
);
uuid_type!(
    /// Names one event's delivery to one target. It is the same on every attempt and in every
    /// outbox, so a recipient can deduplicate on it.
    DeliveryId,
    "delivery"
);

/// The variable bits of a UUIDv7 as two non-negative integers, which sort as the id does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct IdParts {
    /// 48 bits of milliseconds, then a 15-bit counter.
    pub head: i64,
    /// 59 random bits.
    pub nonce: i64,
}

impl IdParts {
    const COUNTER_BITS: u32 = 15;
    const NONCE_BITS: u32 = 59;
    const VERSION_AND_VARIANT: u128 = (0x7 << 76) | (0b10 << 62);

    /// The lowest head of the millisecond `time`.
    pub fn first_head(time: Timestamp) -> i64 {
        time.as_millis() << Self::COUNTER_BITS
    }

    /// The highest head of the millisecond `time`.
    pub fn last_head(time: Timestamp) -> i64 {
        Self::first_head(time) | ((1 << Self::COUNTER_BITS) - 1)
    }

    /// The time in the head.
    pub fn time(self) -> Timestamp {
        Timestamp::clamped(self.head >> Self::COUNTER_BITS)
    }

    /// The parts of `id`, or `None` if it is not a UUIDv7.
    pub fn split(id: u128) -> Option<Self> {
        let head = ((id >> 80) << 15) | (((id >> 64) & 0xfff) << 3) | ((id >> 59) & 0b111);
        let parts = Self {
            head: head as i64,
            nonce: (id & ((1 << Self::NONCE_BITS) - 1)) as i64,
        };
        (parts.join() == id).then_some(parts)
    }

    /// The UUIDv7 with these parts.
    pub fn join(self) -> u128 {
        let head = (self.head & i64::MAX) as u128;
        let nonce = self.nonce as u128 & ((1 << Self::NONCE_BITS) - 1);
        let counter = (((head >> 3) & 0xfff) << 64) | ((head & 0b111) << 59);
        ((head >> 15) << 80) | counter | nonce | Self::VERSION_AND_VARIANT
    }
}

/// Makes the ids of one call, in ascending order for the first 32,768.
///
/// Each source is seeded by the operating system, so a forked process repeats nothing.
#[derive(Debug)]
pub struct IdSource {
    random: fastrand::Rng,
    next_head: i64,
    last_head: i64,
}

impl IdSource {
    /// A source of ids that carry the time `now`.
    ///
    /// # Errors
    ///
    /// If the operating system has no randomness to give.
    pub fn new(now: Timestamp) -> Result<Self> {
        Ok(Self {
            random: fastrand::Rng::with_seed(random()?),
            next_head: IdParts::first_head(now),
            last_head: IdParts::last_head(now),
        })
    }

    /// Goes on counting after `head`, if that is an earlier id's head in the same millisecond.
    pub fn resume_after(&mut self, head: i64) {
        if (self.next_head..=self.last_head).contains(&head) {
            self.next_head = self.last_head.min(head.saturating_add(1));
        }
    }

    /// A new id.
    pub fn make(&mut self) -> IdParts {
        let head = self.next_head;
        self.resume_after(head);
        IdParts {
            head,
            nonce: self.random.i64(..) & ((1 << IdParts::NONCE_BITS) - 1),
        }
    }
}

pub(crate) fn random() -> Result<u64> {
    getrandom::u64().map_err(|source| {
        let message = format!("the operating system gave no random numbers ({source})");
        Error::with_source(ErrorKind::Other, message, source)
    })
}
