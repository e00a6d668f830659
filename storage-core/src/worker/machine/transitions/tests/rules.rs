//! What policies change.

use super::*;

fn ruled() -> Summary {
    Summary {
        is_ruled: true,
        ..Summary::default()
    }
}

#[test]
fn a_worker_forgets_the_rules_when_the_last_is_cleared() {
    let (mut machine, now) = running(|_| ());
    for (summaries, has_ruled) in [(vec![ruled(); 2], true), (Vec::new(), false)] {
        read_rules(&mut machine, summaries, now);
        assert_eq!(machine.policies.has_ruled(), has_ruled);
    }
}

#[test]
fn no_claim_is_wanted_while_limits_hold_back_every_kind() {
    let (mut machine, now) = running(|_| ());
    poll_finds_a_job(&mut machine, &RulesSeen::default(), now);
    read_rules(&mut machine, vec![ruled(); 2], now);
    let wants_claim = [0, 1].map(|kind| {
        machine.policies.set_held(kind, true);
        machine.wants_claim()
    });
    assert_eq!(wants_claim, [true, false]);
}

#[test]
fn a_lease_from_before_a_cap_is_tracked_when_it_is_extended() {
    let (mut machine, now) = running(|_| ());
    reserve(&mut machine, 1, now);
    let capped = Summary {
        has_concurrency: true,
        ..ruled()
    };
    let is_new = [(); 2].map(|()| read_rules(&mut machine, vec![capped, ruled()], now));
    assert_eq!(is_new, [true, false]);

    machine.renewal.leases_in_doubt(now);
    assert!(machine.begin_round(now));
    let first = machine.next_statement(Answer::Began, now);
    assert!(matches!(first, Some(Statement::Extend(_))), "{first:?}");
    let next = machine.next_statement(Answer::Fenced(vec![Fenced::Applied]), now);
    let Some(Statement::Track(jobs)) = next else {
        panic!("{next:?}");
    };
    assert_eq!(jobs, [JobId::from_u128(1)]);
}

#[test]
fn the_claimer_hears_of_a_freed_ordering_key_only_under_a_rule_for_groups() {
    let mut job = leased(1).job;
    job.ordering_key = Some(crate::Key::new("k").unwrap());
    for goes_by_group in [true, false] {
        let (mut machine, now) = running(|_| ());
        let summary = Summary {
            goes_by_group,
            ..ruled()
        };
        read_rules(&mut machine, vec![summary; 2], now);
        let freed = machine.job_ended(0, &job, &Verdict::Done);
        assert_eq!(freed.is_some(), goes_by_group);
    }
}
