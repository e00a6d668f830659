//! Decisions that leave no mark in a store, so that the simulation cannot see them.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::endings::SAVE_DELAY;
use crate::worker::call::LeaseProof;
use crate::worker::machine::arrival::Arrival;
use crate::worker::machine::held::{Batching, HeldLease, Unsaved};
use crate::worker::machine::isolation::{Isolation, Occupancy};
use crate::worker::machine::{
    Answer, KindList, Machine, Mode, Notice, Query, QueuedKinds, RulesSeen, Statement,
};
use crate::worker::settings::{BatchSize, Execution, Policy, RouteSettings, Selector, Settings};
use crate::worker::{Backoff, Until};
use crate::{Error, ErrorKind, Job, JobId, Kind, LeaseTtl, LeasedJob, Timestamp, Token, Verdict};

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

fn reserve(machine: &mut Machine, id: u128, now: Instant) {
    let arrival = Arrival::new(0, leased(id), machine.settings.lease, 0);
    machine
        .held
        .admit(arrival, Batching::Patient, now + HOUR, None, now);
}

#[test]
fn an_idle_poll_looks_further_only_if_that_can_end_the_run() {
    for until in [Until::Drained, Until::Idle, Until::Empty] {
        let (mut machine, now) = running(|it| it.until = until);
        let Some(Query::Poll(poll)) = machine.next_query(now) else {
            panic!("a run begins with a poll");
        };
        assert_eq!(poll.ends_run, Some(until));
        assert_eq!(poll.count_unclaimable, until == Until::Empty);
    }
}

#[test]
fn a_kind_pauses_from_its_third_store_failure_in_a_row() {
    let (mut machine, now) = running(|_| ());
    let error = Error::new(ErrorKind::Busy, "locked");
    let stays_open = [(); 3].map(|()| {
        machine.back_off_kind(0, &error, now);
        machine.kind_states[0].availability.is_open()
    });
    assert_eq!(stays_open, [true, true, false]);
}

#[test]
fn only_a_suspects_unsaved_outcome_keeps_the_worker_busy() {
    let ((mut machine, now), job) = (running(|_| ()), leased(1));
    let done = Unsaved::new(HeldLease::new(&job.job, job.token), 0, Verdict::Done);
    machine.held.outcomes.push(done, now);
    assert_eq!(machine.occupancy(), Occupancy::Empty);
    machine.isolation = Isolation::Alone;
    assert_eq!(machine.occupancy(), Occupancy::Busy);
}

#[test]
fn other_kinds_wait_for_a_suspect_only_while_its_kind_can_be_claimed() {
    let (mut machine, now) = running(|_| ());
    let suspect = JobId::from_u128(1);
    machine.isolation = Isolation::Emptying { suspect, kind: 0 };
    assert_eq!([machine.room(0), machine.room(1)], [1, 0]);
    machine.kind_states[0]
        .availability
        .close_until(now + SECOND);
    assert_eq!([machine.room(0), machine.room(1)], [0, 1]);
    // The job that it holds may be the suspect itself.
    reserve(&mut machine, 1, now);
    assert_eq!([machine.room(0), machine.room(1)], [0, 0]);
}

#[test]
fn a_slot_that_a_reserved_job_is_about_to_take_is_no_room_for_another_kind() {
    for (slots, has_room) in [(1, false), (2, true)] {
        let (mut machine, now) = running(|it| it.concurrency = slots);
        reserve(&mut machine, 1, now);
        assert_eq!(machine.has_room(), has_room);
    }
}

#[test]
fn calls_that_never_start_are_reported_once_and_those_that_hang_are_not_among_them() {
    for (starts, reports) in [(false, 1), (true, 0)] {
        let (mut machine, now) = running(|it| it.concurrency = 2);
        for id in [1, 2] {
            reserve(&mut machine, id, now);
            let call = machine.next_call(now).unwrap();
            if starts {
                let _ = machine.on_call_starting(&call, LeaseProof::None, now);
            }
        }

        machine.on_time(now + 10 * SECOND);
        let mut notices = machine.take_notices();
        notices.retain(|notice| matches!(notice, Notice::NeverStarted(_)));
        assert_eq!((notices.len(), machine.held.leases.len()), (reports, 0));
    }
}

