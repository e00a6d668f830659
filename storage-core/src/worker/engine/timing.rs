//! Tests of when the next step is due. They make up the time, which a running worker cannot.

use std::time::{Duration, Instant};

use super::desk::{LINGER, Unsaved};
use super::request::Request;
use super::state::State;
use crate::worker::handler::Runner;
use crate::worker::plan::{Lane, Plan, Policy};
use crate::worker::{Backoff, BatchLimits, Until};
use crate::{Job, JobId, Key, Kind, LeaseTtl, LeasedJob, Timestamp, Token, Verdict};

const MS: Duration = Duration::from_millis(1);
const HOUR: Duration = Duration::from_secs(3600);

/// A worker of one kind and one slot, without its threads or a store.
struct Still {
    plan: Plan,
    state: State,
    start: Instant,
}

impl Still {
    fn new(adjust: impl FnOnce(&mut Plan)) -> Self {
        let lane = Lane {
            kind: Kind::new("a", 1).unwrap(),
            runner: Runner::Blocking(Box::new(|_| Vec::new())),
            policy: Policy {
                timeout: HOUR,
                max_attempts: 1,
                backoff: Backoff::new(MS, MS),
            },
            concurrency: usize::MAX,
            batch: None,
        };
        let mut plan = Plan {
            lanes: vec![lane],
            concurrency: 1,
            batch: 10,
            lease: LeaseTtl::new(3 * HOUR).unwrap(),
            poll: HOUR,
            grace: HOUR,
            max_lapses: 5,
            drain_timeout: HOUR,
            until: Until::Drained,
            has_chores: false,
            observers: Vec::new(),
            span_hook: None,
        };
        adjust(&mut plan);
        let mut state = State::new(&plan);
        let start = Instant::now() + MS;
        (state.last_look, state.next_look) = (start, start + HOUR);
        Self { plan, state, start }
    }

    /// Takes in a claim of `jobs`.
    fn admit(mut self, jobs: u128, ordering_key: Option<&str>) -> Self {
        let leased = |id| {
            let (id, kind) = (JobId::from_u128(id), self.plan.lanes[0].kind.clone());
            let mut job = Job::new(id, kind, Vec::new(), Timestamp::MIN);
            job.ordering_key = ordering_key.map(|key| Key::new(key).unwrap());
            LeasedJob::new(job, Token::random().unwrap(), Timestamp::MAX)
        };
        let (jobs, start) = ((0..jobs).map(leased).collect(), self.start);
        self.state.desk.admit(&self.plan, jobs, start, Some(start));
        self
    }

    /// Runs the next job, which ends `after` the start. Tells how long after it the round is due.
    fn finish(&mut self, after: Duration, verdict: Verdict) -> Duration {
        let now = self.start + after;
        let call = self.state.next_call(&self.plan, now, false).unwrap();
        let unsaved = Unsaved::new(0, call.attempts[0].lease().settle(verdict), None);
        assert!(self.state.desk.end_call(&call));
        self.state.desk.record(&call, vec![unsaved], now);
        self.since_start(self.state.round_at(&self.plan).unwrap())
    }

    fn since_start(&self, time: Instant) -> Duration {
        time.saturating_duration_since(self.start)
    }
}

#[test]
fn successes_linger_from_the_first_of_them_until_their_batch_ends() {
    let mut worker = Still::new(|_| ()).admit(3, None);
    assert_eq!(worker.finish(5 * MS, Verdict::Done), 5 * MS + LINGER);
    assert_eq!(worker.finish(6 * MS, Verdict::Done), 5 * MS + LINGER);
    assert_eq!(worker.finish(6 * MS, Verdict::Done), Duration::ZERO);
}

#[test]
fn any_other_outcome_is_saved_at_once_whatever_follows_it() {
    let mut worker = Still::new(|_| ()).admit(5, None);
    assert_eq!(worker.finish(MS, Verdict::Done), MS + LINGER);
    assert_eq!(worker.finish(MS, Verdict::Defer(MS.into())), Duration::ZERO);
    assert_eq!(worker.finish(MS, Verdict::Done), Duration::ZERO);
}

#[test]
fn a_success_that_frees_an_ordering_key_is_saved_at_once() {
    let mut worker = Still::new(|_| ()).admit(3, Some("key"));
    assert_eq!(worker.finish(MS, Verdict::Done), Duration::ZERO);
}

#[test]
fn the_supervisor_ticks_only_through_the_rounds_of_a_batch() {
    for (batch, in_round, sleep) in [(10, true, LINGER), (10, false, HOUR), (1, true, HOUR)] {
        let mut worker = Still::new(|plan| plan.batch = batch);
        worker.state.saving = in_round.then(Vec::new);
        let wakes_at = worker.state.next_step_at(&worker.plan, worker.start);
        assert_eq!(worker.since_start(wakes_at), sleep, "{batch}, {in_round}");
    }
}

#[test]
fn a_commit_brings_a_look_at_once_unless_looks_are_vain_or_only_for_chores() {
    for (is_hungry, vain_looks, pace) in [(true, 7, 0), (true, 8, 1), (false, 0, 10)] {
        let mut worker = Still::new(|plan| plan.has_chores = true);
        (worker.state.starved, worker.state.vain_looks) = (is_hungry, vain_looks);
        worker.state.note_change(&worker.plan);
        let look_at = worker.state.look_at(&worker.plan).unwrap();
        assert_eq!(worker.since_start(look_at), pace * MS);
    }
}

#[test]
fn only_the_start_of_a_batch_renews_a_claim_that_came_short() {
    for limits in [None, Some(BatchLimits::new(2, 100, HOUR))] {
        let worker = Still::new(|plan| (plan.concurrency, plan.lanes[0].batch) = (3, limits));
        let Still { plan, state, start } = &mut worker.admit(2, None);
        assert!(state.next_call(plan, *start, false).is_some());
        assert_eq!(state.wants_claim(plan), limits.is_some());
    }
}

#[test]
fn leases_are_extended_at_a_third_and_only_while_some_are_held() {
    for still_held in [1, 0] {
        let mut worker = Still::new(|_| ()).admit(1 + still_held, None);
        worker.finish(MS, Verdict::Done);
        let Still { plan, state, start } = &mut worker;
        assert!(Request::take(state, plan, *start + MS).extend.is_none());
        state.saving = None;
        assert_eq!(state.round_at(plan), Some(*start + HOUR));
        let request = Request::take(state, plan, *start + HOUR);
        assert_eq!(request.is_empty(), still_held == 0);
    }
}
