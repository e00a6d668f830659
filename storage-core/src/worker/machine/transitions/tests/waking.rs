//! When the worker wakes, and what it polls for.

use super::*;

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
fn an_expiry_wakes_the_worker_only_while_its_job_waits_and_then_makes_room() {
    for waits in [true, false] {
        let (mut machine, now) = running(|_| ());
        let (expiry, lease) = (now + SECOND / 2, machine.settings.lease);
        let arrival = Arrival::new(0, leased(1), lease, 0);
        (machine.held).admit(arrival, Batching::Patient, now + HOUR, Some(expiry), now);
        if !waits {
            machine.next_call(now).unwrap();
        }
        assert_eq!(machine.held.next_expiry(), waits.then_some(expiry));
        assert_eq!(machine.held.release_expired(expiry), waits);
    }
}

#[test]
fn only_a_worker_that_reserves_jobs_wakes_early_in_a_round() {
    for batch in [1, 2] {
        let (mut machine, now) = running(|it| it.batch = BatchSize::Fixed(batch));
        poll_finds_a_job(&mut machine, &RulesSeen::default(), now);
        assert!(machine.begin_round(now));
        assert_eq!(
            machine.next_wake(now),
            (batch > 1).then_some(now + SAVE_DELAY)
        );
        assert_eq!(machine.next_wake(now + SAVE_DELAY), None);
    }
}
