//! The automatic batch size.

use storage_core::Priority;

use super::*;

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

/// The checks of every run take a claim for a kind's turn, and so cannot see one that is lost.
#[test]
fn no_first_job_of_a_kind_starts_after_more_than_20_of_another() {
    let kinds = ["a", "b", "c", "d", "e", "f", "g", "h", "i", "j", "k", "l"];
    for seed in 0..40 {
        let mut random = fastrand::Rng::with_seed(seed);
        let worker = automatic(kinds.map(blocking)).with(|w| {
            w.routes.push(blocking("ping"));
            w.concurrency = random.usize(1..=3);
        });
        let mut jobs = Vec::new();
        for kind in kinds {
            let priority = random.choice([Priority::High, Priority::Normal, Priority::Normal]);
            let mut job = job(kind).takes(random.choice([0, 1, 250, 250]).unwrap());
            job.priority = priority.unwrap();
            jobs.extend(job.times(random.choice([1, 1, 3, 40]).unwrap()));
        }
        let plan = Plan::of([worker]).put(0, job("ping").times(100));
        let started = plan.put(10, jobs.clone()).run().started_by(200_000);
        assert_eq!(started.len(), 100 + jobs.len());

        let started = Vec::from_iter(started[100..].iter().map(|number| &jobs[number - 100]));
        for kind in kinds {
            let place = started.iter().position(|job| job.kind == kind).unwrap();
            let priority = started[place].priority;
            for other in kinds {
                let is_rival = |job: &&&JobPlan| job.kind == other && job.priority == priority;
                let count = started[..place].iter().filter(is_rival).count();
                assert!(
                    count <= 20,
                    "seed {seed}: {count} of `{other}` before `{kind}`"
                );
            }
        }
    }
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
