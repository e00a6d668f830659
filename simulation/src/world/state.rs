//! All that a run consists of, and its main loop.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use storage_core::{Clock, JobRecord};

use super::agenda::Agenda;
use super::faults::StoreFaults;
use super::jobs::Jobs;
use super::process::Process;
use super::store::Database;
use super::time::{self, StoreClock};
use crate::plan::{FOR_EVER, Plan};
use crate::trace::{CallNo, Entry, Event, History, ProcessNo, Trace};

/// A run that is not over by then is stuck. It is less than a poll interval of [`FOR_EVER`].
const TIME_LIMIT: Duration = Duration::from_secs(900);

const MOST_ENTRIES: usize = 1_000_000;

thread_local! {
    /// Handlers and stores must be `Send`, so they cannot hold the world.
    static CURRENT: RefCell<Option<Rc<World>>> = const { RefCell::new(None) };
}

pub(super) fn world() -> Rc<World> {
    CURRENT.with_borrow(|world| world.clone().unwrap())
}

pub(super) struct World {
    pub(super) plan: Plan,
    pub(super) random: RefCell<Rng>,
    pub(super) agenda: RefCell<Agenda>,
    pub(super) database: Database,
    pub(super) faults: RefCell<StoreFaults>,
    pub(super) jobs: RefCell<Jobs>,
    pub(super) processes: RefCell<Vec<Rc<Process>>>,
    pub(super) calls: Cell<CallNo>,
    /// Actions of the plan, and puts of handlers, that have yet to be made.
    pub(super) actions_left: Cell<usize>,
    pub(super) stage: Cell<Stage>,
    trace: RefCell<Trace>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    Working,
    /// Every job has ended, so workers are drained and not restarted.
    ShuttingDown,
    Over,
}

pub(crate) fn play(plan: &Plan) -> Trace {
    time::reset();
    let world = Rc::new(World {
        plan: plan.clone(),
        // Not the sequence that the plan was drawn from.
        random: RefCell::new(Rng::with_seed(!plan.seed)),
        agenda: RefCell::default(),
        database: Database::new(plan),
        faults: RefCell::default(),
        jobs: RefCell::default(),
        processes: RefCell::default(),
        calls: Cell::new(0),
        actions_left: Cell::new(plan.actions.len()),
        stage: Cell::new(Stage::Working),
        trace: RefCell::default(),
    });
    CURRENT.set(Some(Rc::clone(&world)));
    for (at, action) in plan.actions.clone() {
        world.at(at, None, move |world| world.act(action));
    }
    for (worker, settings) in plan.workers.iter().enumerate() {
        world.at(settings.starts_at, None, move |world| world.launch(worker));
    }
    world.at(TIME_LIMIT, None, |world| world.halt("the run is stuck"));

    while world.stage.get() != Stage::Over {
        world.step();
        world.advance_stage();
    }
    let (mut trace, (records, tallied)) = (world.trace.take(), world.database.history());
    let number = |record: &JobRecord| world.jobs.borrow().number(record.job.id);
    trace.1 = History {
        records: records.into_iter().map(|it| (number(&it), it)).collect(),
        tallied,
    };
    trace.2 = world.step_results();
    CURRENT.set(None);
    trace
}

impl World {
    fn advance_stage(&self) {
        let processes = self.processes.borrow();
        let alive = || processes.iter().filter(|process| process.is_alive());
        // A purge that is under way may let a step go.
        let may_wake_jobs = self.database.is_locked.get() && !self.plan.workflows.is_empty();
        if self.stage.get() == Stage::Working
            && !may_wake_jobs
            && self.actions_left.get() == 0
            && self.jobs.borrow().have_ended()
        {
            self.stage.set(Stage::ShuttingDown);
            alive().for_each(|process| self.drain(process, FOR_EVER));
        }
        if self.stage.get() == Stage::ShuttingDown && alive().next().is_none() {
            self.stage.set(Stage::Over);
        }
    }

    pub(super) fn halt(&self, why: &'static str) {
        self.record(None, Event::Halted(why));
        self.stage.set(Stage::Over);
    }

    /// Adds to the trace, unless `process` is gone and is only being unwound.
    pub(super) fn record(&self, process: Option<ProcessNo>, event: Event) {
        if !self.goes_on(process) {
            return;
        }
        let entries = &mut self.trace.borrow_mut().0;
        let mut entry = Entry {
            at: time::now(),
            store_time: StoreClock.now(),
            process,
            event,
        };
        if entries.len() == MOST_ENTRIES {
            entry.event = Event::Halted("the run is too long");
            self.stage.set(Stage::Over);
        }
        entries.push(entry);
    }

    /// Whether the run, and `process` if there is one, are still there.
    pub(super) fn goes_on(&self, process: Option<ProcessNo>) -> bool {
        let is_alive = |number: ProcessNo| self.processes.borrow()[number].is_alive();
        self.stage.get() != Stage::Over && process.is_none_or(is_alive)
    }

    pub(super) fn chance(&self, rate: f64) -> bool {
        self.random.borrow_mut().f64() < rate
    }

    pub(super) fn up_to(&self, most: Duration) -> Duration {
        let micros = most.as_micros() as u64;
        Duration::from_micros(self.random.borrow_mut().u64(..=micros))
    }

    pub(super) fn latency(&self) -> Duration {
        self.up_to(self.plan.latency)
    }
}
