//! History, and the list of workers.

use storage_core::AttemptVerdict::{Done, Lapse, Retry};

use super::*;

#[test]
fn a_worker_lists_itself_before_its_first_claim_and_then_every_10_s() {
    let plan = Plan::of([worker([blocking("a")]).with(|w| w.is_listed = true)]);
    let trace = plan.put(0, job("a").takes(700).times(50)).run();
    assert_eq!(trace.asked(Role::Status), [0, 10_000, 20_000, 30_000]);
    let first = |role| {
        let mut entries = trace.0.iter();
        entries.position(|it| matches!(it.event, Event::Asked(own) if own == role))
    };
    assert!(first(Role::Status) < first(Role::Round));
}

#[test]
fn a_worker_that_cannot_list_itself_works_all_the_same() {
    let plan = Plan::of([worker([blocking("a")]).with(|w| w.is_listed = true)]);
    let trace = plan.put(0, [job("a")]).at(0, outage(300)).run();
    assert_eq!(trace.asked(Role::Status), [0, 0, 0]);
    assert_eq!(trace.tally(0), "1 done");
}

#[test]
fn attempts_have_their_own_times_and_workers() {
    let listed = worker([blocking("a")]).with(|w| {
        (w.is_listed, w.lease, w.batch) = (true, ms(900), 2);
        w.restarts_after = Some(ms(10));
    });
    let troubled = job("a").takes(20).then(Act::Crash).next_time();
    let troubled = troubled.takes(30).then(Act::Fail(3)).next_time().takes(40);
    let plan = Plan::of([listed]).with_history();
    let trace = plan.put(0, [job("a").takes(50), troubled]).run();

    let (_, record) = trace.1.records.iter().find(|(job, _)| *job == 1).unwrap();
    let attempts = &record.attempt_log.attempts;
    let seen = Vec::from_iter(attempts.iter().map(|it| (it.verdict, it.duration)));
    assert_eq!(seen, [(Lapse, ms(900)), (Retry, ms(30)), (Done, ms(40))]);
    assert_eq!(attempts[1].started_at.since(record.job.created_at), ms(900));
    let workers = Vec::from_iter(attempts.iter().map(|it| it.worker.clone().unwrap().id));
    assert!(workers[0] != workers[1] && workers[1] == workers[2]);
}

#[test]
fn a_reserved_job_starts_when_its_handler_does() {
    let plan = Plan::of([worker([blocking("a")]).with(|w| w.batch = 3)]).with_history();
    let trace = plan.put(0, job("a").takes(50).times(3)).run();
    for (job, record) in &trace.1.records {
        let waited = record.started_at().unwrap().since(record.job.created_at);
        assert_eq!(waited, ms(50 * *job as u64));
    }
    assert_eq!(trace.1.records.len(), 3);
}

#[test]
fn on_a_full_store_jobs_end_at_once_although_their_records_do_not_fit() {
    for style in [Style::Blocking, Style::Async, Style::Transactional] {
        // Each job leaves less room than its record needs, since that has its last error.
        let failed_once = job("a").then(Act::Fail(500)).next_time().takes(1);
        let plan = Plan::of([worker([RoutePlan::new("a", style)]).with(|w| w.batch = 8)]);
        let full = Action::Store(StoreFault::Full(0), FOR_EVER);
        let plan = plan.with_history().put(0, failed_once.times(20));
        let trace = plan.at(1, full).run();
        assert!(trace.tally(0).starts_with("20 done"), "{}", trace.tally(0));
        assert!(trace.1.records.len() < 10);
        assert!(trace.0.last().unwrap().at < ms(500));
    }
}
