//! What routes a job to its handler, and what ranks it.

use std::fmt;
use std::str::FromStr;

use crate::{Error, Name, Result};

/// A job's name and the schema version of its payload. A worker claims only exact kinds.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Kind {
    name: Name,
    version: u32,
}

impl Kind {
    const EVENT_NAME: &str = "outbox.fanout";

    /// Checks both parts.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Invalid`](crate::ErrorKind::Invalid) for a bad [`Name`] or version 0.
    pub fn new(name: impl AsRef<str>, version: u32) -> Result<Self> {
        if version == 0 {
            return Err(Error::invalid(
                "the schema version is 0; versions start at 1",
            ));
        }
        Ok(Self {
            name: Name::new(name)?,
            version,
        })
    }

    /// The reserved kind, `outbox.fanout` version 1, of an event that awaits dispatch.
    pub fn event() -> Self {
        Self {
            name: Name::reserved(Self::EVENT_NAME),
            version: 1,
        }
    }

    pub(crate) fn salvage(name: &[u8], version: i64) -> Self {
        Self {
            name: Name::salvage(name),
            version: version.clamp(1, u32::MAX.into()) as u32,
        }
    }

    /// Refuses the name that only [`Event`](crate::Event)s may have.
    pub(crate) fn unreserved(self) -> Result<Self> {
        if self.name.as_str() != Self::EVENT_NAME {
            return Ok(self);
        }
        Err(Error::invalid(format!(
            "the name {:?} is reserved for fan-out; use another",
            self.name
        )))
    }

    /// The name.
    pub fn name(&self) -> &Name {
        &self.name
    }

    /// The schema version, 1 or more.
    pub fn version(&self) -> u32 {
        self.version
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} v{}", self.name, self.version)
    }
}

impl fmt::Debug for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// A way to write a [`Kind`]: a name for version 1, `("name", 2)`, or a `Kind`.
pub trait IntoKind {
    /// The checked kind.
    ///
    /// # Errors
    ///
    /// As [`Kind::new`].
    fn into_kind(self) -> Result<Kind>;
}

impl IntoKind for Kind {
    fn into_kind(self) -> Result<Kind> {
        Ok(self)
    }
}

impl IntoKind for &Kind {
    fn into_kind(self) -> Result<Kind> {
        Ok(self.clone())
    }
}

macro_rules! at_version_1 {
    ($($name:ty),*) => {$(
        impl IntoKind for $name {
            fn into_kind(self) -> Result<Kind> {
                Kind::new(self, 1)
            }
        }
    )*};
}
at_version_1!(&str, String, &String, Name, &Name);

impl<N: AsRef<str>> IntoKind for (N, u32) {
    fn into_kind(self) -> Result<Kind> {
        Kind::new(self.0, self.1)
    }
}

/// Which due job goes first. Priorities sort in claim order, so `High < Normal < Low`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Priority {
    /// Before all others.
    High = 1,
    /// The default.
    #[default]
    Normal = 2,
    /// When nothing else is due.
    Low = 3,
}

impl Priority {
    /// Every priority, in claim order.
    pub const ALL: [Self; 3] = [Self::High, Self::Normal, Self::Low];

    /// The stored form: 1, 2 or 3, in claim order.
    pub fn rank(self) -> i64 {
        self as i64
    }

    /// The priority stored as `rank`.
    pub fn from_rank(rank: i64) -> Option<Self> {
        Self::ALL
            .into_iter()
            .find(|priority| priority.rank() == rank)
    }

    /// `high`, `normal` or `low`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::High => "high",
            Self::Normal => "normal",
            Self::Low => "low",
        }
    }
}

impl fmt::Display for Priority {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl FromStr for Priority {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::ALL
            .into_iter()
            .find(|priority| priority.as_str() == text)
            .ok_or_else(|| {
                Error::invalid(format!(
                    "{text:?} is not a priority; use high, normal or low"
                ))
            })
    }
}
