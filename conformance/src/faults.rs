//! Making any backend fail on demand.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use storage_core::{
    Error, ErrorKind, Inspect, InspectExt, JobFilter, JobId, Owner, Paging, Result, Transactor,
    Watch, limits,
};

/// A way for a write transaction to fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Fault {
    /// It rolls back, and reports [`ErrorKind::Busy`].
    Busy,
    /// It rolls back, and reports [`ErrorKind::Full`].
    Full,
    /// It commits, and reports [`ErrorKind::CommitUnknown`].
    UnknownCommitted,
    /// It rolls back, and reports [`ErrorKind::CommitUnknown`].
    UnknownRolledBack,
}

impl Fault {
    const ALL: [Self; 4] = [
        Self::Busy,
        Self::Full,
        Self::UnknownCommitted,
        Self::UnknownRolledBack,
    ];

    fn error(self) -> Error {
        let kind = match self {
            Self::Busy => ErrorKind::Busy,
            Self::Full => ErrorKind::Full,
            Self::UnknownCommitted | Self::UnknownRolledBack => ErrorKind::CommitUnknown,
        };
        Error::classified(kind, "an injected fault")
    }
}

/// Which writes fail, and how.
#[derive(Clone, Debug)]
#[must_use = "nothing fails until this is given to `Faulty::inject`"]
pub struct Faults {
    source: Source,
    /// How many more writes this covers; `None` until healed.
    writes: Option<usize>,
    only_claims: bool,
}

#[derive(Clone, Debug)]
enum Source {
    Fixed(Fault),
    Random { random: fastrand::Rng, rate: f64 },
}

impl Faults {
    /// The next `writes` writes fail with `fault`.
    pub fn next(writes: usize, fault: Fault) -> Self {
        Self {
            writes: Some(writes),
            ..Self::until_healed(fault)
        }
    }

    /// Every write fails with `fault`, until [`Faulty::heal`].
    pub fn until_healed(fault: Fault) -> Self {
        Self {
            source: Source::Fixed(fault),
            writes: None,
            only_claims: false,
        }
    }

    /// Each write fails with probability `rate`, in any of the ways, until [`Faulty::heal`]. The
    /// same `seed` gives the same sequence.
    pub fn random(seed: u64, rate: f64) -> Self {
        let random = fastrand::Rng::with_seed(seed);
        Self {
            source: Source::Random { random, rate },
            writes: None,
            only_claims: false,
        }
    }

    /// Covers only writes that leave a job under a new attempt or lapse. Others pass, uncounted, as
    /// does a claim that takes nothing.
    pub fn only_claims(mut self) -> Self {
        self.only_claims = true;
        self
    }
}

#[derive(Debug, Default)]
struct Script {
    steps: VecDeque<Faults>,
    injected: HashMap<Fault, u64>,
}

impl Script {
    fn draw(&mut self, claimed: bool) -> Option<Fault> {
        let step = self
            .steps
            .front_mut()
            .filter(|step| claimed || !step.only_claims)?;
        let fault = match &mut step.source {
            Source::Fixed(fault) => Some(*fault),
            Source::Random { random, rate } => {
                let fails = random.f64() < *rate;
                random.choice(Fault::ALL).filter(|_| fails)
            }
        };
        step.writes = step.writes.map(|writes| writes - 1);
        if step.writes == Some(0) {
            self.steps.pop_front();
        }
        fault.inspect(|&fault| *self.injected.entry(fault).or_default() += 1)
    }
}

/// A store whose writes fail when told to. Clones share the script and the counts.
///
/// A fault strikes at the commit, after the closure has returned `Ok`. The closure gets the
/// backend's own transaction, so an application's rows share the fate of its jobs. Reads never fail.
/// Nor does a worker's [status](Owner::Status), which it writes on a timer: that would use up
/// faults by chance.
///
/// ```
/// use conformance::{Fault, Faults, Faulty};
/// use storage_core::prelude::*;
///
/// let store = Faulty::new(storage_memory::MemoryStore::new());
/// store.inject(Faults::next(1, Fault::UnknownCommitted));
///
/// let receipt = NewJob::new("receipt.send", "order 17").unique_key("receipt-17");
/// assert!(store.put(receipt.clone()).is_err());
/// assert!(!store.put(receipt)?.created);
/// assert_eq!(store.injected(Fault::UnknownCommitted), 1);
/// # Ok::<(), storage_core::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Faulty<D> {
    inner: D,
    script: Arc<Mutex<Script>>,
}

