//! A connection is cut, silenced or delayed at every statement of a put, a worker's round, a
//! dispatch step and a tick.
//!
//! A run with no fault finds the statements. Each then meets two of the faults, in turn, or under
//! `OUTBOX_TEST_FULL=1` all of them.

mod child;
#[allow(dead_code, reason = "shared with the other tests")]
#[path = "../support/mod.rs"]
mod support;
mod trial;

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use child::{CALL_TIMEOUT, LEASE, Role};
use support::proxy::{Fault, Trail};
use trial::Trial;

/// The test that a child process is started as.
const HOST_TEST: &str = "a_fault_at_any_statement_delays_the_work_and_no_more";

/// The trials mostly wait.
const AT_ONCE: usize = 8;
/// Timing decides which statements share a transaction, so a run may not come to the one wanted.
const TRIES: usize = 3;

const DELAY: Fault = Fault::Delay(CALL_TIMEOUT.saturating_mul(3));
const FAULTS: [Fault; 6] = [
    Fault::CutBefore,
    Fault::SilenceAfter,
    DELAY,
    Fault::CutAfter,
    Fault::SilenceBefore,
    Fault::Vanish,
];

/// The first statement that the store sends on a new connection.
const GREETING: &str = "pg_is_in_recovery";

/// If one of these was never struck, the test has missed its point.
const MUST_STRIKE: [(Role, &str); 9] = [
    (Role::Producer, GREETING),
    (Role::Producer, "put_job"),
    (Role::Producer, "BEGIN put_jobs COMMIT"),
    (Role::Worker, "claim_from COMMIT"),
    (Role::Worker, "extend_leases COMMIT"),
    (Role::Worker, "SET settle_leases COMMIT"),
    (Role::Worker, "next_due_from"),
    (Role::Dispatcher, "take_page put_jobs settle_leases COMMIT"),
    (Role::Scheduler, "put_jobs put_jobs read_clock COMMIT"),
];

type Case = (Role, Trail, Fault);

fn cases() -> Result<Vec<Case>> {
    let is_full = std::env::var("OUTBOX_TEST_FULL").is_ok_and(|value| value == "1");
    let (mut cases, mut known) = (Vec::new(), BTreeSet::new());
    let mut faults = FAULTS.into_iter().cycle();
    for role in [
        Role::Producer,
        Role::Worker,
        Role::Dispatcher,
        Role::Scheduler,
    ] {
        let mut trial = Trial::start(role, None)?;
        trial.run_alone()?;
        for trail in trial.statements() {
            if known.insert(trail.clone()) {
                let chosen = faults.by_ref().take(if is_full { FAULTS.len() } else { 2 });
                cases.extend(chosen.map(|fault| (role, trail.clone(), fault)));
            }
        }
    }
    // A slow start fails no call, so nothing else would report it.
    let slow_start = (Role::Producer, vec![GREETING.to_owned()], DELAY);
    if !cases.contains(&slow_start) {
        cases.push(slow_start);
    }
    Ok(cases)
}

/// How long after the fault the work was done; `None` if the statement never came.
fn run((role, trail, fault): &Case) -> Result<Option<Duration>> {
    for _ in 0..TRIES {
        let mut trial = Trial::start(*role, Some((trail.clone(), *fault)))?;
        if trial.run_alone()? {
            return trial.finish(*fault).map(Some);
        }
    }
    Ok(None)
}

#[test]
#[ignore = "needs a server"]
fn a_fault_at_any_statement_delays_the_work_and_no_more() -> Result<()> {
    child::run_if_assigned()?;
    let (queue, results) = (Mutex::new(cases()?), Mutex::new(Vec::new()));
    thread::scope(|scope| {
        for _ in 0..AT_ONCE {
            scope.spawn(|| {
                let next = || queue.lock().unwrap().pop();
                while let Some(case) = next() {
                    let result = run(&case).with_context(|| format!("{case:?}"));
                    results.lock().unwrap().push((case, result));
                }
            });
        }
    });

    let (mut struck, mut failures, mut longest) = (Vec::new(), 0, Duration::ZERO);
    for ((role, trail, fault), result) in results.into_inner()? {
        match result {
            Ok(Some(took)) => {
                struck.push((role, trail.join(" ")));
                longest = longest.max(took);
            }
            Ok(None) => eprintln!("skipped {fault:?} at {trail:?}: no run came to that statement"),
            Err(error) => {
                eprintln!("{error:?}\n");
                failures += 1;
            }
        }
    }
    ensure!(failures == 0, "{failures} trials failed");
    for (role, end) in MUST_STRIKE {
        let is_it =
            |(struck_role, trail): &(Role, String)| *struck_role == role && trail.ends_with(end);
        ensure!(
            struck.iter().any(is_it),
            "no fault struck a {role:?} at {end}"
        );
    }
    let (faults, statements) = (
        struck.len(),
        BTreeSet::from_iter(struck.iter().map(|it| &it.1)).len(),
    );
    let leases = longest.div_duration_f64(LEASE);
    eprintln!(
        "{faults} faults at {statements} statements; the work was done within {leases:.1} leases"
    );
    Ok(())
}
