//! The time limits of a transaction, which depend on whose it is.

use std::time::Duration;

use storage_core::{LeaseTtl, Owner};

/// A busy host can pause a healthy worker for nearly this long.
const SHORTEST_IDLE: Duration = Duration::from_secs(1);
/// A slow link needs time for a large statement or result.
const SHORTEST_TRANSFER: Duration = Duration::from_secs(5);
const SHORTEST_LOCK_WAIT: Duration = Duration::from_millis(100);
const LONGEST_LOCK_WAIT: Duration = Duration::from_secs(1);
/// The most that the server's settings take.
const LONGEST_SETTING: Duration = Duration::from_millis(i32::MAX as u64);

/// Whether a statement that is unanswered at its deadline is waited for any longer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Patience {
    None,
    /// While it waits for another transaction to end, as a unique put may.
    WhileBlocked,
    /// While the server is working on it.
    WhileActive,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Limits {
    patience: Patience,
    /// How long the server lets the transaction be idle.
    pub(super) idle: Option<Duration>,
    /// How long the server lets a statement wait for a lock.
    pub(super) lock: Option<Duration>,
    /// How long workers let the server wait for the rest of a statement, or to send its result.
    pub(super) transfer: Option<Duration>,
}

impl Limits {
    pub(super) const APPLICATION: Self = Self {
        patience: Patience::WhileActive,
        idle: None,
        lock: None,
        transfer: None,
    };

    pub(super) fn of(owner: Owner, call_timeout: Duration) -> Self {
        match owner {
            Owner::Call => Self {
                patience: Patience::None,
                idle: Some(call_timeout),
                lock: None,
                transfer: Some(call_timeout.min(LONGEST_SETTING)),
            },
            Owner::Worker { lease } | Owner::Status { lease } => Self {
                patience: Patience::None,
                idle: Some(idle_limit(lease, call_timeout)),
                lock: Some((lease.get() / 6).clamp(SHORTEST_LOCK_WAIT, LONGEST_LOCK_WAIT)),
                transfer: Some(lease.get().max(SHORTEST_TRANSFER).min(call_timeout)),
            },
            Owner::Handler { limit } => Self {
                idle: Some(limit.max(SHORTEST_IDLE)),
                ..Self::APPLICATION
            },
            _ => Self::APPLICATION,
        }
    }

    /// For the end of a handler's transaction. Its commit may run the application's triggers, so
    /// waits for locks stay unlimited.
    pub(super) fn before_commit(lease: LeaseTtl, call_timeout: Duration) -> Self {
        Self {
            idle: Some(idle_limit(lease, call_timeout)),
            ..Self::APPLICATION
        }
    }

    /// The patience for a statement that asks for `wanted`. Where the server limits waits for
    /// locks, being blocked cannot explain a missing answer.
    pub(super) fn patience_for(self, wanted: Patience) -> Patience {
        match self.lock {
            Some(_) => self.patience,
            None => self.patience.max(wanted),
        }
    }

    /// Statements that hold for the transaction alone, as a pooler requires. They never lengthen a
    /// limit that the session has of its own.
    pub(super) fn settings(self, session: SessionLimits) -> String {
        let mut sql = String::new();
        for (name, ours, theirs) in [
            (
                "idle_in_transaction_session_timeout",
                self.idle,
                session.idle,
            ),
            ("lock_timeout", self.lock, session.lock),
        ] {
            if let Some(limit) = ours
                && limit < theirs.unwrap_or(LONGEST_SETTING)
            {
                sql += &format!("SET LOCAL {name} = {};", limit.as_millis());
            }
        }
        sql
    }
}

/// A worker that has given a connection up must not wait much longer for that session's locks.
fn idle_limit(lease: LeaseTtl, call_timeout: Duration) -> Duration {
    lease.get().min(call_timeout).max(SHORTEST_IDLE)
}

/// The limits that the server, the role or the URL gives a session.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct SessionLimits {
    pub(super) idle: Option<Duration>,
    pub(super) lock: Option<Duration>,
}

#[cfg(test)]
mod tests {
    use super::*;

    const CALL_TIMEOUT: Duration = Duration::from_secs(30);

    fn worker(lease_millis: u64) -> Limits {
        let lease = LeaseTtl::new(Duration::from_millis(lease_millis)).unwrap();
        Limits::of(Owner::Worker { lease }, CALL_TIMEOUT)
    }

    fn both(idle: u32, lock: u32) -> String {
        format!(
            "SET LOCAL idle_in_transaction_session_timeout = {idle};SET LOCAL lock_timeout = {lock};"
        )
    }

    #[test]
    fn a_workers_limits_follow_its_lease_within_bounds() {
        let settings = |lease| worker(lease).settings(SessionLimits::default());
        assert_eq!(settings(60), both(1000, 100));
        assert_eq!(settings(3000), both(3000, 500));
        assert_eq!(settings(300_000), both(30_000, 1000));
    }

    #[test]
    fn a_shorter_limit_of_the_session_stays() {
        let session = SessionLimits {
            idle: Some(Duration::from_secs(2)),
            lock: Some(Duration::from_secs(2)),
        };
        assert_eq!(
            worker(3000).settings(session),
            "SET LOCAL lock_timeout = 500;"
        );
    }

    #[test]
    fn the_application_and_a_handler_with_no_timeout_get_none() {
        let limit = Duration::MAX;
        for owner in [Owner::Application, Owner::Handler { limit }] {
            let limits = Limits::of(owner, CALL_TIMEOUT);
            assert_eq!(limits.settings(SessionLimits::default()), "");
        }
    }
}
