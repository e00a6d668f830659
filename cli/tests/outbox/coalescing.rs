//! `put --coalesce`

use serde_json::json;

use crate::support::{Site, assert_fields, assert_has, column, numbers};

on_every_backend!(
    each_mode_says_what_it_did,
    a_job_that_cannot_be_changed_gives_way,
    a_maximum_wait_bounds_the_due_time,
    lines_merge_into_one_job
);

fn each_mode_says_what_it_did(site: &Site) {
    let put = |words: &str| site.outbox("put index --coalesce doc-7").words(words);
    let first = put("first --at 2990-01-01T00:00Z --json").object();
    assert_fields(&first, &json!({"created": true, "coalesced": null}));
    let id = first["id"].as_str().unwrap();

    for (flag, mode, note, payload, year) in [
        ("--on-waiting keep", "keep", "kept", "first", 2990),
        ("--on-waiting update", "update", "updated", "update", 2990),
        ("", "replace", "replaced", "replace", 2999),
    ] {
        let words = format!("{mode} --at 2999-01-01T00:00Z {flag}");
        let receipt = put(&words).arg("--json").object();
        assert_eq!(
            receipt,
            json!({"id": id, "created": false, "coalesced": mode})
        );
        let text = put(&words).start().exits(0);
        assert_eq!(text.stdout(), format!("{id}\n"));
        assert_has(&text.stderr(), note);
        let due = format!("{year}-01-01T00:00:00.000Z");
        let expected = json!({"payload": payload, "due_at": due, "coalescing_key": "doc-7"});
        assert_fields(&site.job(id), &expected);
    }
    for command in ["list", &format!("show {id}"), &format!("find {id}")] {
        assert_has(&site.outbox(command).ok(), "doc-7");
    }
    site.outbox("run-now").arg(id).ok();
    let worked = site
        .work("index --once", "echo $OUTBOX_COALESCING_KEY")
        .ok();
    assert_eq!(worked, "doc-7\n");
}

fn a_job_that_cannot_be_changed_gives_way(site: &Site) {
    site.put("index old --coalesce k");
    let put = site.outbox("put index new --coalesce k --priority high");
    let put = put.start().exits(0);
    assert_has(&put.stderr(), "cancelled");
    assert_eq!(column(&site.jobs(), "id"), [put.stdout().trim_end()]);
}

fn a_maximum_wait_bounds_the_due_time(site: &Site) {
    let [id, _] = [(); 2].map(|()| site.put("index a --coalesce k --delay 9h --max-wait 1h"));
    let job = site.job(&id);
    let time = |field: &str| humantime::parse_rfc3339(job[field].as_str().unwrap()).unwrap();
    let wait = time("due_at").duration_since(time("created_at")).unwrap();
    assert_eq!(wait.as_secs_f64().round(), 3600.0);
}

fn lines_merge_into_one_job(site: &Site) {
    let put = || site.outbox("put index --lines - --coalesce k");
    let text = put().input(numbers(1500)).start().exits(0);
    assert_has(&text.stderr(), "1499 lines coalesced");
    let jobs = site.jobs();
    assert_eq!(column(&jobs, "payload"), ["1499"]);
    assert_eq!(
        text.stdout(),
        format!("{}\n", column(&jobs, "id")[0]).repeat(1500)
    );

    let receipts = put().arg("--json").input(numbers(2)).objects();
    assert_eq!(column(&receipts, "coalesced"), ["replace"; 2]);
}

#[test]
fn flags_that_cannot_go_together_are_both_named() {
    let site = Site::sqlite().migrated();
    for (words, code, flags) in [
        ("--coalesce k --key k", 2, ["--coalesce", "--key"]),
        ("--on-waiting keep", 2, ["--on-waiting", "--coalesce"]),
        (
            "--on-waiting keep --key k",
            2,
            ["--on-waiting", "--coalesce"],
        ),
        ("--max-wait 1m", 2, ["--max-wait", "--coalesce"]),
        (
            "--coalesce k --on-waiting keep --max-wait 1m",
            2,
            ["--max-wait", "--on-waiting"],
        ),
        (
            "--coalesce k --on-waiting update --max-wait 1m",
            2,
            ["--max-wait", "--on-waiting"],
        ),
        (
            "--expires-in 1m --expires-at 2999-01-01T00:00Z",
            2,
            ["--expires-in", "--expires-at"],
        ),
        ("--drop-expired", 2, ["--drop-expired", "--expires-in"]),
        ("--delay 1h --expires-in 1m", 1, ["--delay", "--expires-in"]),
        (
            "--at 2999-01-01T00:00Z --expires-at 2998-01-01T00:00Z",
            1,
            ["--at", "--expires-at"],
        ),
    ] {
        for payload in ["hello", "--file -"] {
            let refusal = site
                .outbox("put mail")
                .words(payload)
                .words(words)
                .fails(code);
            flags.iter().for_each(|flag| assert_has(&refusal, flag));
        }
    }
    assert_eq!(site.stats()["total"], 0);
}
