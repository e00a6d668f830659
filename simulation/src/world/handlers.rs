//! Building a worker whose handlers do what their jobs' plans say.

use std::future::ready;
use std::panic::resume_unwind;
use std::time::Duration;

use storage_core::worker::{
    Backoff, BatchResult, Context, Failure, HandlerResult, Observer, Outcome, Payload, Route,
    Schedule, Worker, WorkerBuilder,
};
use storage_core::{Job, JobId, Kind, NewJob};

use super::state::{Stage, world};
use super::store::Handle;
use super::time;
use super::transaction::Transaction;
use crate::plan::{Act, Action, Housekeeping, Reach, RoutePlan, Run, Style, TICK, WorkerPlan, ms};
use crate::trace::{CallNo, Event, Observation, ProcessNo, Role, Said};

pub(super) fn builder(process: ProcessNo, plan: &WorkerPlan) -> WorkerBuilder<Handle> {
    let mut builder = Worker::builder(Handle(Some(process)))
        .concurrency(plan.concurrency)
        .batch(plan.batch)
        .lease(plan.lease)
        .poll(plan.poll)
        .grace(plan.grace)
        .max_lapses(plan.max_lapses)
        .until(plan.until)
        .backoff(Backoff::new(ms(10), ms(200)))
        .observer(Recorder(process));
    if plan.has_auto_batch {
        builder = builder.auto_batch();
    }
    for number in 0..plan.idle_kinds {
        builder = builder.handle(format!("idle.{number}"), |_, _| {
            unreachable!("it gets no job")
        });
    }
    if !plan.is_listed {
        builder = builder.unlisted();
    }
    for duty in &plan.housekeeping {
        builder = match *duty {
            Housekeeping::Dispatch => builder.dispatch_fanout(),
            Housekeeping::Retain(age) => builder.retain_keys(age).retain_dead_letters(age),
            Housekeeping::Schedule(interval) => {
                builder.schedule(Schedule::every(TICK, interval, NewJob::new(TICK, "")).unwrap())
            }
        };
    }
    let add = |builder, &route| add_handler(builder, process, route);
    plan.routes.iter().fold(builder, add)
}

fn add_handler(
    builder: WorkerBuilder<Handle>,
    process: ProcessNo,
    plan: RoutePlan,
) -> WorkerBuilder<Handle> {
    let route = match plan.is_by_name {
        true => Route::matching(plan.kind),
        false => Route::raw(plan.kind),
    };
    let mut route = route
        .timeout(plan.timeout)
        .max_attempts(plan.max_attempts)
        .concurrency(plan.concurrency);
    if plan.holds_key {
        route = route.hold_key();
    }
    let one = move |context: Context| finish(process, &context)?.remove(0).1;
    let many = move |jobs: Vec<(Payload, Context)>| finish(process, &jobs[0].1);
    match (plan.style, plan.batch) {
        (Style::Blocking, None) => builder.handle(route, move |_, context| one(context)),
        (Style::Async, None) => builder.handle_async(route, move |_, context| ready(one(context))),
        (Style::Blocking, Some(limits)) => builder.handle_batch(route, limits, many),
        (Style::Async, Some(limits)) => {
            builder.handle_batch_async(route, limits, move |jobs| ready(many(jobs)))
        }
        (Style::Transactional, _) => builder.handle_in_transaction(route, move |_, context, tx| {
            run_in_transaction(process, plan.kind, &context, tx)
        }),
    }
}

/// The end of the running call whose first attempt is `first`.
fn finish(process: ProcessNo, first: &Context) -> BatchResult {
    let world = world();
    let calls = world.process(process).calls.borrow().clone();
    let mut calls = calls.iter();
    let call = calls.find(|call| std::ptr::eq(call.pending.attempts()[0].job(), first.job()));
    let call = call.unwrap();
    // A run whose lease was lost can outlast every job, and no worker would be left for its puts.
    let puts = |run: &&Run| !run.puts.is_empty() && world.stage.get() == Stage::Working;
    for run in call.runs.iter().filter(puts) {
        world.act_at(time::now(), Action::Put(run.puts.clone()));
    }
    for attempt in call.pending.attempts() {
        world.leave_output(call.number, attempt);
    }
    let ids = call.pending.attempts().iter().map(Context::id);
    act(process, call.number, ids.zip(&call.runs).collect())
}

