//! Whether there is room for a claim.

use super::*;

#[test]
fn only_a_suspects_unsaved_outcome_keeps_the_worker_busy() {
    let (mut machine, now) = running(|_| ());
    machine.held.outcomes.push(done(1), now);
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
fn a_worker_stops_claiming_when_a_thousand_outcomes_cannot_be_saved() {
    let (mut machine, now) = running(|_| ());
    for id in 0..1000 {
        assert!(machine.has_room());
        let cause = Cause::Itself(ErrorKind::Full);
        (machine.held.outcomes).take_back(vec![done(id)], cause, now, &mut machine.random);
    }
    assert!(!machine.has_room());
}
