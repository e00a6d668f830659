//! `fanout`, and its deliveries.

use serde_json::json;

use crate::support::{Call, Site, assert_has, column};

on_every_backend!(
    each_target_gets_the_event,
    a_repeat_does_nothing,
    one_target_retries_alone
);

const TARGETS: &str = r#"{"kind":"hook","id":"a","snapshot":{"n": 12345678901234567890123.0}}
{"kind":"hook","id":"b"}
{"snapshot":null,"id":"c","kind":"hook"}
{"kind":"mail","id":"ada","snapshot":"text"}
"#;

fn publish(site: &Site, targets: impl AsRef<[u8]>) -> Call {
    site.outbox("fanout placed order --id e1 --targets -")
        .input(targets)
}

fn each_target_gets_the_event(site: &Site) {
    let flags = "--schema-version 2 --priority low --header h=v --ordering-key k";
    publish(site, TARGETS)
        .words(flags)
        .words("--occurred-at 2020-01-01T00:00Z")
        .ok();
    let script = r#"echo "$OUTBOX_EVENT_ID $OUTBOX_TARGET_ID $(cat) <$OUTBOX_TARGET_SNAPSHOT>""#;
    assert_eq!(
        site.work("fanout.hook.placed --schema-version 2 --once", script)
            .ok(),
        "e1 a order <{\"n\": 12345678901234567890123.0}>\ne1 b order <>\ne1 c order <null>\n"
    );

    let mut job = site.outbox("list --json --group mail.ada").object();
    assert_has(
        &site.outbox("show").arg(job["id"].as_str().unwrap()).ok(),
        "\"text\"",
    );
    assert_eq!(
        [&job["name"], &job["payload"], &job["priority"]],
        ["fanout.mail.placed", "order", "low"]
    );
    assert_eq!(job["headers"], json!({"h": "v"}));
    assert!(job["ordering_key"].is_string());
    let work = site.work(
        "fanout.mail.placed --schema-version 2 --once",
        "printf $OUTBOX_DELIVERY_ID",
    );
    let expected = json!({
        "id": work.ok(), "event_id": "e1", "topic": "placed", "target_kind": "mail",
        "target_id": "ada", "snapshot": "\"text\"", "occurred_at": "2020-01-01T00:00:00.000Z",
    });
    assert_eq!(job["delivery"].take(), expected);
    assert_eq!(site.stats()["total"], 0);
}

fn a_repeat_does_nothing(site: &Site) {
    let id = publish(site, TARGETS).ok();
    let reversed: Vec<_> = TARGETS.lines().rev().collect();
    let untidy = format!("\u{feff}{}", reversed.join("\r\n \r\n"));
    let repeat = publish(site, untidy).arg("--json").object();
    assert_eq!(repeat, json!({"id": id.trim_end(), "created": false}));
    assert_has(&publish(site, reversed[0]).fails(1), "other content");
    assert_eq!(column(&site.jobs(), "name"), ["outbox.fanout"]);
}

fn one_target_retries_alone(site: &Site) {
    publish(site, TARGETS).ok();
    let script =
        "echo $OUTBOX_TARGET_ID $OUTBOX_DELIVERY_ID; [ $OUTBOX_TARGET_ID$OUTBOX_ATTEMPT != b1 ]";
    let log = site
        .work("fanout.hook.placed --until-empty --backoff 1ms", script)
        .ok();
    let mut log: Vec<_> = log.lines().collect();
    log.sort_unstable();
    assert_eq!(
        log.iter().map(|line| &line[..1]).collect::<String>(),
        "abbc"
    );
    assert_eq!(log[1], log[2]);
    assert_ne!(log[0][2..], log[1][2..]);
}

