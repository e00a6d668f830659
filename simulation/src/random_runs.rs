//! A random plan from each seed.

use std::ops::Range;
use std::{env, thread};

use crate::checks::Coverage;
use crate::plan::Plan;
use crate::world::play;

/// A failing thread stops after this many stories.
const MOST_FAILURES: usize = 3;

fn seeds() -> Range<u64> {
    if let Ok(runs) = env::var("OUTBOX_SIMULATION_RUNS") {
        0..runs.parse().expect("the count of runs is not a number")
    } else if env::var("OUTBOX_TEST_FULL").is_ok_and(|value| value == "1") {
        0..200_000
    } else {
        0..3000
    }
}

fn check_each(seeds: impl Iterator<Item = u64>, plan: fn(u64) -> Plan) -> (Coverage, Vec<String>) {
    let mut coverage = Coverage::default();
    let failures = seeds.filter_map(|seed| {
        let _name_the_seed = NameOnPanic(seed);
        plan(seed).check(&mut coverage).err()
    });
    let failures = failures.take(MOST_FAILURES).collect();
    (coverage, failures)
}

struct NameOnPanic(u64);

impl Drop for NameOnPanic {
    fn drop(&mut self) {
        if thread::panicking() {
            println!("seed {} panicked", self.0);
        }
    }
}

/// Tells the whole of one run.
fn replay(seed: u64) {
    let plan = Plan::random(seed);
    for (number, worker) in plan.workers.iter().enumerate() {
        println!("worker {number}: {worker:?}");
    }
    for policy in &plan.policies {
        println!("{policy:?}");
    }
    println!(
        "latency {:?}, {:?} locks, wakes {:?}",
        plan.latency, plan.locking, plan.wakes
    );
    for entry in play(&plan).0 {
        println!("{entry}");
    }
    plan.run();
}

#[test]
fn every_check_holds_and_every_fault_is_reached() {
    if let Ok(seed) = env::var("OUTBOX_SIMULATION_SEED") {
        return replay(seed.parse().expect("the seed is not a number"));
    }
    let threads = thread::available_parallelism().map_or(1, usize::from);
    let share = |first| {
        thread::spawn(move || check_each(seeds().skip(first).step_by(threads), Plan::random))
    };
    let (mut coverage, mut failures) = (Coverage::default(), Vec::new());
    for share in Vec::from_iter((0..threads).map(share)) {
        let (reached, failed) = share.join().unwrap();
        coverage.merge(reached);
        failures.extend(failed);
    }
    assert!(
        failures.is_empty(),
        "\n{}\nTo see all of a run, set OUTBOX_SIMULATION_SEED.",
        failures.join("\n")
    );
    println!("{} runs reached:\n{coverage}", seeds().count());
    assert_eq!(coverage.missed(), [], "these were never reached");
}

#[test]
fn a_seed_gives_the_same_run_each_time() {
    for seed in 0..50 {
        let plan = Plan::random(seed);
        let tell = || Vec::from_iter(play(&plan).0.iter().map(ToString::to_string));
        assert!(tell() == tell(), "seed {seed}");
    }
}

/// Seeds beyond the usual ones that have each found a fault.
#[test]
fn every_check_holds_for_the_seeds_of_rare_faults() {
    let (_, mut failures) = check_each(
        [
            7_697, 12_110, 29_645, 45_587, 52_736, 73_081, 104_691, 134_008, 134_319, 149_156,
            163_530, 184_868,
        ]
        .into_iter(),
        Plan::random_base,
    );
    let seeds = [
        89_689, 106_543, 159_286, 164_868, 173_324, 173_921, 384_261, 416_918, 421_841, 444_904,
        489_755, 492_318, 494_813, 775_697,
    ];
    failures.extend(check_each(seeds.into_iter(), Plan::random).1);
    assert!(failures.is_empty(), "\n{}", failures.join("\n"));
}
