//! `history`, `find` and `wait`, and a command's result.

use serde_json::json;

use crate::support::{Site, UNKNOWN_ID, UNTIL_GO, assert_has, column};

on_every_backend!(
    a_record_has_the_job_its_attempts_and_its_result,
    history_is_filtered_and_paged,
    wait_prints_a_result_byte_for_byte,
    wait_fails_and_says_why,
    a_result_that_cannot_be_kept_makes_a_dead_letter,
    other_commands_say_what_became_of_a_job,
    a_dead_letter_is_shown_and_replayed_by_its_jobs_id,
);

fn keep_history(site: &Site) {
    site.outbox("policy set * --history 7d").ok();
}

fn a_record_has_the_job_its_attempts_and_its_result(site: &Site) {
    keep_history(site);
    let id = site.put("mail hello --group acme");
    let find = || site.outbox(&format!("find {id} --json")).object();
    assert_eq!(
        [&find()["outcome"], &find()["state"]],
        [&json!(null), &json!("available")]
    );

    site.work("mail --once", "echo no answer >&2; exit 1").ok();
    site.outbox(&format!("run-now {id}")).ok();
    site.work("mail --once", r#"printf sent > "$OUTBOX_RESULT_FILE""#)
        .ok();
    let record = find();
    let expected = json!({
        "id": id, "name": "mail", "group": "acme", "outcome": "done", "attempts": 2,
        "result": "sent", "payload": null,
    });
    for (field, value) in expected.as_object().unwrap() {
        assert_eq!(&record[field], value, "{field}");
    }
    let log = record["attempt_log"].as_array().unwrap();
    assert_eq!(column(log, "verdict"), ["retry", "done"]);
    assert_has(log[0]["error"].as_str().unwrap(), "no answer");
    assert!(log[1]["duration_ms"].is_u64() && log[0]["worker"] != log[1]["worker"]);
    assert_eq!(record["started_at"], log[0]["started_at"]);
    assert!(record["finished_at"].as_str() >= log[1]["started_at"].as_str());

    let shown = site.outbox(&format!("find {id}")).ok();
    for part in ["done", "sent", "no answer"] {
        assert_has(&shown, part);
    }
    assert_has(
        &site.outbox(&format!("find {id} --payload")).fails(1),
        "--history-payload",
    );
}

fn history_is_filtered_and_paged(site: &Site) {
    let empty = site.outbox("history --json").start().exits(0);
    assert_has(&empty.stderr(), "policy set '*' --history");

    site.outbox("policy set * --history 7d --history-payload")
        .ok();
    site.put("a done --group g");
    site.work("a --once", "true").ok();
    site.put("a dead");
    site.kill_all("a");
    site.outbox("cancel")
        .arg(site.put("b cancelled --group g"))
        .ok();

    let rows = |flags: &str| site.outbox("history --json").words(flags).objects();
    for (flags, expected) in [
        ("", &["cancelled", "dead", "done"][..]),
        ("--name a", &["dead", "done"]),
        ("--group g", &["cancelled", "done"]),
        ("--outcome dead", &["dead"]),
        ("--name b --outcome done", &[]),
        ("--all", &["cancelled", "dead", "done"]),
    ] {
        assert_eq!(column(&rows(flags), "payload"), expected, "{flags}");
        assert_eq!(column(&rows(flags), "outcome"), expected, "{flags}");
    }
    let cursor = column(&rows("--limit 1"), "cursor").remove(0);
    assert_eq!(
        column(&rows(&format!("--cursor {cursor}")), "outcome"),
        ["dead", "done"]
    );
    assert_has(&site.outbox("history --outcome lost").fails(2), "cancelled");
    assert_eq!(site.outbox("history").ok().lines().count(), 4);
}

fn wait_prints_a_result_byte_for_byte(site: &Site) {
    keep_history(site);
    let id = site.put("a x");
    let script = format!(r#"{UNTIL_GO}; printf '\377\000' > "$OUTBOX_RESULT_FILE""#);
    let worker = site.work("a --once", &script).start();
    let mut waiter = site.outbox(&format!("wait {id} --timeout 10m")).start();
    site.wait_for("started");
    assert!(waiter.is_alive());
    site.write("go", "");
    assert_eq!(waiter.exits(0).stdout_bytes(), b"\xff\0");
    worker.exits(0);
    let record = site.outbox(&format!("wait {id} --json")).object();
    assert_eq!(record["result_base64"], "/wA=");
}

fn wait_fails_and_says_why(site: &Site) {
    let wait = |id: &str, timeout| {
        site.outbox(&format!("wait {id} --timeout {timeout}"))
            .fails(1)
    };
    let id = site.put("a x");
    assert_has(&wait(UNKNOWN_ID, "1h"), "there is no job");
    assert_has(&wait(&id, "1h"), "policy set 'a' --history");
    keep_history(site);
    assert_has(
        &wait(&id, "10ms"),
        "has not ended within 10ms; it is available",
    );
    site.kill_all("a");
    assert_has(&wait(&id, "1h"), "is dead letter");
    let id = site.put("a x");
    site.outbox("cancel").arg(&id).ok();
    assert_has(&wait(&id, "1h"), "was cancelled at");
    let event = site
        .outbox("fanout paid x --id 1 --targets -")
        .input(r#"{"kind":"a","id":"b"}"#)
        .ok();
    assert_has(&wait(event.trim_end(), "1h"), "only leads to other jobs");
}

fn a_result_that_cannot_be_kept_makes_a_dead_letter(site: &Site) {
    keep_history(site);
    for (script, reason) in [
        (
            r#"head -c 1048577 /dev/zero > "$OUTBOX_RESULT_FILE""#,
            "the limit is 1048576",
        ),
        (r#"mkfifo "$OUTBOX_RESULT_FILE""#, "not a regular file"),
    ] {
        let id = site.put("a x");
        site.work(
            "a --once",
            &format!(r#"{script}; echo "$OUTBOX_RESULT_FILE" > path"#),
        )
        .ok();
        let record = site.outbox(&format!("find {id} --json")).object();
        assert_has(record["reason"].as_str().unwrap(), reason);
        let path = site.path(site.read("path").trim_end());
        assert!(!path.parent().unwrap().exists(), "{path:?} is left");
    }
}

fn other_commands_say_what_became_of_a_job(site: &Site) {
    keep_history(site);
    let id = site.put("a x");
    site.work("a --once", "true").ok();
    for command in ["show", "cancel", "run-now"] {
        assert_has(&site.outbox(command).arg(&id).fails(1), "it was done at");
    }
    assert_has(
        &site.outbox("find").arg(UNKNOWN_ID).fails(1),
        "there is no job",
    );
}

fn a_dead_letter_is_shown_and_replayed_by_its_jobs_id(site: &Site) {
    let id = site.put("a x");
    site.kill_all("a");
    assert_has(&site.outbox("show").arg(&id).fails(1), "is dead letter");
    let shown = site.outbox(&format!("dead show {id} --json")).object();
    assert_eq!(shown, site.dead_letters()[0]);
    site.outbox("dead replay").arg(&id).ok();
    assert_eq!(column(&site.jobs(), "id"), [id]);
}

/// The limit on a file's pages would not show this: a real disk fills at a checkpoint, after the commit.
#[cfg(target_os = "linux")]
#[test]
fn history_never_fills_a_disk_so_far_that_jobs_cannot_end() {
    let site = Site::sqlite();
    std::fs::create_dir(site.path("disk")).unwrap();
    let script = r#"mount -t tmpfs -o size=30m none disk && export OUTBOX_DB=disk/outbox.db || exit
        [ "$2" = --version ] && exit
        "$1" migrate >&2 && "$1" policy set a --history 1h >&2
        seq 100 | "$1" put a --lines - >&2
        "$1" work a --until-empty -- sh -c 'head -c 500000 /dev/zero > "$OUTBOX_RESULT_FILE"'
        "$1" list --all --json | wc -l
        "$1" history --all | wc -l
        "$1" policy set a --history off >&2"#;
    let launcher = ["unshare", "-r", "--mount", "sh", "-c", script, "sh"];
    if !site.can_launch(&launcher, "the test of history on a full disk") {
        return;
    }
    let ended = site.through(&launcher, "").start().exits(0);
    let counts = Vec::from_iter(ended.stdout().lines().map(|it| it.parse::<u32>().unwrap()));
    assert!(matches!(counts[..], [0, 10..40]), "{counts:?}");
    assert_has(&ended.stderr(), "without its history");
}
