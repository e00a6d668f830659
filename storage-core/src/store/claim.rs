//! Asking for jobs.

use crate::{Error, Kind, LeaseTtl, Priority, Result, Token, WorkerId, limits};

/// A request for due jobs of exact kinds.
///
/// ```
/// use std::time::Duration;
/// use storage_core::{Claim, Kind, LeaseTtl};
///
/// let claim = Claim::new(100, LeaseTtl::new(Duration::from_secs(60))?)?
///     .with_kind(Kind::new("email.send", 1)?, 100)
///     .with_kind(Kind::new("report.build", 2)?, 5)
///     .with_byte_budget(4 << 20);
/// # Ok::<(), storage_core::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Claim {
    kinds: Vec<(Kind, usize)>,
    total: usize,
    byte_budget: usize,
    lowest_priority: Priority,
    ttl: LeaseTtl,
    pub(crate) worker: Option<WorkerId>,
}

impl Claim {
    /// A claim for at most `total` jobs and 32 MiB of payload. It names no kind yet.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Invalid`](crate::ErrorKind::Invalid) unless `total` is 1 to 1,000.
    pub fn new(total: usize, ttl: LeaseTtl) -> Result<Self> {
        limits::at_most("the claim", total, limits::CLAIM_JOBS, "jobs")?;
        if total == 0 {
            return Err(Error::invalid("the claim is for 0 jobs; ask for 1 or more"));
        }
        Ok(Self {
            kinds: Vec::new(),
            total,
            byte_budget: 32 << 20,
            lowest_priority: Priority::Low,
            ttl,
            worker: None,
        })
    }

    /// Takes at most `max` jobs of `kind`, replacing an earlier maximum for it.
    pub fn with_kind(mut self, kind: Kind, max: usize) -> Self {
        let place = self.kinds.binary_search_by(|(named, _)| named.cmp(&kind));
        match (place, max.min(self.total)) {
            (Ok(index), 0) => drop(self.kinds.remove(index)),
            (Ok(index), max) => self.kinds[index].1 = max,
            (Err(_), 0) => {}
            (Err(index), max) => self.kinds.insert(index, (kind, max)),
        }
        self
    }

    /// Stops at the first job whose payload would pass `bytes` in all, but takes at least one.
    pub fn with_byte_budget(mut self, bytes: usize) -> Self {
        self.byte_budget = bytes;
        self
    }

    /// Leaves jobs below `priority` alone.
    pub fn with_lowest_priority(mut self, priority: Priority) -> Self {
        self.lowest_priority = priority;
        self
    }

    /// Each kind once, sorted, with its maximum of 1 to [`total`](Self::total).
    pub fn kinds(&self) -> &[(Kind, usize)] {
        &self.kinds
    }

    /// The most jobs to take.
    pub fn total(&self) -> usize {
        self.total
    }

    /// The most payload bytes to take, unless the first job alone has more.
    pub fn byte_budget(&self) -> usize {
        self.byte_budget
    }

    /// The lowest priority to take.
    pub fn lowest_priority(&self) -> Priority {
        self.lowest_priority
    }

    /// The length of the leases.
    pub fn ttl(&self) -> LeaseTtl {
        self.ttl
    }

    /// A fresh token for this claim. Unlike [`Token::random`], it names the worker that asks.
    ///
    /// # Errors
    ///
    /// As [`Token::random`].
    pub fn token(&self) -> Result<Token> {
        match self.worker {
            Some(worker) => Ok(Token::of(worker)),
            None => Token::random(),
        }
    }

    /// How many candidates fit the total and the byte budget, given their payload sizes in claim
    /// order.
    pub fn fitting(&self, payload_sizes: impl IntoIterator<Item = usize>) -> usize {
        let mut bytes = 0_usize;
        let fits = |&(index, size): &(usize, usize)| {
            bytes = bytes.saturating_add(size);
            index == 0 || bytes <= self.byte_budget
        };
        payload_sizes
            .into_iter()
            .take(self.total)
            .enumerate()
            .take_while(fits)
            .count()
    }
}
