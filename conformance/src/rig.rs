//! A store under test, with the short steps that cases are written in.
//!
//! A case labels each job by its payload, so that a failure reads `["a", "b"]` and not as ids.

use std::ops::Deref;
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::time::{Duration, Instant};

use storage_core::worker::{Context, HandlerResult, Payload, Route, Worker};
use storage_core::{
    AnyStore, Claim, Clock, DeadFilter, DeadLetter, Error, ErrorKind, ErrorText, Fenced, Job,
    JobFilter, JobId, Kind, LeaseTtl, LeasedJob, ManualClock, NewJob, Outbox, Paging, QueuedJob,
    Result, Timestamp, Transactor, Verdict,
};

use crate::Fixture;
use crate::check::{Outcome, same};

/// The name of a job whose kind does not matter.
pub(crate) const WORK: &str = "work";
/// The length of a lease, in milliseconds.
pub(crate) const LEASE: u64 = 60_000;
/// How long to wait for what must happen. Only a failing test waits this long.
pub(crate) const PATIENCE: Duration = Duration::from_secs(20);
/// How long to let another thread try what it may be blocked in. Nothing is asserted about it.
pub(crate) const MOMENT: Duration = Duration::from_millis(100);

/// Makes a fresh outbox of the backend under test.
pub(crate) type Factory = fn() -> Outcome<Rig>;

/// A handle, which the rig dereferences to, and its clock.
pub(crate) struct Rig {
    // Declared first, so that it is dropped before the fixture cleans up.
    store: AnyStore,
    pub(crate) clock: ManualClock,
    open: Arc<dyn Fn() -> Outcome<AnyStore> + Send + Sync>,
    pub(crate) other_outbox: Factory,
}

impl Deref for Rig {
    type Target = AnyStore;

    fn deref(&self) -> &AnyStore {
        &self.store
    }
}

impl Rig {
    pub(crate) fn create<F: Fixture>() -> Outcome<Self> {
        let clock = ManualClock::default();
        let fixture = Mutex::new(F::create(clock.clone())?);
        let open = move || {
            let fixture = fixture.lock().unwrap_or_else(PoisonError::into_inner);
            fixture.open().map(AnyStore::new)
        };
        Ok(Self {
            store: open()?,
            clock,
            open: Arc::new(open),
            other_outbox: Self::create::<F>,
        })
    }

    pub(crate) fn second_handle(&self) -> Outcome<Self> {
        Ok(Self {
            store: (self.open)()?,
            clock: self.clock.clone(),
            open: self.open.clone(),
            other_outbox: self.other_outbox,
        })
    }

    pub(crate) fn reopen(self) -> Outcome<Self> {
        drop(self.store);
        Ok(Self {
            store: (self.open)()?,
            ..self
        })
    }

    /// The time `millis` from now.
    pub(crate) fn at(&self, millis: i64) -> Timestamp {
        Timestamp::clamped(self.clock.now().as_millis() + millis)
    }

    pub(crate) fn advance(&self, millis: u64) {
        self.clock.advance(ms(millis));
    }

    pub(crate) fn step_back(&self, millis: i64) {
        self.clock.set(self.at(-millis));
    }

    pub(crate) fn add(&self, job: NewJob) -> Result<JobId> {
        Ok(self.put(job)?.id)
    }

    pub(crate) fn claim(&self, claim: &Claim) -> Result<Vec<LeasedJob>> {
        self.write(|tx| tx.claim(claim))
    }

    /// Claims all the [`WORK`] that can be claimed.
    pub(crate) fn claim_all(&self) -> Result<Vec<LeasedJob>> {
        self.claim(&work(1000)?)
    }

    /// Claims the first in line, which must be `label`.
    #[track_caller]
    pub(crate) fn claim_next(&self, label: &str) -> Result<LeasedJob> {
        let mut taken = self.claim(&work(1)?)?;
        same(
            labels(&taken),
            [label],
            "a claim of one takes the first claimable job in line",
        );
        Ok(taken.remove(0))
    }

