//! `workers` and `schedule`, and what `stats` says of workers.

use serde_json::json;

use crate::support::{Site, UNTIL_GO, assert_has};

on_every_backend!(
    a_worker_is_listed_while_it_runs,
    a_schedule_that_no_worker_keeps_cannot_be_run,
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
    assert_eq!(site.outbox("workers --json").ok(), "");
}

fn a_schedule_that_no_worker_keeps_cannot_be_run(site: &Site) {
    assert_eq!(site.outbox("schedule list --json").ok(), "");
    assert_has(
        &site.outbox("schedule run nightly").fails(1),
        "no live worker has a schedule",
    );
}
