//! A worker's machine, with the store and the handlers that it decides for.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread::JoinHandle;
use std::time::Instant;

use crate::backend::Claimer;
use crate::sync::lock;
use crate::worker::call::Call;
use crate::worker::handler::Runner;
use crate::worker::housekeeping::Task;
use crate::worker::machine::Machine;
use crate::worker::observer::Observer;
use crate::worker::settings::Settings;
use crate::{AnyStore, Job, Owner, Watch};

pub(crate) type SpanHook = Box<dyn Fn(&Job, &tracing::Span) + Send + Sync>;

/// All that a builder was told, checked.
pub(crate) struct Blueprint {
    pub(crate) store: AnyStore,
    pub(crate) settings: Settings,
    /// One for each route of the settings.
    pub(crate) runners: Vec<Runner>,
    pub(crate) tasks: Vec<Task>,
    pub(crate) observers: Vec<Box<dyn Observer>>,
    pub(crate) span_hook: Option<SpanHook>,
}

pub(crate) struct Engine {
    pub(super) store: AnyStore,
    pub(super) settings: Arc<Settings>,
    pub(super) runners: Vec<Runner>,
    pub(super) tasks: Mutex<Vec<Task>>,
    /// Take it only inside a transaction or with no other lock, and never with the engine's.
    pub(super) claimer: Mutex<Claimer>,
    pub(super) observers: Vec<Box<dyn Observer>>,
    pub(super) span_hook: Option<SpanHook>,
    clock: fn() -> Instant,
    shared: Mutex<Shared>,
    /// Wakes the thread in `run`.
    pub(super) ending: Condvar,
    /// Wakes a parked slot thread.
    pub(super) call_ready: Condvar,
    #[cfg(feature = "tokio")]
    pub(super) runtime: std::sync::OnceLock<tokio::runtime::Handle>,
}

/// What is under the engine's lock.
pub(crate) struct Shared {
    pub(crate) machine: Machine,
    pub(super) threads: Threads,
}

#[derive(Default)]
pub(super) struct Threads {
    pub(super) handles: Vec<JoinHandle<()>>,
    /// What the supervisor sleeps on.
    pub(super) watch: Option<Watch>,
    /// Present while it sleeps.
    pub(super) supervisor_wakes_at: Option<Instant>,
    pub(super) parked: usize,
    /// Calls that parked threads have been woken for.
    pub(super) ready: VecDeque<Call>,
}

pub(super) type Guard<'a> = MutexGuard<'a, Shared>;

impl Engine {
    pub(crate) fn new(blueprint: Blueprint, clock: fn() -> Instant, random: fastrand::Rng) -> Self {
        let settings = Arc::new(blueprint.settings);
        let lease = settings.lease;
        let specs = blueprint.tasks.iter().map(Task::spec).collect();
        Self {
            shared: Mutex::new(Shared {
                machine: Machine::new(Arc::clone(&settings), specs, random),
                threads: Threads::default(),
            }),
            store: blueprint.store.owned_by(Owner::Worker { lease }),
            settings,
            runners: blueprint.runners,
            tasks: Mutex::new(blueprint.tasks),
            claimer: Mutex::default(),
            observers: blueprint.observers,
            span_hook: blueprint.span_hook,
            clock,
            ending: Condvar::new(),
            call_ready: Condvar::new(),
            #[cfg(feature = "tokio")]
            runtime: std::sync::OnceLock::new(),
        }
    }

    pub(crate) fn lock(&self) -> Guard<'_> {
        lock(&self.shared)
    }

    pub(crate) fn now(&self) -> Instant {
        (self.clock)()
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.settings
    }

    /// Wakes the threads for which the last events may have made something due sooner.
    pub(super) fn wake_threads(&self, shared: &mut Shared, now: Instant) {
        let Shared { machine, threads } = shared;
        if let Some(planned) = threads.supervisor_wakes_at
            && machine.next_wake(now).is_some_and(|due| due < planned)
            && let Some(watch) = &threads.watch
        {
            threads.supervisor_wakes_at = None;
            watch.interrupt();
        }
        if machine.has_ended() {
            self.call_ready.notify_all();
        }
        if !machine.is_ready() {
            self.ending.notify_all();
        }
    }
}