#[test]
fn only_a_worker_that_reserves_jobs_wakes_early_in_a_round() {
    for batch in [1, 2] {
        let (mut machine, now) = running(|it| it.batch = BatchSize::Fixed(batch));
        assert!(machine.next_query(now).is_some());
        machine.supply.poll_saw_a_job();
        machine.policies.poll_began();
        (machine.policies).polled(&RulesSeen::default(), Timestamp::MIN, now, HOUR);
        assert!(machine.begin_round(now));
        assert_eq!(
            machine.next_wake(now),
            (batch > 1).then_some(now + SAVE_DELAY)
        );
    }
}

/// A machine whose one route takes every name.
fn discovering() -> (Machine, Instant) {
    running(|it| {
        it.routes.truncate(1);
        it.routes[0].selector = Selector::Prefix("*".parse().unwrap());
    })
}

/// Tells it that `names` are queued, and gives the number of kinds that it then has.
fn find(machine: &mut Machine, names: Range<usize>, now: Instant) -> usize {
    let kinds = names.map(|number| Kind::new(format!("{number:05}"), 1).unwrap());
    machine.discovery.found = Some(kinds.collect());
    machine.update_kinds(now);
    machine.kinds.found().count()
}

#[test]
fn an_empty_kind_is_kept_for_longer_the_fewer_there_are() {
    for (kinds, left) in [(100, [100; 2]), (1000, [1000, 1]), (1001, [1; 2])] {
        let (mut machine, now) = discovering();
        assert_eq!(find(&mut machine, 0..kinds, now), kinds);
        let after = [59, 60].map(|seconds| find(&mut machine, 0..1, now + seconds * SECOND));
        assert_eq!((after, machine.kinds.len()), (left, left[1]));
    }
}

#[test]
fn a_kind_is_not_forgotten_while_a_job_of_it_is_held() {
    let (mut machine, now) = discovering();
    find(&mut machine, 0..2000, now);
    reserve(&mut machine, 1, now);
    assert_eq!(find(&mut machine, 2000..2001, now), 2);
    assert_eq!(machine.kinds.kind(0).name().as_str(), "00000");
}

#[test]
fn a_search_for_kinds_leaves_time_for_claims() {
    let (mut machine, now) = discovering();
    find(&mut machine, 0..1, now);
    let searches = [(); 2].map(|()| machine.discovery.poll_began(now));
    assert_eq!(searches, [false, true]);

    for (took, pause) in [
        (SECOND / 10, SECOND),
        (SECOND, 4 * SECOND),
        (HOUR, 30 * SECOND),
    ] {
        let kinds = Vec::new();
        machine
            .discovery
            .searched(QueuedKinds { kinds, took }, now + SECOND, now);
        assert_eq!(machine.discovery.due, Some(now + pause));
    }
}

/// A machine with 16 kinds, in a round that is about to list the kinds in the queue.
fn listing(rules: &RulesSeen) -> (Machine, Instant) {
    let (mut machine, now) = running(|it| {
        it.routes = Vec::from_iter(('a'..='p').map(|name| route(&name.to_string())));
    });
    assert!(machine.next_query(now).is_some());
    machine.supply.poll_saw_a_job();
    (machine.policies).polled(rules, Timestamp::MIN, now, HOUR);
    assert!(machine.begin_round(now));
    let first = machine.next_statement(Answer::Began, now);
    assert!(matches!(first, Some(Statement::ListKinds(8))), "{first:?}");
    (machine, now)
}

#[test]
fn a_claim_names_the_listed_kinds_and_those_that_a_poll_found_open() {
    let (mut machine, now) = listing(&RulesSeen {
        open: vec![3],
        ..RulesSeen::default()
    });
    let kinds = ["b", "not handled"].map(|name| Kind::new(name, 1).unwrap());
    let list = KindList {
        kinds: Some(kinds.into()),
        took: Duration::ZERO,
    };
    let Some(Statement::Claim(claim)) = machine.next_statement(Answer::Kinds(list), now) else {
        panic!("a claim follows the listing");
    };
    let names = claim.kinds().iter().map(|(kind, _)| kind.name().as_str());
    assert_eq!(Vec::from_iter(names), ["b", "d"]);
}

#[test]
fn after_a_listing_has_failed_the_next_rounds_go_without() {
    let (mut machine, began) = listing(&RulesSeen::default());
    let now = began + 30 * SECOND;
    machine.on_round_ended(Err(Error::new(ErrorKind::TimedOut, "no answer")), now);
    machine.close_round(now);
    assert!(machine.begin_round(now + 60 * SECOND));
    let first = machine.next_statement(Answer::Began, now + 60 * SECOND);
    assert!(matches!(first, Some(Statement::Claim(_))), "{first:?}");
}
