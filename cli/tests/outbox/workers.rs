//! `workers` and `schedule`, and what `stats` says of workers.

use std::time::Duration;

use serde_json::json;
use storage_core::NewJob;
use storage_core::worker::{Schedule, Worker};

use crate::support::{Site, UNTIL_GO, assert_has, column, eventually};

on_every_backend!(
    a_worker_is_listed_while_it_runs,
    a_schedule_is_listed_and_run_while_a_worker_keeps_it,
);

fn a_worker_is_listed_while_it_runs(site: &Site) {
    site.outbox("policy set a --concurrency 1").ok();
    let [id, ..] = ["a", "a", "b"].map(|name| site.put(&format!("{name} x")));
    let worker = site.work("a --once", UNTIL_GO).start();
    site.wait_for("started");

    let listed = site.outbox("workers --json").object();
    assert_eq!(
        [&listed["pid"], &listed["live"]],
        [&json!(worker.child.id()), &json!(true)]
    );
    assert_eq!(listed["kinds"], json!([{"name": "a", "schema_version": 1}]));
    assert!(listed["host"].is_string() && listed["last_seen_at"].is_string());
    assert_has(&site.outbox("workers").ok(), listed["id"].as_str().unwrap());
    assert_eq!(
        site.outbox(&format!("show {id} --json")).object()["worker"],
        listed["id"]
    );

    assert_has(&site.outbox("stats").ok(), "no live worker: b");
    let metrics = site.outbox("stats --prometheus").ok();
    for line in [
        r#"outbox_live_workers{name="a",schema_version="1"} 1"#,
        r#"outbox_live_workers{name="b",schema_version="1"} 0"#,
        r#"outbox_held_jobs{name="a",limit="concurrency"} 1"#,
    ] {
        assert_has(&metrics, line);
    }
    site.write("go", "");
    worker.exits(0);

    // A worker waits only 400 ms for its entry to be deleted, which a slow disk can miss.
    let entries = || site.outbox("workers --json").objects().len();
    if entries() > 0 {
        site.put("a x");
        site.work("a --once", UNTIL_GO).start().exits(0);
        assert_eq!(entries(), 1, "the second worker has not left either");
    }
}

fn a_schedule_is_listed_and_run_while_a_worker_keeps_it(site: &Site) {
    assert_eq!(site.outbox("schedule list --json").ok(), "");
    assert_has(
        &site.outbox("schedule run rare").fails(1),
        "no live worker has a schedule",
    );

    let thousand_years = Duration::from_secs(1000 * 365 * 86_400);
    let schedule = Schedule::every("rare", thousand_years, NewJob::new("report", "all")).unwrap();
    let worker = Worker::builder(site.store()).schedule(schedule);
    let worker = worker.build().unwrap();
    let (control, running) = (worker.control(), std::thread::spawn(|| worker.run()));

    let list = || site.outbox("schedule list --json").objects();
    eventually("it has a next tick", || {
        list().iter().any(|it| it["next_tick_at"].is_string())
    });
    let listed = list().remove(0);
    assert_eq!(
        [&listed["name"], &listed["job"]["name"]],
        ["rare", "report"]
    );
    assert_eq!(listed["next_tick_at"], "2969-05-03T00:00:00.000Z");
    assert_has(&site.outbox("schedule list").ok(), "2969-05-03");

    site.outbox("schedule run rare").ok();
    let reports = || site.outbox("list --name report --json").objects();
    eventually("its job is put", || !reports().is_empty());
    control.drain();
    running.join().unwrap().unwrap();
    assert_eq!(column(&reports(), "payload"), ["all"]);
}
