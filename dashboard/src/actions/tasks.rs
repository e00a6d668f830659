//! Actions that take many transactions. Each runs on a thread of its own, and outlives its request.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use storage_core::__private::lock;
use storage_core::{AnyStore, Error, ErrorKind, Owner, Result, Transaction, Transactor};

use super::log::Log;
use crate::app::App;
use crate::http::{Flash, Link, Problem};
use crate::view::text;

const MOST_RUNNING: usize = 2;
const MOST_REMEMBERED: usize = 50;
/// A task that ends within this time is answered like any other action.
const PATIENCE: Duration = Duration::from_millis(700);
/// If the process ends under a task, the log still says about how far it came.
const LOG_INTERVAL: Duration = Duration::from_secs(2);

/// How many rows a task changes in one transaction, where that takes a call for each.
pub(super) const BATCH: usize = 50;

/// The words for a task's work.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Wording {
    /// Such as `Cancelling`.
    pub(super) doing: &'static str,
    pub(super) done: &'static str,
    pub(super) noun: &'static str,
}

type Steps = Box<dyn Iterator<Item = Result<usize>> + Send>;
type Gauge = Arc<dyn Fn(&AnyStore) -> Result<u64> + Send + Sync>;

pub(crate) struct Work {
    pub(super) wording: Wording,
    pub(super) expected: Option<u64>,
    /// Each commits a bounded part, and tells how many rows it has changed.
    pub(super) steps: Steps,
    /// For work that is one long step, and so cannot be stopped: how many rows it has changed.
    pub(super) gauge: Option<Gauge>,
}

/// Runs `step` until it answers `None` or fails.
pub(super) fn steps(mut step: impl FnMut() -> Result<Option<usize>> + Send + 'static) -> Steps {
    Box::new(std::iter::from_fn(move || step().transpose()))
}

/// Commits one batch. It can lose a deadlock to a worker, and is then tried again.
pub(super) fn commit(
    store: &AnyStore,
    change: impl Fn(&mut dyn Transaction) -> Result<usize>,
) -> Result<usize> {
    let attempt = || store.write_as(Owner::Call, |tx| change(tx));
    for _ in 0..3 {
        match attempt() {
            Err(error) if error.kind() == ErrorKind::Busy => {}
            other => return other,
        }
    }
    attempt()
}

/// The same, with a call for each row that tells whether it has changed it.
pub(super) fn commit_each<T>(
    store: &AnyStore,
    rows: &[T],
    change: impl Fn(&mut dyn Transaction, &T) -> Result<bool>,
) -> Result<usize> {
    commit(store, |tx| {
        rows.iter()
            .map(|row| change(tx, row).map(usize::from))
            .sum()
    })
}

/// A task, as it stands.
#[derive(Clone, Debug)]
pub(crate) struct Progress {
    pub(crate) id: u64,
    pub(crate) done: u64,
    pub(crate) expected: Option<u64>,
    pub(crate) can_stop: bool,
    /// What it did, once it has ended.
    pub(crate) result: Option<Flash>,
    pub(crate) back: Link,
    wording: Wording,
}

impl Progress {
    pub(crate) fn title(&self) -> String {
        format!("{} {}s", self.wording.doing, self.wording.noun)
    }
}

struct Task {
    progress: Mutex<Progress>,
    ended: Condvar,
    must_stop: AtomicBool,
    gauge: Option<Gauge>,
}

impl Task {
    fn run(&self, app: &App, steps: Steps, log: &Log) {
        let (mut cut_short, mut logged) = (None, Instant::now());
        for step in steps {
            match step {
                Ok(rows) => lock(&self.progress).done += rows as u64,
                Err(error) => {
                    cut_short = Some(format!("failed: {error}"));
                    log.failed(&error.into());
                    break;
                }
            }
            if logged.elapsed() >= LOG_INTERVAL {
                log.goes_on(self.progress().done);
                logged = Instant::now();
            }
            if self.must_stop.load(Ordering::Relaxed) {
                cut_short = Some("was stopped".to_owned());
                break;
            }
        }
        app.cache.clear();
        let Progress { wording, done, .. } = *lock(&self.progress);
        let did = format!("{} {}", wording.done, text::count(done, wording.noun));
        let flash = match cut_short {
            None => Flash::done(format!("{did}.")),
            Some(why) => Flash::short(format!("{did}, and then {why}.")),
        };
        log.ended(&flash.text);
        lock(&self.progress).result = Some(flash);
        self.ended.notify_all();
    }

