//! A driver that does nothing until it is told to, for the `simulation` crate. It runs the same
//! code as the others, cut at each point where a thread could be kept waiting.
//!
//! This is no part of the stable API.

use std::time::{Duration, Instant};

use super::builder::WorkerBuilder;
use super::call::Call;
use super::context::Context;
use super::driver::{Endings, Engine, QueryResult};
use super::machine::{Machine, Mode, Query};
use super::report::Report;
use crate::{Result, Transactor};

/// A worker that runs, with no threads.
pub struct Stepper(Engine);

/// A call that was dispatched.
#[derive(Debug)]
pub struct PendingCall(Call);

/// How a call ended, not yet reported.
#[derive(Debug)]
pub struct CallResult(Endings);

/// A poll or a step of housekeeping that has begun.
#[derive(Debug)]
pub struct PendingQuery(Query);

/// Its answer, not yet reported.
#[derive(Debug)]
pub struct QueryAnswer(QueryResult);

impl PendingCall {
    /// The contexts of its jobs.
    pub fn attempts(&self) -> &[Context] {
        &self.0.attempts
    }

    /// The result of a call that was refused or dropped.
    pub fn interrupted(&self) -> CallResult {
        CallResult(Endings::interrupted(&self.0))
    }
}

impl PendingQuery {
    /// Whether it only reads.
    pub fn is_poll(&self) -> bool {
        matches!(self.0, Query::Poll(_))
    }

    /// Whether it writes the worker's entry or its jobs' progress.
    pub fn is_status(&self) -> bool {
        matches!(self.0, Query::Status(_))
    }
}

#[allow(clippy::missing_errors_doc, reason = "they are those of a worker")]
impl Stepper {
    /// Builds the worker and begins its run. Its jitter follows from `seed`.
    pub fn new<D: Transactor>(
        builder: WorkerBuilder<D>,
        clock: fn() -> Instant,
        seed: u64,
    ) -> Result<Self> {
        let engine = Engine::new(builder.check()?, clock, fastrand::Rng::with_seed(seed));
        engine.lock().machine.on_run(Mode::Background, clock());
        Ok(Self(engine))
    }

    fn with<T>(&self, step: impl FnOnce(&mut Machine, Instant) -> T) -> T {
        let mut shared = self.0.lock();
        let result = step(&mut shared.machine, self.0.now());
        drop(self.0.deliver(shared));
        result
    }

    /// Fires the timers that are due.
    pub fn on_time(&self) {
        self.with(Machine::on_time);
    }

    /// When the supervisor would wake.
    pub fn next_wake(&self) -> Option<Instant> {
        self.with(|machine, now| machine.next_wake(now))
    }

    /// When the thread in `run` would wake.
    pub fn drain_timer(&self) -> Option<Instant> {
        self.with(|machine, now| machine.drain_timer(now))
    }

    /// Whether the supervisor would wake for a commit.
    pub fn watches_store(&self) -> bool {
        self.with(|machine, _| machine.watches_store())
    }

    /// Reports a commit.
    pub fn on_store_changed(&self) {
        self.with(Machine::on_store_changed);
    }

    /// Begins a drain.
    pub fn drain(&self, timeout: Duration) {
        self.with(|machine, now| machine.on_drain(timeout, now));
    }

    /// Forces a stop.
    pub fn stop(&self) {
        self.with(Machine::on_stop);
    }

    /// What the run returns, once it has ended.
    pub fn result(&self) -> Option<Result<Report>> {
        self.with(|machine, _| machine.has_ended().then(|| machine.take_result()))
    }

    /// Whether a slot thread would leave the round to the supervisor.
    pub fn has_waiting_jobs(&self) -> bool {
        self.with(|machine, _| machine.has_waiting_jobs())
    }

    /// Whether a round is in a claim under policies. A poll, or the end of a transactional call,
    /// would wait for that.
    pub fn is_claiming(&self) -> bool {
        self.0.is_claiming()
    }

    /// Begins a round, if one is due.
    pub fn begin_round(&self) -> bool {
        self.with(Machine::begin_round)
    }

    /// Runs the round's transaction.
    pub fn run_round(&self) -> Result<()> {
        self.0.run_round()
    }

    /// Reports how the transaction ended.
    pub fn end_round(&self, result: Result<()>) {
        drop(self.0.end_round(result));
    }

    /// Begins a query, if one is due.
    pub fn next_query(&self) -> Option<PendingQuery> {
        self.with(Machine::next_query).map(PendingQuery)
    }

    /// Runs it on the store.
    pub fn run_query(&self, query: PendingQuery) -> QueryAnswer {
        QueryAnswer(self.0.run_query(query.0))
    }

    /// Reports its answer.
    pub fn end_query(&self, answer: QueryAnswer) {
        drop(self.0.end_query(answer.0));
    }

    /// Dispatches a call, if one can go.
    pub fn next_call(&self) -> Option<PendingCall> {
        self.with(Machine::next_call).map(PendingCall)
    }

    /// Asks whether a handler may start, and returns its deadline. A transactional one asks for
    /// itself.
    pub fn start(&self, call: &PendingCall) -> Option<Instant> {
        self.0.start(&call.0)
    }

    /// Runs the handler to its end. An async one that would wait is dropped.
    pub fn invoke(&self, call: &PendingCall) -> CallResult {
        CallResult(self.0.invoke_ready_task(&call.0))
    }

    /// Reports how a call ended.
    pub fn end_call(&self, call: &PendingCall, result: CallResult) {
        drop(self.0.end_call(&call.0, result.0));
    }
}

impl std::fmt::Debug for Stepper {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Stepper").finish_non_exhaustive()
    }
}
