//! How many jobs are held and run at once, and in how many transactions.

use super::*;

fn reserving(batch: usize) -> Plan {
    Plan::of([worker([blocking("a"), blocking("b")]).with(|w| w.batch = batch)])
}

#[test]
fn outcomes_that_pile_up_are_saved_together() {
    let plan = reserving(100).put(0, job("a").takes(1).times(100));
    let trace = plan.at(1, Action::HoldLock(ms(200))).run();
    // The claim, and a round that began to wait with one outcome and saves them all.
    assert_eq!(trace.asked(Role::Round), [0, 3]);
    assert_eq!(trace.history(99), "0 claim, 99 start, 201 done");
}

#[test]
fn a_success_waits_two_milliseconds_for_others_unless_its_key_holds_a_job_back() {
    let jobs = [
        job("a").takes(10),
        job("a").takes(10).key("k"),
        job("a").takes(10),
    ];
    let trace = reserving(3).put(0, jobs).run();
    assert_eq!(trace.history(0), "0 claim, 0 start, 12 done");
    assert_eq!(trace.history(1), "0 claim, 10 start, 20 done");
    assert_eq!(trace.history(2), "0 claim, 20 start, 30 done");
}

#[test]
fn a_claim_fills_the_slots_and_a_batch_never_adds_any() {
    let held_and_running = |concurrency, batch, of_b| {
        let mut plan = reserving(batch).put(0, job("a").takes(10).times(30));
        plan.workers[0].concurrency = concurrency;
        let trace = plan.put(0, job("b").takes(10).times(of_b)).run();
        (trace.leased_at(9).len(), trace.started_by(9).len())
    };
    assert_eq!(held_and_running(4, 1, 0), (4, 4));
    assert_eq!(held_and_running(1, 10, 0), (10, 1));
    assert_eq!(held_and_running(3, 10, 0), (10, 3));
    assert_eq!(held_and_running(3, 10, 30), (10, 3));
}

#[test]
fn nothing_more_is_claimed_while_reserved_jobs_can_fill_the_slots() {
    let plan = reserving(10).put(0, job("a").takes(5).times(10));
    let trace = plan.put(0, job("b").takes(5).times(10)).run();
    assert_eq!(trace.leased_at(49), [9]);
    assert_eq!(trace.leased_at(50), Vec::from_iter(10..20));
}

#[test]
fn only_a_claim_that_may_have_met_its_byte_budget_is_followed_by_another() {
    let rounds = |bytes: &[usize]| {
        let jobs = bytes.iter().map(|&bytes| JobPlan {
            bytes,
            ..job("a").takes(10)
        });
        let worker = worker([blocking("a")]).with(|w| w.concurrency = 3);
        let asked = Plan::of([worker]).put(0, jobs).run().asked(Role::Round);
        asked.into_iter().filter(|&at| at == 0).count()
    };
    assert_eq!([rounds(&[16 << 20]), rounds(&[16 << 20, 1])], [1, 2]);
}
