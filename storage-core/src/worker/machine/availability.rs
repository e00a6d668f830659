//! Whether the jobs of one kind may be claimed and started.

use std::time::Instant;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Availability {
    Open,
    NotBefore(Instant),
    /// This many of its calls were given up before they started, and have not been heard of. What
    /// holds them up would hold up the next ones too.
    Stalled(usize),
}

impl Availability {
    pub(super) fn is_open(self) -> bool {
        self == Self::Open
    }

    pub(super) fn is_stalled(self) -> bool {
        matches!(self, Self::Stalled(_))
    }

    pub(super) fn close_until(&mut self, time: Instant) {
        match *self {
            Self::Open => *self = Self::NotBefore(time),
            Self::NotBefore(earlier) => *self = Self::NotBefore(time.max(earlier)),
            Self::Stalled(_) => {}
        }
    }

    pub(super) fn opens_at(self) -> Option<Instant> {
        match self {
            Self::NotBefore(time) => Some(time),
            Self::Open | Self::Stalled(_) => None,
        }
    }

    pub(super) fn call_stalled(&mut self) {
        *self = match *self {
            Self::Stalled(calls) => Self::Stalled(calls + 1),
            Self::Open | Self::NotBefore(_) => Self::Stalled(1),
        };
    }

    pub(super) fn stalled_call_returned(&mut self) {
        *self = match *self {
            Self::Stalled(calls) if calls > 1 => Self::Stalled(calls - 1),
            _ => Self::Open,
        };
    }
}
