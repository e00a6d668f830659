//! Finding, listing and forgetting kinds.

use super::*;

/// A machine whose one route takes every name.
fn discovering() -> (Machine, Instant) {
    running(|it| {
        it.routes.truncate(1);
        it.routes[0].selector = Selector::Prefix("*".parse().unwrap());
    })
}

/// Tells it that `names` are queued, and gives the number of kinds that it then has.
fn find(machine: &mut Machine, names: Range<usize>, now: Instant) -> usize {
    let kinds = names.map(|number| Kind::new(format!("{number:05}"), 1).unwrap());
    machine.discovery.found = Some(kinds.collect());
    machine.update_kinds(now);
    machine.kinds.found().count()
}

#[test]
fn an_empty_kind_is_kept_for_longer_the_fewer_there_are() {
    for (kinds, left) in [(100, [100; 2]), (1000, [1000, 1]), (1001, [1; 2])] {
        let (mut machine, now) = discovering();
        assert_eq!(find(&mut machine, 0..kinds, now), kinds);
        let after = [59, 60].map(|seconds| find(&mut machine, 0..1, now + seconds * SECOND));
        assert_eq!((after, machine.kinds.len()), (left, left[1]));
    }
}

#[test]
fn a_kind_is_not_forgotten_while_a_job_of_it_is_held() {
    let (mut machine, now) = discovering();
    find(&mut machine, 0..2000, now);
    reserve(&mut machine, 1, now);
    assert_eq!(find(&mut machine, 2000..2001, now), 2);
    assert_eq!(machine.kinds.kind(0).name().as_str(), "00000");
}

#[test]
fn more_kinds_than_the_limit_are_reported_once() {
    let most = crate::limits::FOUND_KINDS;
    let (mut machine, now) = discovering();
    let reports = [most, most + 5, most + 5].map(|queued| {
        assert_eq!(find(&mut machine, 0..queued, now), most);
        let notices = machine.take_notices();
        notices.iter().any(|it| matches!(it, Notice::TooManyKinds))
    });
    assert_eq!(reports, [false, true, false]);
}

#[test]
fn a_search_for_kinds_leaves_time_for_claims() {
    let (mut machine, now) = discovering();
    find(&mut machine, 0..1, now);
    let searches = [(); 2].map(|()| machine.discovery.poll_began(now));
    assert_eq!(searches, [false, true]);

    for (took, pause) in [
        (SECOND / 10, SECOND),
        (SECOND, 4 * SECOND),
        (HOUR, 30 * SECOND),
    ] {
        let kinds = Vec::new();
        machine
            .discovery
            .searched(QueuedKinds { kinds, took }, now + SECOND, now);
        assert_eq!(machine.discovery.due, Some(now + pause));
    }
}

/// A machine with 16 kinds, in a round that is about to list the kinds in the queue.
fn listing(rules: &RulesSeen) -> (Machine, Instant) {
    let (mut machine, now) = running(|it| {
        it.routes = Vec::from_iter(('a'..='p').map(|name| route(&name.to_string())));
    });
    poll_finds_a_job(&mut machine, rules, now);
    assert!(machine.begin_round(now));
    let first = machine.next_statement(Answer::Began, now);
    assert!(matches!(first, Some(Statement::ListKinds(8))), "{first:?}");
    (machine, now)
}

#[test]
fn a_claim_names_the_listed_kinds_and_those_that_a_poll_found_open() {
    let (mut machine, now) = listing(&RulesSeen {
        open: vec![3],
        ..RulesSeen::default()
    });
    let kinds = ["b", "not handled"].map(|name| Kind::new(name, 1).unwrap());
    let list = KindList {
        kinds: Some(kinds.into()),
        took: Duration::ZERO,
    };
    let Some(Statement::Claim(claim)) = machine.next_statement(Answer::Kinds(list), now) else {
        panic!("a claim follows the listing");
    };
    let names = claim.kinds().iter().map(|(kind, _)| kind.name().as_str());
    assert_eq!(Vec::from_iter(names), ["b", "d"]);
}

#[test]
fn after_a_listing_has_failed_the_next_rounds_go_without() {
    let (mut machine, began) = listing(&RulesSeen::default());
    let now = began + 30 * SECOND;
    machine.on_round_ended(Err(Error::new(ErrorKind::TimedOut, "no answer")), now);
    machine.close_round(now);
    assert!(machine.begin_round(now + 60 * SECOND));
    let first = machine.next_statement(Answer::Began, now + 60 * SECOND);
    assert!(matches!(first, Some(Statement::Claim(_))), "{first:?}");
}