    pub(crate) fn try_settle(&self, held: &LeasedJob, verdict: Verdict) -> Result<Vec<Fenced>> {
        self.write(|tx| tx.settle(&[held.lease().settle(verdict)]))
    }

    #[track_caller]
    pub(crate) fn settle(&self, held: &LeasedJob, verdict: Verdict) -> Result<()> {
        same(
            self.try_settle(held, verdict)?,
            [Fenced::Applied],
            "the holder of a job's token can settle it",
        );
        Ok(())
    }

    pub(crate) fn settle_all(&self, held: &[LeasedJob], verdict: &Verdict) -> Result<()> {
        let batch: Vec<_> = held
            .iter()
            .map(|job| job.lease().settle(verdict.clone()))
            .collect();
        same(
            self.write(|tx| tx.settle(&batch))?,
            vec![Fenced::Applied; held.len()],
            "the holder of a job's token can settle it",
        );
        Ok(())
    }

    pub(crate) fn extend(&self, held: &LeasedJob, millis: u64) -> Result<Vec<Fenced>> {
        self.write(|tx| tx.extend(&[held.lease()], LeaseTtl::new(ms(millis))?))
    }

    /// Finishes [`WORK`] one job at a time until none can be claimed, and returns the labels.
    pub(crate) fn drain(&self) -> Result<Vec<String>> {
        let (mut order, queued) = (Vec::new(), self.stats()?.counts.total());
        while order.len() as u64 <= queued
            && let Some(held) = self.claim(&work(1)?)?.pop()
        {
            self.settle(&held, Verdict::Done)?;
            order.push(label(&held.job));
        }
        Ok(order)
    }

    /// Has a worker run all the [`WORK`] that is due, and returns the labels that started.
    pub(crate) fn run(
        &self,
        handler: impl Fn(&[u8], &Context) -> HandlerResult + Send + Sync + 'static,
    ) -> Result<Vec<String>> {
        self.run_on(Route::raw(WORK), handler)
    }

    pub(crate) fn run_on(
        &self,
        route: Route<Payload>,
        handler: impl Fn(&[u8], &Context) -> HandlerResult + Send + Sync + 'static,
    ) -> Result<Vec<String>> {
        let (log, started) = mpsc::channel();
        let worker = Worker::builder(self.store.clone()).handle(route, move |payload, context| {
            log.send(label(context.job()))?;
            handler(&payload, &context)
        });
        worker.build()?.run_due()?;
        Ok(started.try_iter().collect())
    }

    /// Has a worker do the housekeeping that is due, and run no job.
    pub(crate) fn do_housekeeping(&self) -> Result<()> {
        self.run_on(Route::raw("nothing"), |_, _| Ok(())).map(drop)
    }

    /// Puts `jobs`, then claims all that it can of every kind and lets it die.
    pub(crate) fn bury(&self, jobs: impl IntoIterator<Item = NewJob>) -> Result<()> {
        self.put_all(jobs)?;
        let kinds = self.stats()?.kinds.into_keys();
        let claim = kinds.fold(work(1000)?, |claim, kind| claim.with_kind(kind, 1000));
        loop {
            match &self.claim(&claim)?[..] {
                [] => return Ok(()),
                held => self.settle_all(held, &dead())?,
            }
        }
    }

    /// The job `id`, which must be in the queue.
    #[track_caller]
    pub(crate) fn row(&self, id: JobId) -> Result<QueuedJob> {
        let mut found = Vec::from_iter(self.job(id)?);
        same(
            found.iter().map(|row| row.job.id).collect::<Vec<_>>(),
            [id],
            "a job in the queue is found by its id",
        );
        Ok(found.remove(0))
    }

    /// The newest 1,000 jobs.
    pub(crate) fn rows(&self) -> Result<Vec<QueuedJob>> {
        Ok(self.jobs(JobFilter::all(), Paging::limit(1000))?.rows)
    }

    /// The labels in the queue, sorted.
    pub(crate) fn queued(&self) -> Result<Vec<String>> {
        Ok(sorted(labels(&self.rows()?)))
    }