#[test]
fn a_target_or_the_event_names_the_group() {
    let site = Site::sqlite().migrated();
    let targets = r#"{"kind":"hook","id":"a","group":"own"}
{"kind":"hook","id":"b","group":null}"#;
    let bad_flag = publish(&site, targets).arg("--group=").fails(1);
    assert!(!bad_flag.contains("line"), "{bad_flag}");
    publish(&site, targets).words("--group shared").ok();
    let plain = site.outbox("fanout placed order --id e2 --targets -");
    plain.input(targets).ok();
    site.work("other --once", "true").ok();
    let mut groups = column(&site.jobs(), "group");
    groups.sort_unstable();
    assert_eq!(groups, ["hook.b", "own", "own", "shared"]);
}

#[test]
fn a_bad_target_names_its_line_and_stores_nothing() {
    let site = Site::sqlite().migrated();
    let target = |kind, id, snapshot| {
        let [kind, id, snapshot] = [kind, id, snapshot].map(|bytes| "x".repeat(bytes));
        format!(r#"{{"kind":"{kind}","id":"{id}","snapshot":"{snapshot}"}}"#)
    };
    for (line, cause) in [
        ("hook,a", "not a JSON object"),
        (r#"["hook","a"]"#, "not a JSON object"),
        (r#"{"kind":"hook"}"#, "missing field `id`"),
        (r#"{"kind":"hook","id":7}"#, "expected a string"),
        (
            r#"{"kind":"hook","id":"z","snapshots":1}"#,
            "unknown field `snapshots`",
        ),
        (r#"{"kind":"hook","id":"z"} {}"#, "trailing characters"),
        (r#"{"kind":"","id":"z"}"#, "kind is empty"),
        (r#"{"kind":"a.b","id":"z"}"#, "has a dot"),
        (r#"{"kind":"a\n","id":"z"}"#, "control character"),
        (r#"{"kind":"hook","id":""}"#, "id is empty"),
        (r#"{"kind":"hook","id":"\u0000"}"#, "control character"),
        (r#"{"kind":"hook","id":"b"}"#, "is repeated"),
        (r#"{"kind":"hook","id":"z","group":""}"#, "group is empty"),
        (r#"{"kind":"hook","id":"z","group":7}"#, "expected a string"),
        (&target(250, 1, 0), "a delivery's name"),
        (&target(1, 1024, 0), "a delivery's group"),
        (&target(1, 1000, 0), "a delivery's ordering key"),
        (&target(1, 1, (16 << 20) - 40), "a delivery's payload"),
    ] {
        let also_bad = r#"{"kind":"","id":"a"}"#;
        let call = publish(&site, format!("{TARGETS}\n{line}\n{also_bad}"));
        let error = call.arg("--ordering-key").arg("k".repeat(30)).fails(1);
        assert_has(&error, "line 6 of standard input");
        assert_has(&error, cause);
    }
    assert_has(&publish(&site, "{}\r{}").fails(1), "line 1 of standard");
    let bad_flag = publish(&site, TARGETS).words("--schema-version 0").fails(1);
    assert!(!bad_flag.contains("line"), "{bad_flag}");
    assert_has(
        &site.outbox("fanout placed - --id 1 --targets -").fails(2),
        "both",
    );
    assert_eq!(site.stats()["total"], 0);
}

#[test]
fn no_targets_deliver_nothing_and_a_delay_holds_an_event_back() {
    let site = Site::sqlite().migrated();
    assert_has(&publish(&site, "").start().exits(0).stderr(), "no targets");
    site.outbox("fanout placed later --id e2 --targets - --delay 1h")
        .input(TARGETS)
        .ok();
    assert_eq!(
        site.work("fanout.hook.placed --until-empty", "cat").ok(),
        ""
    );
    assert_eq!(column(&site.jobs(), "state"), ["scheduled"]);
}

#[test]
fn a_snapshot_too_large_for_the_environment_dies_alone() {
    let site = Site::sqlite().migrated();
    let huge = json!({"kind": "hook", "id": "0", "snapshot": "x".repeat(4 << 20)});
    publish(&site, format!("{TARGETS}{huge}")).ok();
    assert_eq!(
        site.work("fanout.hook.placed --once", "printf $OUTBOX_TARGET_ID")
            .ok(),
        "abc"
    );
    assert_has(&site.outbox("dead list").ok(), "too large");
}
