//! What `work` gives a command, and what it makes of the command's end.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use crate::support::{Site, assert_has, column, eventually};

on_every_backend!(
    the_command_gets_its_job,
    exit_statuses_decide_the_outcome,
    once_leaves_a_retry_and_until_empty_waits_for_it,
    an_idle_worker_takes_new_jobs,
    a_worker_with_nothing_to_do_exits_cleanly,
);

/// Its exit races with the start of its helper threads, hence the crowd.
fn a_worker_with_nothing_to_do_exits_cleanly(site: &Site) {
    for _ in 0..20 {
        for worker in [(); 6].map(|()| site.work("mail --once", "cat").start()) {
            worker.exits(0);
        }
    }
}

fn the_command_gets_its_job(site: &Site) {
    let id = site.put("mail hello --schema-version 2 --header trace=a\"b");
    let script = r#"echo "$OUTBOX_JOB_ID $OUTBOX_JOB_NAME $OUTBOX_SCHEMA_VERSION $OUTBOX_ATTEMPT"
        printf '%s\n' "$OUTBOX_HEADERS ${OUTBOX_DELIVERY_ID-none}"; cat"#;
    let work = site.work("mail --schema-version 2 --once", script);
    assert_eq!(
        work.with(|it| it.env("OUTBOX_DELIVERY_ID", "stale")).ok(),
        format!("{id} mail 2 1\n{{\"trace\":\"a\\\"b\"}} none\nhello")
    );
}

fn exit_statuses_decide_the_outcome(site: &Site) {
    let scripts = "exit 0\necho bad address >&2; exit 65\nexit 3\nkill -9 $$\n";
    site.outbox("put run --lines -").input(scripts).ok();
    let work = site.outbox("work run --until-empty --max-attempts 3 --backoff 1ms -- sh");
    assert_has(&work.start().exits(0).stderr(), "bad address\n");

    let outcome = |it: &serde_json::Value| format!("{} {}", it["attempts"], it["reason"]);
    let mut outcomes: Vec<_> = site.dead_letters().iter().map(outcome).collect();
    outcomes.sort();
    assert_eq!(
        outcomes,
        [
            r#"1 "bad address (exit status: 65)""#,
            r#"3 "the command ended with exit status: 3""#,
            r#"3 "the command ended with signal: 9 (SIGKILL)""#,
        ]
    );
    assert_eq!(site.stats()["total"], 0);
}

fn once_leaves_a_retry_and_until_empty_waits_for_it(site: &Site) {
    let id = site.put("mail hello");
    site.work("mail --once --backoff 4h", "echo busy >&2; exit 1")
        .ok();
    let job = &site.jobs()[0];
    assert_eq!(
        [&job["state"], &job["last_error"]],
        ["scheduled", "busy (exit status: 1)"]
    );

    site.put("mail other");
    let mut worker = site
        .work("mail --until-empty", "echo $OUTBOX_ATTEMPT")
        .start();
    eventually("the other job is done", || site.stats()["total"] == 1);
    assert!(worker.is_alive());
    site.outbox("run-now").arg(id).ok();
    assert_eq!(worker.exits(0).stdout(), "1\n2\n");
}

fn an_idle_worker_takes_new_jobs(site: &Site) {
    let worker = site.work("mail", "cat").start();
    for (payload, printed) in [("a", "a"), ("b", "ab")] {
        site.put(&format!("mail {payload}"));
        eventually("the job has run", || worker.stdout() == printed);
    }
}

#[test]
fn arguments_meet_no_shell() {
    let site = Site::sqlite().migrated();
    site.put("mail hello");
    let work = site.outbox("work mail --once -- echo $HOME * ; --once --db");
    assert_eq!(work.ok(), "$HOME * ; --once --db\n");
}

#[test]
fn commands_run_side_by_side() {
    let site = Site::sqlite().migrated();
    site.outbox("put meet --lines -").input("a\nb\nc\n").ok();
    let script = "touch $(cat); until [ -e a ] && [ -e b ] && [ -e c ]; do sleep 0.02; done";
    site.work(
        "meet --once --concurrency 3 --max-attempts 1 --timeout 1m",
        script,
    )
    .ok();
    assert_eq!(site.stats()["kinds"], serde_json::json!([]));
}

#[test]
fn the_end_of_a_flood_on_standard_error_is_recorded() {
    let site = Site::sqlite().migrated();
    site.outbox("put mail --file -")
        .input("unread ".repeat(100_000))
        .ok();
    site.work(
        "mail --once",
        r"seq 100000 >&2; printf 'the\0 \377end' >&2; exit 65",
    )
    .ok();
    let reason = &column(&site.dead_letters(), "reason")[0];
    assert!(
        reason.ends_with("100000\nthe\u{fffd} \u{fffd}end (exit status: 65)"),
        "{reason}"
    );
    assert!(reason.len() < 5000);
}

#[test]
fn a_process_left_behind_does_not_hold_the_job() {
    let site = Site::sqlite().migrated();
    site.put("mail hello");
    site.work(
        "mail --once",
        "while [ -e outbox.db ]; do sleep 0.1; done &",
    )
    .ok();
    assert_eq!(site.stats()["total"], 0);
}

#[test]
fn a_command_that_cannot_start_costs_no_attempt() {
    let site = Site::sqlite().migrated();
    site.outbox("put mail --lines -").input("a\nb\n").ok();
    site.write("plain", "#!/bin/sh\n");
    site.write("orphan", "#!/no/such/shell\n");
    fs::set_permissions(site.path("orphan"), Permissions::from_mode(0o755)).unwrap();
    for program in ["no-such-program", "./plain", "./orphan"] {
        assert_has(&site.outbox("work mail --").arg(program).fails(1), program);
    }
    let homeless = site
        .work("mail", "true")
        .with(|it| it.env("TMPDIR", "gone"));
    assert_has(&homeless.fails(1), "TMPDIR");

    let untouched = |job: &&serde_json::Value| job["attempts"] == 0 && job["state"] == "available";
    assert_eq!(site.jobs().iter().filter(untouched).count(), 2);
}
