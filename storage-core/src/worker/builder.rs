//! Describing a worker.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::backoff::Backoff;
use super::context::Context;
use super::driver::{Blueprint, Engine, SpanHook};
use super::failure::{BatchResult, HandlerResult};
use super::handler::{Decode, IntoRoute, Overrides, Runner};
use super::housekeeping::{Duties, Task};
use super::observer::Observer;
use super::run::Worker;
use super::schedule::Schedule;
use super::settings::{
    BatchLimits, BatchSize, Listing, OnDeath, Policy, RouteSettings, Selector, Settings, Until,
};
use crate::job::text;
use crate::{AnyStore, Error, Job, Kind, LeaseTtl, Result, Transactor, WorkerIdentity, limits};

pub(super) const DEFAULT_LEASE: Duration = Duration::from_secs(300);

struct Registration {
    selector: Result<Selector>,
    overrides: Overrides,
    batch: Option<BatchLimits>,
    runner: Runner,
}

/// Handlers and settings for a [`Worker`]. [`build`](Self::build) checks them.
#[must_use]
pub struct WorkerBuilder<D> {
    store: D,
    handlers: Vec<Registration>,
    policy: Policy,
    concurrency: usize,
    batch: BatchSize,
    lease: Duration,
    poll: Duration,
    grace: Duration,
    max_lapses: u32,
    drain_timeout: Duration,
    until: Until,
    duties: Duties,
    version: String,
    is_listed: bool,
    observers: Vec<Box<dyn Observer>>,
    span_hook: Option<SpanHook>,
}

impl Worker {
    /// Starts to describe a worker on `store`.
    pub fn builder<D: Transactor>(store: D) -> WorkerBuilder<D> {
        WorkerBuilder::new(store)
    }
}

/// Handlers. Each takes the jobs of its route, and other kinds and versions are left in the queue.
impl<D: Transactor> WorkerBuilder<D> {
    fn register<R: IntoRoute>(
        mut self,
        route: R,
        batch: Option<BatchLimits>,
        runner: impl FnOnce(Decode<R::Input>) -> Runner,
    ) -> Self {
        let route = route.into_route();
        let runner = runner(route.decode);
        self.handlers.push(Registration {
            selector: route.selector,
            overrides: route.overrides,
            batch,
            runner,
        });
        self
    }

    /// Runs `handler` on one of the worker's threads, for each job of `route`. A panic is an error.
    pub fn handle<R: IntoRoute>(
        self,
        route: R,
        handler: impl Fn(R::Input, Context) -> HandlerResult + Send + Sync + 'static,
    ) -> Self {
        self.register(route, None, |decode| Runner::single(decode, handler))
    }

    /// Runs `handler` in a write transaction that also finishes the job, so what it writes there
    /// happens exactly once. On a failure, a timeout or a lost lease nothing is committed.
    ///
    /// If the store is too busy or full for the transaction, or for a statement whose error the
    /// handler passes on with `?`, the job is deferred, at no attempt. A transaction that is lost
    /// while the handler runs, as to an idle timeout, is a failed attempt.
    ///
    /// On SQLite it holds the write lock, so it should do no slow work.
    pub fn handle_in_transaction<R: IntoRoute>(
        self,
        route: R,
        handler: impl Fn(R::Input, Context, &mut D::Tx) -> HandlerResult + Send + Sync + 'static,
    ) -> Self {
        let store = self.store.clone();
        self.register(route, None, |decode| {
            Runner::transactional(store, decode, handler)
        })
    }

    /// Runs `handler` on several jobs at a time. One call takes one slot, and has one timeout.
    pub fn handle_batch<R: IntoRoute>(
        self,
        route: R,
        limits: BatchLimits,
        handler: impl Fn(Vec<(R::Input, Context)>) -> BatchResult + Send + Sync + 'static,
    ) -> Self {
        self.register(route, Some(limits), |decode| Runner::batch(decode, handler))
    }