    fn progress(&self) -> Progress {
        lock(&self.progress).clone()
    }
}

/// The tasks of this process, the newest last.
#[derive(Default)]
pub(crate) struct Tasks(Mutex<VecDeque<Arc<Task>>>);

impl Tasks {
    /// Returns once the task has ended, or has proved to be a long one.
    pub(super) fn start(
        app: &Arc<App>,
        work: Work,
        log: Log,
        back: Link,
    ) -> Result<Progress, Problem> {
        let task = Arc::new(Task {
            progress: Mutex::new(Progress {
                id: fastrand::u64(..),
                done: 0,
                expected: work.expected,
                can_stop: work.gauge.is_none(),
                result: None,
                back,
                wording: work.wording,
            }),
            ended: Condvar::new(),
            must_stop: AtomicBool::new(false),
            gauge: work.gauge,
        });
        let mut tasks = lock(&app.tasks.0);
        let has_ended = |task: &Arc<Task>| lock(&task.progress).result.is_some();
        if tasks.iter().filter(|task| !has_ended(task)).count() >= MOST_RUNNING {
            log.failed(&Problem::Busy);
            return Err(Problem::Busy);
        }
        log.began();
        let (own_app, own_task) = (Arc::clone(app), Arc::clone(&task));
        let events = tracing::dispatcher::get_default(Clone::clone);
        let run = move || {
            tracing::dispatcher::with_default(&events, || own_task.run(&own_app, work.steps, &log));
        };
        let thread = std::thread::Builder::new().name("outbox-dashboard".into());
        (thread.spawn(run)).map_err(|source| Error::classified(ErrorKind::Other, source))?;
        tasks.push_back(Arc::clone(&task));
        if tasks.len() > MOST_REMEMBERED
            && let Some(oldest) = tasks.iter().position(has_ended)
        {
            tasks.remove(oldest);
        }
        drop(tasks);

        let is_running = |progress: &mut Progress| progress.result.is_none();
        let waited = (task.ended).wait_timeout_while(lock(&task.progress), PATIENCE, is_running);
        Ok(waited.unwrap_or_else(PoisonError::into_inner).0.clone())
    }

    pub(crate) fn running(&self) -> Vec<Progress> {
        let tasks = lock(&self.0);
        let all = tasks.iter().map(|task| task.progress());
        all.filter(|progress| progress.result.is_none()).collect()
    }

    fn find(&self, id: u64) -> Option<Arc<Task>> {
        let tasks = lock(&self.0);
        tasks.iter().find(|it| it.progress().id == id).cloned()
    }

    pub(crate) fn progress(&self, id: u64, store: &AnyStore) -> Result<Option<Progress>> {
        let Some(task) = self.find(id) else {
            return Ok(None);
        };
        let mut progress = task.progress();
        if let (Some(gauge), None) = (&task.gauge, &progress.result) {
            progress.done = gauge(store)?;
        }
        Ok(Some(progress))
    }

    pub(super) fn stop(&self, id: u64) -> Flash {
        let is_running = |task: &Arc<Task>| task.progress().result.is_none();
        match self.find(id).filter(is_running) {
            Some(task) if task.gauge.is_some() => Flash::short("That action cannot be stopped."),
            Some(task) => {
                task.must_stop.store(true, Ordering::Relaxed);
                Flash::done("It stops after the batch that is under way.")
            }
            None => Flash::short("That action has ended already."),
        }
    }
}
