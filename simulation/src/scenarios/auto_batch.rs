//! The automatic batch size.

use std::collections::BTreeMap;

use storage_core::Priority;

use super::*;
use crate::plan::JobNo;
use crate::trace::{Change, Trace};

fn automatic<const N: usize>(routes: [RoutePlan; N]) -> WorkerPlan {
    worker(routes).with(|w| w.has_auto_batch = true)
}

#[test]
fn quick_jobs_are_reserved_for_20_ms() {
    let plan = Plan::of([automatic([blocking("a")])]);
    let trace = plan.put(0, job("a").takes(2).times(200)).run();
    let most = (0..400).map(|time| trace.leased_at(time).len()).max();
    assert!(
        matches!(most, Some(9..=10)),
        "{most:?} jobs were leased at once"
    );
}

#[test]
fn slow_jobs_are_left_to_other_workers() {
    let late = automatic([blocking("a")]).with(|w| w.starts_at = ms(550));
    let plan = Plan::of([automatic([blocking("a")]), late]);
    let trace = plan.put(0, job("a").takes(100).times(20)).run();
    assert_eq!(trace.leased_at(540), [5]);
    assert_eq!(trace.started_by(550), Vec::from_iter(0..7));
}

#[test]
fn jobs_behind_one_that_turns_out_slow_are_given_back() {
    let mut jobs = job("a").times(100);
    jobs[70] = job("a").takes(1000);
    let trace = Plan::of([automatic([blocking("a")])]).put(0, jobs).run();
    assert_eq!(trace.leased_at(199), Vec::from_iter(70..100));
    assert_eq!(trace.leased_at(201), [70, 71]);
    assert_eq!(trace.started_by(1000), Vec::from_iter(0..100));
}

#[test]
fn slow_jobs_of_many_kinds_are_given_back_too() {
    let kinds = ["a", "b", "c", "d", "e", "f", "g", "h", "i", "j"];
    let worker = automatic(kinds.map(blocking)).with(|w| w.routes.push(blocking("quick")));
    let slow_jobs = Vec::from(kinds.map(|kind| job(kind).takes(1000)));
    let plan = Plan::of([worker]).put(0, job("quick").times(100));
    let trace = plan.put(10, slow_jobs).run();
    assert_eq!(trace.leased_at(100).len(), 10);
    let most = (211..10_000).map(|time| trace.leased_at(time).len()).max();
    assert_eq!(most, Some(2));
    assert_eq!(trace.started_by(10_000).len(), 110);
}

#[test]
fn a_job_that_is_claimed_behind_slow_ones_gets_its_turn() {
    let plan = Plan::of([automatic([
        blocking("slow"),
        blocking("quick"),
        blocking("late"),
    ])]);
    let mut jobs = job("quick").times(100);
    jobs.extend(job("slow").takes(300).times(60));
    jobs.push(job("late"));
    let started = plan.put(0, jobs).run().started_by(20_000);
    let ahead = started.iter().take_while(|&&job| job != 160);
    let slow_ahead = ahead.filter(|&&job| job >= 100).count();
    assert!(slow_ahead <= 20, "{slow_ahead} slow jobs went ahead");
}

#[test]
fn a_kind_that_is_given_back_keeps_its_turn() {
    let kinds = ["a", "b", "c", "d", "e", "f", "g", "h", "i", "j"];
    for (slots, some_take) in [(1, 300), (1, 0), (2, 300), (3, 0)] {
        let worker = automatic(kinds.map(blocking)).with(|w| {
            w.routes.extend(["ping", "slow", "quick"].map(blocking));
            w.concurrency = slots;
        });
        let mut jobs = job("slow").takes(300).times(100);
        jobs.extend(job("quick").times(200));
        let times = [300, some_take].into_iter().cycle();
        jobs.extend(std::iter::zip(kinds, times).map(|(kind, time)| job(kind).takes(time)));
        let plan = Plan::of([worker]).put(0, job("ping").times(300));
        let started = plan.put(10, jobs).run().started_by(60_000);

        let ahead = Vec::from_iter(started.iter().take_while(|&&job| job != 609));
        for busy_kind in [300..400, 400..600] {
            let count = ahead.iter().filter(|job| busy_kind.contains(**job)).count();
            assert!(count <= 20, "{count} went ahead, with {slots} slots");
        }
    }
}

const KINDS: [&str; 8] = ["p.a", "p.b", "p.c", "p.d", "p.e", "p.f", "p.g", "p.h"];