impl<D: Transactor> Faulty<D> {
    /// Wraps `inner`. Nothing fails yet.
    pub fn new(inner: D) -> Self {
        Self {
            inner,
            script: Arc::default(),
        }
    }

    /// The wrapped store, whose writes are left alone.
    pub fn inner(&self) -> &D {
        &self.inner
    }

    /// Adds `faults` to the script. They start when those before them are used up.
    pub fn inject(&self, faults: Faults) {
        if faults.writes != Some(0) {
            self.script().steps.push_back(faults);
        }
    }

    /// Empties the script, and keeps the counts.
    pub fn heal(&self) {
        self.script().steps.clear();
    }

    /// How many writes have failed with `fault`.
    pub fn injected(&self, fault: Fault) -> u64 {
        self.script().injected.get(&fault).copied().unwrap_or(0)
    }

    /// How many writes have failed in all.
    pub fn injected_total(&self) -> u64 {
        self.script().injected.values().sum()
    }

    fn script(&self) -> MutexGuard<'_, Script> {
        self.script.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Each job that has a token, with its attempts and lapses, of which a claim raises one. Lapsed jobs
/// count, or to extend one would look like a claim.
fn leased(tx: &mut (impl Inspect + ?Sized)) -> Result<BTreeSet<(JobId, u32, u32)>> {
    let (mut leased, mut paging) = (BTreeSet::new(), Paging::limit(limits::PAGE_ROWS));
    loop {
        let page = tx.jobs(JobFilter::all(), paging)?;
        leased.extend(
            page.rows
                .iter()
                .filter(|row| row.lease_end.is_some())
                .map(|row| (row.job.id, row.job.attempts, row.job.lapses)),
        );
        match page.next {
            Some(next) => paging = paging.after(next),
            None => return Ok(leased),
        }
    }
}

impl<D: Transactor> Transactor for Faulty<D> {
    type Tx = D::Tx;
    type ReadTx = D::ReadTx;

    fn write<T, E: From<Error>>(
        &self,
        work: impl FnOnce(&mut Self::Tx) -> Result<T, E>,
    ) -> Result<T, E> {
        self.write_as(Owner::Application, work)
    }

    fn write_as<T, E: From<Error>>(
        &self,
        owner: Owner,
        work: impl FnOnce(&mut Self::Tx) -> Result<T, E>,
    ) -> Result<T, E> {
        if let Owner::Status { .. } = owner {
            return self.inner.write_as(owner, work);
        }
        let (value, fault) = self.inner.write_as(owner, |tx| -> Result<_, E> {
            let watching = self.script().steps.iter().any(|step| step.only_claims);
            let before = watching.then(|| leased(tx)).transpose()?;
            let value = work(tx)?;
            let claimed = match before {
                Some(before) => !leased(tx)?.is_subset(&before),
                None => false,
            };
            match self.script().draw(claimed) {
                fault @ (None | Some(Fault::UnknownCommitted)) => Ok((value, fault)),
                Some(fault) => Err(fault.error().into()),
            }
        })?;
        fault.map_or(Ok(value), |fault| Err(fault.error().into()))
    }

    fn read<T, E: From<Error>>(
        &self,
        work: impl FnOnce(&mut Self::ReadTx) -> Result<T, E>,
    ) -> Result<T, E> {
        self.inner.read(work)
    }

    fn read_as<T, E: From<Error>>(
        &self,
        owner: Owner,
        work: impl FnOnce(&mut Self::ReadTx) -> Result<T, E>,
    ) -> Result<T, E> {
        self.inner.read_as(owner, work)
    }

    fn watch(&self) -> Watch {
        self.inner.watch()
    }

    // `commit_jobs` keeps its default, which goes through `write_as` and so meets the faults.
}
