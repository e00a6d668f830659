//! What follows when a call or a round goes wrong.

use super::*;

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
fn a_store_failure_after_the_timeout_is_a_timeout() {
    for (took, is_timeout) in [(SECOND / 2, false), (SECOND, true)] {
        let (mut machine, now) = running(|_| ());
        reserve(&mut machine, 1, now);
        let call = machine.next_call(now).unwrap();
        let _ = machine.on_call_starting(&call, LeaseProof::None, now);
        let failed = Ending::StoreFailed(Error::new(ErrorKind::Busy, "locked"));
        machine.on_call_ended(&call, [failed].into_iter().collect(), now + took);
        let verdict = &machine.held.outcomes.iter().next().unwrap().verdict;
        match verdict {
            Verdict::Dead(_) => assert!(is_timeout),
            Verdict::Defer(_) => assert!(!is_timeout),
            other => panic!("{other:?}"),
        }
    }
}

#[test]
fn a_job_that_never_started_enters_the_history_only_if_it_is_deferred() {
    let locked = Ending::StoreFailed(Error::new(ErrorKind::Busy, "locked"));
    for (ending, is_noted) in [(Ending::Interrupted, false), (locked, true)] {
        let (mut machine, now) = running(|_| ());
        let summary = Summary {
            retention: Some(Retention {
                age: HOUR,
                keeps_payload: false,
            }),
            ..Summary::default()
        };
        read_rules(&mut machine, vec![summary; 2], now);
        reserve(&mut machine, 1, now);
        let call = machine.next_call(now).unwrap();
        machine.on_call_ended(&call, [ending].into_iter().collect(), now);
        let unsaved = machine.held.outcomes.iter().next().unwrap();
        assert_eq!(unsaved.note.is_some(), is_noted);
    }
}

/// Runs the statements of a round, in which a claim finds `claimed`, up to the commit.
fn run_round(machine: &mut Machine, mut claimed: Vec<LeasedJob>, now: Instant) {
    poll_finds_a_job(machine, &RulesSeen::default(), now);
    assert!(machine.begin_round(now));
    let mut answer = Answer::Began;
    while let Some(statement) = machine.next_statement(answer, now) {
        answer = match statement {
            Statement::Settle(all) => Answer::Fenced(vec![Fenced::Applied; all.len()]),
            Statement::Claim(_) => Answer::Claimed(std::mem::take(&mut claimed)),
            _ => Answer::Done,
        };
    }
}

#[test]
fn a_job_whose_kind_stalls_during_its_claim_goes_back_in_line() {
    let (mut machine, now) = running(|_| ());
    run_round(&mut machine, vec![leased(1)], now);
    machine.on_round_ended(Ok(()), now);
    machine.kind_states[0].availability.call_stalled();
    machine.close_round(now);

    let outcomes = machine.held.outcomes.iter();
    let outcomes = Vec::from_iter(outcomes.map(|it| (it.verdict.clone(), it.freed.is_some())));
    assert_eq!(outcomes, [(Verdict::Release, true)]);
}

#[test]
fn a_failed_commit_is_not_blamed_on_an_outcome_that_shared_it_with_a_claim() {
    let (mut machine, now) = running(|_| ());
    machine.held.outcomes.push(done(1), now);
    run_round(&mut machine, vec![leased(2)], now);
    machine.on_round_ended(Err(Error::new(ErrorKind::Other, "refused")), now);

    let outcomes = &machine.held.outcomes;
    assert_eq!((outcomes.stuck(), outcomes.has_pending()), (0, true));
}
