//! Decisions that leave no mark in a store, so that the simulation cannot see them.

mod kinds;
mod outcomes;
mod room;
mod rules;
mod waking;

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::endings::SAVE_DELAY;
use crate::policy::definition::Retention;
use crate::policy::rules::Summary;
use crate::worker::call::{Ending, LeaseProof};
use crate::worker::machine::arrival::Arrival;
use crate::worker::machine::held::{Batching, Cause, HeldLease, Unsaved};
use crate::worker::machine::isolation::{Isolation, Occupancy};
use crate::worker::machine::{
    Answer, KindList, Machine, Mode, Notice, Query, QueuedKinds, RulesSeen, Statement,
};
use crate::worker::settings::{BatchSize, Execution, Policy, RouteSettings, Selector, Settings};
use crate::worker::{Backoff, Until};
use crate::{
    Error, ErrorKind, Fenced, Job, JobId, Kind, LeaseTtl, LeasedJob, Timestamp, Token, Verdict,
};

const SECOND: Duration = Duration::from_secs(1);
const HOUR: Duration = Duration::from_secs(3600);

fn route(name: &str) -> RouteSettings {
    RouteSettings {
        selector: Selector::Kind(Kind::new(name, 1).unwrap()),
        execution: Execution::Thread,
        policy: Policy {
            on_death: Default::default(),
            timeout: SECOND,
            max_attempts: 1,
            backoff: Backoff::new(SECOND, SECOND),
        },
        concurrency: usize::MAX,
        batch: None,
    }
}

/// A running machine with the kinds `a` and `b`, and the time at which it began.
fn running(change: impl FnOnce(&mut Settings)) -> (Machine, Instant) {
    let mut settings = Settings {
        identity: crate::WorkerIdentity::new().unwrap(),
        listing: None,
        routes: vec![route("a"), route("b")],
        concurrency: 1,
        batch: BatchSize::Fixed(1),
        lease: LeaseTtl::new(HOUR).unwrap(),
        poll: HOUR,
        grace: SECOND,
        max_lapses: 3,
        drain_timeout: SECOND,
        until: Until::Drained,
        own_markers: Vec::new(),
        has_observers: false,
    };
    change(&mut settings);
    let mut machine = Machine::new(Arc::new(settings), Vec::new(), Rng::with_seed(0));
    let now = Instant::now();
    machine.on_run(Mode::Background, now);
    (machine, now)
}

fn leased(id: u128) -> LeasedJob {
    let kind = Kind::new("a", 1).unwrap();
    let job = Job::new(JobId::from_u128(id), kind, Vec::new(), Timestamp::MIN);
    LeasedJob::new(job, Token::random().unwrap(), Timestamp::MAX)
}

fn done(id: u128) -> Unsaved {
    let LeasedJob { job, token, .. } = leased(id);
    Unsaved::new(HeldLease::new(&job, token), 0, Verdict::Done)
}

fn reserve(machine: &mut Machine, id: u128, now: Instant) {
    let arrival = Arrival::new(0, leased(id), machine.settings.lease, 0);
    machine
        .held
        .admit(arrival, Batching::Patient, now + HOUR, None, now);
}

/// Tells it that a poll found this for each kind. Returns whether it takes a cap to be new.
fn read_rules(machine: &mut Machine, summaries: Vec<Summary>, now: Instant) -> bool {
    let rules = RulesSeen {
        summaries,
        ..RulesSeen::default()
    };
    machine.policies.polled(&rules, Timestamp::MIN, now, HOUR)
}

/// Runs its first poll, which finds a due job and `rules`.
fn poll_finds_a_job(machine: &mut Machine, rules: &RulesSeen, now: Instant) {
    assert!(machine.next_query(now).is_some());
    machine.supply.poll_saw_a_job();
    machine.policies.polled(rules, Timestamp::MIN, now, HOUR);
}