    /// The newest 1,000 dead letters.
    pub(crate) fn letters(&self) -> Result<Vec<DeadLetter>> {
        Ok(self
            .dead_letters(DeadFilter::all(), Paging::limit(1000))?
            .rows)
    }

    pub(crate) fn letter(&self) -> Result<DeadLetter> {
        let mut letters = self.letters()?;
        same(letters.len(), 1, "one death makes one dead letter");
        Ok(letters.remove(0))
    }

    pub(crate) fn replay_everything(&self) -> Result<usize> {
        self.replay_all(DeadFilter::all())?.total()
    }

    pub(crate) fn next_due(&self) -> Result<Option<Timestamp>> {
        self.read(|tx| tx.next_due(&[kind(WORK)?]))
    }
}

pub(crate) fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub(crate) fn kind(name: &str) -> Result<Kind> {
    Kind::new(name, 1)
}

pub(crate) fn job(label: &str) -> NewJob {
    NewJob::new(WORK, label)
}

/// Labels that sort in the order of their numbers.
pub(crate) fn numbered(count: usize) -> Vec<String> {
    (0..count).map(|number| format!("{number:04}")).collect()
}

pub(crate) fn jobs(count: usize) -> Vec<NewJob> {
    numbered(count).iter().map(|label| job(label)).collect()
}

/// A claim that names no kind yet.
pub(crate) fn up_to(total: usize) -> Result<Claim> {
    Claim::new(total, LeaseTtl::new(ms(LEASE))?)
}

pub(crate) fn work(total: usize) -> Result<Claim> {
    Ok(up_to(total)?.with_kind(kind(WORK)?, total))
}

pub(crate) fn retry_in(millis: u64) -> Verdict {
    Verdict::Retry(ms(millis).into(), ErrorText::new("failed"))
}

pub(crate) fn dead() -> Verdict {
    Verdict::Dead(ErrorText::new("gave up"))
}

/// The error with which a case rolls a transaction back.
pub(crate) fn abort<T>() -> Result<T> {
    Err(Error::new(ErrorKind::Other, ABORTED))
}

const ABORTED: &str = "rolled back on purpose";

/// Passes on any error but that of [`abort`].
#[track_caller]
pub(crate) fn aborted(result: Result<()>) -> Result<()> {
    same(
        result.is_err(),
        true,
        "a transaction returns its closure's error",
    );
    result.or_else(|error| {
        if error.to_string() == ABORTED {
            Ok(())
        } else {
            Err(error)
        }
    })
}

/// Repeats a transaction that lost to another, as the contract lets it.
pub(crate) fn retrying<T>(mut transaction: impl FnMut() -> Result<T>) -> Result<T> {
    let start = Instant::now();
    loop {
        match transaction() {
            Err(error)
                if matches!(error.kind(), ErrorKind::Busy | ErrorKind::TimedOut)
                    && start.elapsed() < 3 * PATIENCE =>
            {
                std::thread::sleep(ms(fastrand::u64(1..10)))
            }
            result => return result,
        }
    }
}

/// The result of a scoped thread, or its panic.
pub(crate) fn join<T>(thread: std::thread::ScopedJoinHandle<'_, T>) -> T {
    thread
        .join()
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

pub(crate) trait HasJob {
    fn job(&self) -> &Job;
}

macro_rules! has_job {
    ($($row:ty),*) => {$(
        impl HasJob for $row {
            fn job(&self) -> &Job {
                &self.job
            }
        }
    )*};
}
has_job!(LeasedJob, QueuedJob, DeadLetter);

pub(crate) fn label(job: &Job) -> String {
    String::from_utf8_lossy(&job.payload).into_owned()
}

pub(crate) fn labels(rows: &[impl HasJob]) -> Vec<String> {
    rows.iter().map(|row| label(row.job())).collect()
}

pub(crate) fn sorted<T: Ord>(mut items: Vec<T>) -> Vec<T> {
    items.sort();
    items
}