    /// Runs `handler` as a task on the application's tokio runtime, which needs its timer. The task
    /// is dropped at its timeout, when its lease is lost, and at a forced stop.
    #[cfg(feature = "tokio")]
    pub fn handle_async<R: IntoRoute, F>(
        self,
        route: R,
        handler: impl Fn(R::Input, Context) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = HandlerResult> + Send + 'static,
    {
        self.register(route, None, |decode| Runner::single_async(decode, handler))
    }

    /// [`handle_batch`](Self::handle_batch), as a task like that of
    /// [`handle_async`](Self::handle_async).
    #[cfg(feature = "tokio")]
    pub fn handle_batch_async<R: IntoRoute, F>(
        self,
        route: R,
        limits: BatchLimits,
        handler: impl Fn(Vec<(R::Input, Context)>) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = BatchResult> + Send + 'static,
    {
        self.register(route, Some(limits), |decode| {
            Runner::batch_async(decode, handler)
        })
    }
}

/// Settings.
impl<D: Transactor> WorkerBuilder<D> {
    fn new(store: D) -> Self {
        let half_minute = Duration::from_secs(30);
        Self {
            store,
            handlers: Vec::new(),
            policy: Policy {
                timeout: half_minute,
                max_attempts: 30,
                backoff: Backoff::default(),
                on_death: OnDeath::FreeKey,
            },
            concurrency: 1,
            batch: BatchSize::Fixed(1),
            lease: DEFAULT_LEASE,
            poll: Duration::from_secs(1),
            grace: half_minute,
            max_lapses: 5,
            drain_timeout: half_minute,
            until: Until::Drained,
            duties: Duties::default(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            is_listed: true,
            observers: Vec::new(),
            span_hook: None,
        }
    }

    /// How many handler calls run at once. Default 1.
    pub fn concurrency(mut self, calls: usize) -> Self {
        self.concurrency = calls;
        self
    }

    /// How many jobs to reserve at a time, up to 1,000; 0 means 1, the default. A larger batch
    /// saves transactions and keeps jobs from other workers. It never raises concurrency, and a
    /// claim always fills the free slots.
    pub fn batch(mut self, jobs: usize) -> Self {
        self.batch = BatchSize::Fixed(jobs.max(1));
        self
    }

    /// Chooses the [`batch`](Self::batch) of each kind by how long its handler takes: about 20 ms of
    /// work for each slot. Quick jobs then share transactions, and slow ones are left to other
    /// workers.
    ///
    /// A batch starts at 1 and grows as jobs end. Reserved jobs that have waited 200 ms for a slot
    /// are given back at no attempt, except at most one for each slot. A batch handler goes by its
    /// own limits. The later of this call and `batch` counts.
    pub fn auto_batch(mut self) -> Self {
        self.batch = BatchSize::Auto;
        self
    }

    /// How long a crashed worker's jobs stay hidden. A live one extends its leases each third of
    /// this. Default 5 minutes; at least 10 ms.
    pub fn lease(mut self, length: Duration) -> Self {
        self.lease = length;
        self
    }

    /// How often an idle worker polls for work, in case a wake-up was missed, and how often any
    /// worker looks for new kinds for a [`Route::matching`](super::Route::matching). Default 1 s.
    pub fn poll(mut self, interval: Duration) -> Self {
        self.poll = interval;
        self
    }

    /// How long a handler may run, from its start, before its attempt has failed. Default 30 s.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.policy.timeout = timeout;
        self
    }

    /// How long a timed-out handler that has not returned keeps its slot and its lease. After that
    /// the failure is saved, and the job may run again beside it. Default 30 s.
    pub fn grace(mut self, grace: Duration) -> Self {
        self.grace = grace;
        self
    }

    /// How many failed attempts make a dead letter. Default 30.
    pub fn max_attempts(mut self, attempts: u32) -> Self {
        self.policy.max_attempts = attempts;
        self
    }

    /// The delay between attempts.
    pub fn backoff(mut self, backoff: Backoff) -> Self {
        self.policy.backoff = backoff;
        self
    }

    /// How many lapsed leases in a row make a dead letter of a job, unrun. From its second lapse a
    /// job runs alone, so that one which kills its process takes no other with it; that needs
    /// a limit of 3 or more. Default 5.
    pub fn max_lapses(mut self, lapses: u32) -> Self {
        self.max_lapses = lapses;
        self
    }

    /// How long [`Control::drain`](super::Control::drain) waits for running jobs. Default 30 s.
    pub fn drain_timeout(mut self, timeout: Duration) -> Self {
        self.drain_timeout = timeout;
        self
    }

    /// When the run ends by itself.
    pub fn until(mut self, until: Until) -> Self {
        self.until = until;
        self
    }

    /// Also turns published [`Event`](crate::Event)s into their delivery jobs. At least one worker
    /// must; any number may.
    pub fn dispatch_fanout(mut self) -> Self {
        self.duties.dispatch = true;
        self
    }

    /// Also puts the jobs of `schedule`.
    pub fn schedule(mut self, schedule: Schedule) -> Self {
        self.duties.schedules.push(schedule);
        self
    }

    /// Also prunes unique keys and event ids once they are `age` old and their jobs are gone.
    pub fn retain_keys(mut self, age: Duration) -> Self {
        self.duties.retain_keys = Some(age);
        self
    }

    /// Also purges dead letters, of every kind, once they are `age` old.
    pub fn retain_dead_letters(mut self, age: Duration) -> Self {
        self.duties.retain_dead = Some(age);
        self
    }

    /// What the list of [`workers`](crate::Outbox::workers) shows as its version, such as the
    /// application's release. By default it is this library's.
    pub fn version(mut self, version: impl Into<String>) -> Self {
        self.version = version.into();
        self
    }

    /// Keeps it out of the list of [`workers`](crate::Outbox::workers), which saves one write in
    /// 10 s. Stats then do not count it, and its jobs do not show it.
    pub fn unlisted(mut self) -> Self {
        self.is_listed = false;
        self
    }

    /// Adds an observer.
    pub fn observer(mut self, observer: impl Observer) -> Self {
        self.observers.push(Box::new(observer));
        self
    }

    /// Calls `hook` with each attempt's span before it is entered: the place to give it the parent
    /// in the job's `traceparent` header. See [`set_put_hook`](crate::set_put_hook).
    pub fn on_span(mut self, hook: impl Fn(&Job, &tracing::Span) + Send + Sync + 'static) -> Self {
        self.span_hook = Some(Box::new(hook));
        self
    }

    /// Checks everything, and makes the worker.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Invalid`](crate::ErrorKind::Invalid) for a setting out of range, two handlers
    /// of one route, or a worker with nothing to do.
    pub fn build(self) -> Result<Worker> {
        let engine = Engine::new(self.check()?, Instant::now, fastrand::Rng::new());
        Ok(Worker(Arc::new(engine)))
    }

    pub(super) fn check(self) -> Result<Blueprint> {
        require(self.concurrency > 0, "the concurrency is 0; give 1 or more")?;
        require(self.max_lapses > 0, "the most lapses is 0; give 1 or more")?;
        require(
            !self.poll.is_zero(),
            "the poll interval is 0; give a longer one",
        )?;
        let too_short = format!(
            "a lease of {:?} is too short to extend; give 10ms or more",
            self.lease
        );
        require(self.lease >= Duration::from_millis(10), &too_short)?;
        if let BatchSize::Fixed(jobs) = self.batch {
            limits::at_most("the batch", jobs, limits::CLAIM_JOBS, "jobs")?;
        }
        text::check("the worker's version", &self.version, limits::NAME_BYTES)?;
        let listing = self.is_listed.then(|| Listing {
            version: self.version,
            dispatches_fanout: self.duties.dispatch,
            schedules: Vec::from_iter(self.duties.schedules.iter().map(Schedule::listed)),
        });
        let mut tasks = self.duties.into_tasks()?;
        let has_work = !self.handlers.is_empty() || !tasks.is_empty();
        require(has_work, "the worker has nothing to do; give it a handler")?;
        tasks.extend([
            Task::Expiry,
            Task::History(Box::default()),
            Task::Agenda(Box::default()),
        ]);

        let handlers = self.handlers.into_iter();
        let handlers = handlers.map(|handler| handler.check(self.policy));
        let mut handlers = handlers.collect::<Result<Vec<_>>>()?;
        handlers.sort_by(|(a, _), (b, _)| a.selector.cmp(&b.selector));
        let (routes, runners): (Vec<_>, Vec<_>) = handlers.into_iter().unzip();
        if let Some(twice) = routes
            .windows(2)
            .find(|it| it[0].selector == it[1].selector)
        {
            let route = &twice[0].selector;
            return Err(Error::invalid(format!(
                "{route} has two handlers; keep one"
            )));
        }

        let is_handled = |kind: &Kind| routes.iter().any(|own| own.selector.matches(kind));
        let own_markers = tasks
            .iter()
            .filter_map(Task::scheduler)
            .filter(|scheduler| is_handled(scheduler.job_kind()))
            .map(|scheduler| scheduler.marker_kind().clone())
            .collect();
        let settings = Settings {
            identity: WorkerIdentity::new()?,
            listing,
            routes,
            concurrency: self.concurrency,
            batch: self.batch,
            lease: LeaseTtl::new(self.lease)?,
            poll: self.poll,
            grace: self.grace,
            max_lapses: self.max_lapses,
            drain_timeout: self.drain_timeout,
            until: self.until,
            own_markers,
            has_observers: !self.observers.is_empty(),
        };
        Ok(Blueprint {
            store: AnyStore::new(self.store),
            settings,
            runners,
            tasks,
            observers: self.observers,
            span_hook: self.span_hook,
        })
    }
}

impl Registration {
    fn check(self, defaults: Policy) -> Result<(RouteSettings, Runner)> {
        let (selector, own) = (self.selector?, self.overrides);
        let policy = Policy {
            timeout: own.timeout.unwrap_or(defaults.timeout),
            max_attempts: own.max_attempts.unwrap_or(defaults.max_attempts),
            backoff: own.backoff.unwrap_or(defaults.backoff),
            on_death: own.on_death,
        };
        let concurrency = own.concurrency.unwrap_or(usize::MAX);
        let batch_jobs = self.batch.map_or(1, |limits| limits.jobs);
        for (setting, is_zero) in [
            ("timeout", policy.timeout.is_zero()),
            ("most attempts", policy.max_attempts == 0),
            ("concurrency", concurrency == 0),
            ("batch size", batch_jobs == 0),
        ] {
            require(
                !is_zero,
                &format!("the {setting} for {selector} is 0; give more"),
            )?;
        }
        limits::at_most("a handler's batch", batch_jobs, limits::CLAIM_JOBS, "jobs")?;
        let settings = RouteSettings {
            selector,
            execution: self.runner.execution(),
            policy,
            concurrency,
            batch: self.batch,
        };
        Ok((settings, self.runner))
    }
}

fn require(holds: bool, otherwise: &str) -> Result<()> {
    if holds {
        Ok(())
    } else {
        Err(Error::invalid(otherwise))
    }
}

impl<D> std::fmt::Debug for WorkerBuilder<D> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("WorkerBuilder").finish_non_exhaustive()
    }
}
