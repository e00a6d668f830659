//! Holding a job, and letting go of it.

use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use crate::job::id::random;
use crate::{Error, ErrorText, Job, JobId, Result, Timestamp, When, WorkerId};

/// How long a claim hides a job from other claims.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LeaseTtl(Duration);

impl LeaseTtl {
    /// Checks `ttl`.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Invalid`](crate::ErrorKind::Invalid) below 1 ms.
    pub fn new(ttl: Duration) -> Result<Self> {
        if ttl < Duration::from_millis(1) {
            return Err(Error::invalid(format!(
                "a lease of {ttl:?} is too short; give 1ms or more"
            )));
        }
        Ok(Self(ttl))
    }

    /// The length.
    pub fn get(self) -> Duration {
        self.0
    }
}

/// The fence: a number that names one claim, and that no other claim of the same job has.
///
/// A worker's tokens also carry its id. So a leased job shows its worker at no cost to the claim.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Token(i64);

impl Token {
    /// Set in a worker's token. Below it are 32 bits of the worker's id, and then a count.
    const OF_WORKER: i64 = 1 << 62;
    const COUNT_BITS: u32 = 30;

    /// A fresh token.
    ///
    /// # Errors
    ///
    /// If the operating system has no randomness to give.
    pub fn random() -> Result<Self> {
        Ok(Self((random()? >> 2) as i64))
    }

    /// A fresh token that names `worker`. Its count repeats after a billion claims in one process.
    pub(crate) fn of(worker: WorkerId) -> Self {
        static CLAIMS: AtomicU64 = AtomicU64::new(0);
        static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        // Two processes may have one worker's id, after a fork or by chance, so each counts from
        // its own random start.
        let start = HASHER.hash_one(std::process::id());
        let count = start.wrapping_add(CLAIMS.fetch_add(1, Ordering::Relaxed));
        let count = (count % (1 << Self::COUNT_BITS)) as i64;
        Self(Self::OF_WORKER | i64::from(worker.0) << Self::COUNT_BITS | count)
    }

    /// The worker that it names. Half of release 1's tokens name one that does not exist.
    pub(crate) fn worker(self) -> Option<WorkerId> {
        let id = WorkerId((self.0 >> Self::COUNT_BITS) as u32);
        (self.0 & Self::OF_WORKER != 0).then_some(id)
    }

    /// The token stored as `bits`; `None` if they are negative, which no token is.
    pub fn from_i64(bits: i64) -> Option<Self> {
        (bits >= 0).then_some(Self(bits))
    }

    /// The stored form, which is never negative.
    pub fn as_i64(self) -> i64 {
        self.0
    }
}

/// The right to extend or settle one job, until another claim takes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Lease {
    /// The job.
    pub job: JobId,
    /// The token of the claim that took it.
    pub token: Token,
}

impl Lease {
    /// The lease on `job` under `token`.
    pub fn new(job: JobId, token: Token) -> Self {
        Self { job, token }
    }

    /// The request to settle this lease with `verdict`.
    pub fn settle(self, verdict: Verdict) -> Settlement {
        Settlement {
            lease: self,
            verdict,
        }
    }
}

/// A job that a claim took.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LeasedJob {
    /// The job, with this claim's attempt or lapse counted.
    pub job: Job,
    /// The claim's token.
    pub token: Token,
    /// When another claim may take the job.
    pub lease_end: Timestamp,
}

impl LeasedJob {
    /// Joins the parts.
    pub fn new(job: Job, token: Token, lease_end: Timestamp) -> Self {
        Self {
            job,
            token,
            lease_end,
        }
    }

    /// The lease, to extend or settle.
    pub fn lease(&self) -> Lease {
        Lease::new(self.job.id, self.token)
    }
}

/// What becomes of a leased job. Every verdict ends the lease.
///
/// A backend answers a verdict that it does not know with [`Verdict::unsupported`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// Deletes the job.
    Done,
    /// Makes it due again at this time, with this as its last error. The attempt stays counted,
    /// and lapses are reset.
    Retry(When, ErrorText),
    /// Makes it due again at this time. The attempt is given back, and lapses are reset.
    Defer(When),
    /// Gives back a job that was not started: the attempt too. It keeps its place in line and its
    /// lapses.
    Release,
    /// Moves it to the dead letters, for this reason.
    Dead(ErrorText),
}

impl Verdict {
    /// The error for a verdict that is newer than a backend.
    pub fn unsupported(&self) -> Error {
        Error::classified(
            crate::ErrorKind::Unsupported,
            format!("unknown verdict {self:?}"),
        )
    }
}

/// One item of a call to [`Store::settle`](crate::Store::settle), made by [`Lease::settle`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Settlement {
    /// The lease to end.
    pub lease: Lease,
    /// What becomes of its job.
    pub verdict: Verdict,
}

/// Whether an extend or a settle passed the fence.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Fenced {
    /// The token matched, and the change was made.
    Applied,
    /// The job is gone or has another token. Nothing changed.
    LeaseLost,
}

impl Fenced {
    /// `Applied` if the token `matched`.
    pub fn from_match(matched: bool) -> Self {
        if matched {
            Self::Applied
        } else {
            Self::LeaseLost
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_place_of_a_workers_id_in_a_token_is_frozen() {
        let worker = |bits| Token::from_i64(bits).and_then(Token::worker);
        assert_eq!(worker(0x4000_002a_c000_0007), Some(WorkerId(0xab)));
        assert_eq!(worker(i64::MAX), Some(WorkerId(u32::MAX)));
        assert_eq!(worker(0x3fff_ffff_ffff_ffff), None);

        let mut random = fastrand::Rng::with_seed(1);
        for id in (0..1000).map(|_| WorkerId(random.u32(..))) {
            assert_eq!(worker(Token::of(id).as_i64()), Some(id));
        }
    }
}
