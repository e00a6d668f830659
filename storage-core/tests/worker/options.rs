//! Options that cannot go together, and workflows that cannot be put.

use std::time::Duration;

use storage_core::worker::Schedule;
use storage_core::{OnWaiting, Step, Workflow, limits};

use crate::support::*;

fn job() -> NewJob {
    NewJob::new("a", "")
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: storage_core::Result<T>, words: &[&str]) {
    let error = result.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Invalid, "{error}");
    for word in words {
        assert!(error.to_string().contains(word), "no {word:?} in: {error}");
    }
}

#[test]
fn the_message_names_both_options() {
    let (store, clock) = frozen();
    let keyed = |mode| job().coalesce("k", mode);
    let large = "x".repeat(limits::HEADER_BYTES - 100);
    for (job, words) in [
        (
            keyed(OnWaiting::Keep).unique_key("u"),
            ["unique key", "coalescing key"],
        ),
        (
            keyed(OnWaiting::Keep).max_wait(HOUR),
            ["maximum wait", "keep"],
        ),
        (
            keyed(OnWaiting::Update).max_wait(HOUR),
            ["maximum wait", "update"],
        ),
        (job().max_wait(HOUR), ["maximum wait", "coalescing key"]),
        (job().drop_when_expired(), ["dropping", "expiry"]),
        (job().due(HOUR).expires(HOUR), ["expiry", "due time"]),
        (
            job().due(clock.now()).expires(clock.now()),
            ["expiry", "due time"],
        ),
        (job().expires(Duration::MAX), ["delay", "9999"]),
        (
            job().expires(HOUR).header("h", large),
            ["headers", "expiry"],
        ),
        (
            job().coalesce("", OnWaiting::Keep),
            ["coalescing key", "empty"],
        ),
        (
            job().header("~outbox.marks", "e0"),
            ["~outbox.marks", "reserved"],
        ),
    ] {
        assert_refused(job.check(), &words);
        assert_refused(store.put_all([self::job(), job]), &words);
    }
    assert!(queue(&store).is_empty());
    let bounded = job().debounce("k", DAY).max_wait(secs(1)).expires(HOUR);
    assert!(store.put(bounded).unwrap().created);
}

#[test]
fn a_schedule_refuses_what_its_ticks_could_not_carry() {
    let error = Schedule::every("s", HOUR, job().expires(HOUR)).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    assert!(error.to_string().contains("expiry"), "{error}");
}

#[test]
fn a_workflow_that_cannot_run_is_refused_whole() {
    let (store, _) = frozen();
    let of = |steps: Vec<Step>| steps.into_iter().fold(Workflow::new("w"), Workflow::step);
    let step = |name: &str| Step::new(name).job(job());
    let cycle = vec![
        step("start"),
        step("tail").after("b"),
        step("b").after("c").after("start"),
        step("c").after("b"),
    ];
    let many = (0..=limits::STEPS).map(|number| step(&number.to_string()));
    let endless = Step::new("a").jobs(std::iter::repeat_with(job));
    for (workflow, words) in [
        (of(cycle), ["cycle", r#", "b" after "c" after "b";"#]),
        (
            of(vec![step("a").after("a")]),
            ["cycle", r#""a" after "a""#],
        ),
        (of(vec![step("a").after("typo")]), [r#""a""#, r#""typo""#]),
        (of(vec![step("a"), step("a")]), ["two steps", r#""a""#]),
        (of(vec![step("")]), ["step's name", "empty"]),
        (of(Vec::new()), ["workflow", "no steps"]),
        (of(many.collect()), ["1001 steps", "1000"]),
        (of(vec![endless]), ["jobs", "1000000"]),
        (
            Workflow::new("\n").step(step("a")),
            ["workflow's id", "control"],
        ),
        (
            Workflow::batch("w", [job().unique_key("u")], job()),
            ["unique key", "workflow"],
        ),
        (
            Workflow::batch("w", [job().debounce("k", HOUR)], job()),
            ["coalescing key", "workflow"],
        ),
        (
            Workflow::batch("w", [job()], job().expires(HOUR)),
            ["expiry", "other steps"],
        ),
    ] {
        assert_refused(store.put_workflow(workflow), &words);
    }
    assert_eq!(
        (queue(&store).len(), store.workflow("w").unwrap()),
        (0, None)
    );
}