fn run_in_transaction(
    process: ProcessNo,
    kind: &'static str,
    context: &Context,
    tx: &mut Transaction,
) -> HandlerResult {
    let world = world();
    let Role::Handler(call) = tx.role else {
        unreachable!("a handler runs in a transaction of its own");
    };
    let mut start = world.describe(call, kind, std::slice::from_ref(context));
    start.has_extended = tx.has_changes();
    world.record(Some(process), Event::Started(start));
    world.wake_threads(&world.process(process));

    let run = world.jobs.borrow_mut().next_run(context.id());
    let mut takes = run.takes;
    if run.obeys {
        takes = takes.min(time::reached_at(context.deadline()) - time::now());
    }
    let is_told = || run.obeys && context.cancellation().is_some();
    world.block_unless(Some(process), takes, is_told);

    world.leave_output(call, context);
    if !run.puts.is_empty()
        && let Err(error) = world.put(tx, &run.puts)
    {
        world.record(Some(process), Event::Returned(call, vec![Said::StoreError]));
        // Applications often wrap an error in a type of their own.
        if world.chance(0.5) {
            return Err(format!("no follow-up: {error}").into());
        }
        return Err(error.into());
    }
    if run.then == Act::LoseTransaction {
        tx.lose();
    }
    act(process, call, vec![(context.id(), &run)])?.remove(0).1
}

/// Does the last thing that each job of a call does.
fn act(process: ProcessNo, call: CallNo, runs: Vec<(JobId, &Run)>) -> BatchResult {
    let world = world();
    let returns = |said| world.record(Some(process), Event::Returned(call, said));
    let with_pause = |failure: Failure, run: &Run| {
        let Some((reach, lasts)) = run.pauses else {
            return failure;
        };
        world.record(Some(process), Event::AskedForPause(call));
        match reach {
            Reach::Name => failure.pause_name(lasts),
            Reach::Group => failure.pause_group(lasts),
            Reach::Here => failure.pause_here(lasts),
        }
    };
    let any = |wanted| runs.iter().any(|(_, run)| run.then == wanted);
    if any(Act::Crash) {
        world.end_process(&world.process(process), Event::Crashed(Some(call)));
        return Err("the process is gone".into());
    } else if any(Act::Panic) {
        returns(vec![Said::Panicked; runs.len()]);
        // Unlike `panic!`, this prints nothing.
        resume_unwind(Box::new("as planned"));
    } else if any(Act::FailCall) {
        returns(vec![Said::CallFailed; runs.len()]);
        return Err(with_pause("the call failed".into(), runs[0].1));
    }
    let result = |&(id, run): &(JobId, &Run)| {
        let (said, failure) = match run.then {
            Act::Fail(bytes) => (Said::Failed, "e".repeat(bytes).into()),
            Act::FailForGood => (Said::FailedForGood, Failure::permanent("never")),
            Act::Defer(delay) => (Said::Deferred, Failure::defer(delay)),
            _ => return (Said::Done, (id, Ok(()))),
        };
        (said, (id, Err(with_pause(failure, run))))
    };
    let (said, results) = runs.iter().map(result).unzip();
    returns(said);
    Ok(results)
}

struct Recorder(ProcessNo);

impl Recorder {
    fn record(&self, observation: Observation) {
        world().record(Some(self.0), Event::Observed(observation));
    }
}

impl Observer for Recorder {
    fn claimed(&self, _job: &Job, _waited: Duration) {
        self.record(Observation::Claimed);
    }

    fn settled(&self, _outcome: &Outcome<'_>) {
        self.record(Observation::Settled);
    }

    fn lease_lost(&self, _job: JobId, _kind: &Kind) {
        self.record(Observation::LeaseLost);
    }
}