/// Puts a random mix of [`KINDS`] once quick jobs have earned the worker a large batch. The checks
/// of every run take a claim for a kind's turn, and so cannot see one that is lost.
fn assert_next_jobs_wait_for_at_most_20(routes: &[RoutePlan], priorities: &[Priority]) {
    // At 310, a kind is owed its turn while its route is full.
    for seed in (0..40).chain([310]) {
        let mut random = fastrand::Rng::with_seed(seed);
        let worker = automatic([blocking("ping")]).with(|w| {
            w.routes.extend(routes);
            w.concurrency = random.usize(1..=3);
            w.poll = ms(100);
        });
        let mut jobs = Vec::new();
        for kind in KINDS {
            for &priority in priorities {
                let job = job(kind).takes(random.choice([0, 1, 250, 250]).unwrap());
                let count = random.choice([0, 1, 1, 3, 40]).unwrap();
                jobs.extend(JobPlan { priority, ..job }.times(count));
            }
        }
        let mut plan = Plan::of([worker]).put(0, job("ping").times(100));
        plan.latency = ms(random.u64(0..=2));
        plan = plan.put(1000, jobs.clone());
        // These start rounds while slow jobs run.
        for time in (1000..3000).step_by(random.usize(20..200)) {
            plan = plan.put(time, [job("ping")]);
        }
        let starts = starts(&plan.run(), 100, &jobs);
        assert_eq!(starts.len(), jobs.len(), "seed {seed}");

        // A job is next of its kind once the one before it has started.
        let mut next_since = BTreeMap::new();
        for (place, start) in starts.iter().enumerate() {
            let JobPlan { kind, priority, .. } = *start.job;
            let since = next_since.insert(kind, start.started).unwrap_or(0);
            for other in KINDS {
                let went_ahead = |it: &&Started| {
                    (it.job.kind, it.job.priority) == (other, priority) && it.claimed > since
                };
                let count = starts[..place].iter().filter(went_ahead).count();
                assert!(
                    count <= 20,
                    "seed {seed}: {count} of `{other}` before `{kind}`"
                );
            }
        }
    }
}

/// A job, and the places in the trace of its last claim and of its start.
struct Started<'a> {
    job: &'a JobPlan,
    claimed: usize,
    started: usize,
}

/// The starts of `jobs`, which are numbered from `first`.
fn starts<'a>(trace: &Trace, first: JobNo, jobs: &'a [JobPlan]) -> Vec<Started<'a>> {
    let (mut claims, mut starts) = (BTreeMap::new(), Vec::new());
    for (place, entry) in trace.0.iter().enumerate() {
        if let Some(Change::Claimed { job, .. }) = entry.change() {
            claims.insert(*job, place);
        }
        if let Event::Started(start) = &entry.event
            && let (number, _) = start.jobs[0]
            && let Some(job) = number.checked_sub(first).and_then(|own| jobs.get(own))
        {
            starts.push(Started {
                job,
                claimed: claims[&number],
                started: place,
            });
        }
    }
    starts
}

#[test]
fn no_job_that_is_next_of_its_kind_starts_after_more_than_20_of_another() {
    assert_next_jobs_wait_for_at_most_20(&KINDS.map(blocking), &[Priority::Normal]);
}

#[test]
fn a_kind_keeps_its_turn_at_each_priority() {
    assert_next_jobs_wait_for_at_most_20(&KINDS.map(blocking), &Priority::ALL);
}

#[test]
fn a_kind_keeps_its_turn_while_its_route_has_no_free_slot() {
    let shared = blocking("p.*").with(|r| (r.is_by_name, r.concurrency) = (true, 1));
    assert_next_jobs_wait_for_at_most_20(&[shared], &[Priority::Normal]);
}

#[test]
fn urgent_jobs_go_before_kinds_that_were_given_back() {
    let kinds = ["a", "b", "c", "d", "e"];
    let worker = automatic(kinds.map(blocking)).with(|w| w.routes.push(blocking("ping")));
    let slow_jobs = Vec::from(kinds.map(|kind| job(kind).takes(1000)));
    let urgent = JobPlan {
        priority: Priority::High,
        ..job("ping")
    };
    let plan = Plan::of([worker]).put(0, job("ping").times(100));
    let trace = plan.put(10, slow_jobs).put(1500, urgent.times(1)).run();
    let started = trace.started_by(10_000);
    assert_eq!(started[100..], [100, 101, 105, 102, 103, 104]);
}

#[test]
fn slow_urgent_jobs_go_first_whatever_batch_other_kinds_have_earned() {
    let with = |priority, job| JobPlan { priority, ..job };
    for bulk_takes in [0, 100] {
        let routes = [blocking("ping"), blocking("urgent"), blocking("bulk")];
        let mut jobs = with(Priority::High, job("urgent").takes(100)).times(20);
        jobs.extend(with(Priority::Low, job("bulk").takes(bulk_takes)).times(200));
        let plan = Plan::of([automatic(routes)]).put(0, job("ping").times(300));
        let started = plan.put(10, jobs).run().started_by(3000);
        let last_urgent = started.iter().position(|&job| job == 319).unwrap();
        // The first claim knows nothing of either kind.
        assert!(last_urgent <= 320, "{:?}", &started[300..]);
    }
}

#[test]
fn a_capped_kind_keeps_no_other_from_a_batch_for_all_slots() {
    let capped = blocking("capped").with(|r| r.concurrency = 1);
    let worker = automatic([capped, blocking("quick")]).with(|w| w.concurrency = 8);
    let plan = Plan::of([worker]).put(0, job("capped").takes(5).times(100));
    let trace = plan.put(0, job("quick").takes(1).times(1000)).run();
    let most = (50..100).map(|time| trace.leased_at(time).len()).max();
    assert!(most >= Some(30), "{most:?} jobs were leased at once");
}
