//! How `workflow put` reads its file.

use serde_json::json;

use crate::support::{Site, assert_fields, assert_has, column, sized};

on_every_backend!(
    every_field_is_stored,
    the_same_id_puts_once,
    a_large_file_is_put_whole
);

const GOOD: &str = r#"{"step":"a","name":"n"}"#;

fn every_field_is_stored(site: &Site) {
    let mut fields = json!({
        "step": "a", "name": "mail", "payload_base64": "/wA=", "schema_version": 3,
        "priority": "high", "group": "acme", "ordering_key": "ada", "headers": {"a": "b"},
        "due_at": "2999-01-31T09:00:00.000Z",
    });
    site.put_workflow("w", fields.to_string()).ok();
    fields["workflow"] = json!("w");
    assert_fields(&site.jobs()[0], &fields);

    let delayed = r#"{"step":"a","name":"text","delay":"1h","group":null,"after":null}"#;
    site.put_workflow("x", delayed).ok();
    assert_fields(
        &site.jobs()[0],
        &json!({"name": "text", "state": "scheduled"}),
    );

    let waiting = r#"{"step":"b","name":"late","ordering_key":"bob","after":["a"]}"#;
    site.put_workflow("y", format!("{GOOD}\n{waiting}")).ok();
    let shown = site.outbox("list --name late --json").object();
    assert_fields(
        &shown,
        &json!({"blocked_by": "steps", "ordering_key": "bob"}),
    );
}

fn the_same_id_puts_once(site: &Site) {
    let put = |lines: &str| site.put_workflow("w", lines);
    assert_eq!(
        put(GOOD).arg("--json").object(),
        json!({"id": "w", "created": true})
    );
    assert_eq!(
        put(GOOD).arg("--json").object(),
        json!({"id": "w", "created": false})
    );
    assert_has(&put(GOOD).start().exits(0).stderr(), "put before");
    assert_has(&put(r#"{"step":"b","name":"n"}"#).fails(1), "other content");
    assert_eq!(site.stats()["total"], 1);
}

fn a_large_file_is_put_whole(site: &Site) {
    let half = sized(2_500, 500_000);
    let pair = format!(
        "{GOOD}\n{}\n",
        json!({"step": "b", "name": "n", "after": ["a"]})
    );
    site.put_workflow("w", pair.repeat(half)).ok();
    assert_fields(&site.stats(), &json!({"available": half, "blocked": half}));
}

#[test]
fn a_string_is_decoded_and_any_other_payload_is_kept_as_written() {
    let site = Site::sqlite().migrated();
    let written = [
        r#""a\n\u00e9""#,
        r#""""#,
        r#"{"b": 1.50}"#,
        "[]",
        "null",
        "17",
    ];
    let line = |payload| format!("{{\"step\":\"a\",\"name\":\"n\",\"payload\": {payload} }}\n");
    site.put_workflow("w", written.map(line).concat() + GOOD)
        .ok();
    let mut stored = column(&site.jobs(), "payload");
    stored.reverse();
    assert_eq!(
        stored,
        ["a\né", "", r#"{"b": 1.50}"#, "[]", "null", "17", ""]
    );
}

#[test]
fn a_file_means_the_same_however_it_was_saved() {
    let site = Site::sqlite().migrated();
    let other = r#"{"step":"b","name":"n","payload":"é","after":["a"]}"#;
    site.put_workflow("w", format!("{GOOD}\n{other}\n")).ok();
    let windows = format!("\u{feff}{GOOD}\r\n \r\n\r\n{other}");
    let utf_16 = Vec::from_iter(windows.encode_utf16().flat_map(u16::to_le_bytes));
    for content in [windows.into_bytes(), utf_16] {
        site.write("jobs", content);
        let repeat = site
            .outbox("workflow put --id w --jobs jobs --json")
            .object();
        assert_eq!(repeat["created"], false);
    }
}

#[test]
fn a_step_comes_after_all_that_its_lines_name() {
    let site = Site::sqlite().migrated();
    let lines = r#"
        {"step":"c","name":"n"}
        {"step":"c","name":"n","after":["a"]}
        {"step":"c","name":"n","after":["b","a"]}
        {"step":"a","name":"n"}
        {"step":"b","name":"n","after":["a"]}"#;
    site.put_workflow("w", lines).ok();
    let steps = &site.outbox("workflow show w --json").object()["steps"];
    assert_fields(
        &steps[2],
        &json!({"step": "c", "after": ["a", "b"], "total": 3}),
    );
    assert_eq!(site.stats()["available"], 1);
}

#[track_caller]
fn assert_refused(site: &Site, lines: &str, line: usize, cause: &str) {
    let refusal = site.put_workflow("w", lines).fails(1);
    assert_has(&refusal, &format!("line {line} of standard input"));
    assert_has(&refusal, cause);
}

#[test]
fn an_error_names_its_line() {
    let site = Site::sqlite().migrated();
    let large_header = format!(r#""headers":{{"h":"{}"}}"#, "x".repeat(61 << 10));
    for (fields, cause) in [
        (r#""afer":["a"]"#, "unknown field `afer`"),
        (r#""after":"a""#, "expected a sequence"),
        (r#""after":[""]"#, "`after`"),
        (r#""after":["a","z"]"#, r#"comes after "z""#),
        (r#""after":["b"]"#, r#"cycle, "b" after "b""#),
        (r#""payload":"\ud800""#, "surrogate"),
        (r#""payload":1,"payload_base64":"""#, "cannot go together"),
        (r#""payload_base64":"?""#, "base64"),
        (r#""schema_version":0"#, "versions start at 1"),
        (r#""priority":"urgent""#, "urgent"),
        (r#""group":"""#, "the group is empty"),
        (r#""delay":"5""#, "`delay`"),
        (r#""due_at":"2030-01-01T00:00""#, "no offset"),
        (
            r#""delay":"5m","due_at":"2030-01-01T00:00Z""#,
            "cannot go together",
        ),
        (&large_header, "the limit is 61440"),
    ] {
        let lines = format!("{GOOD}\n\n{{\"step\":\"b\",\"name\":\"n\",{fields}}}\n{GOOD}");
        assert_refused(&site, &lines, 3, cause);
    }
    for (line, cause) in [
        ("[]", "not a JSON object"),
        (r#"{"step":"a""#, "at column"),
        (r#"{"step":"a"}"#, "missing field `name`"),
        (r#"{"step":"","name":"n"}"#, "`step`"),
        (r#"{"step":"a","name":"outbox.fanout"}"#, "reserved"),
    ] {
        assert_refused(&site, &format!("{GOOD}\n{line}"), 2, cause);
    }
    let flag = |is| json!({"step": "a", "name": "n", "even_after_failure": is});
    assert_refused(
        &site,
        &format!("{}\n{}", flag(true), flag(false)),
        2,
        "true on line 1",
    );

    assert_has(&site.put_workflow("w", "\n").fails(1), "has no lines");
    assert_has(&site.put_workflow("", GOOD).fails(1), "--id");
    assert_eq!(site.stats()["total"], 0);
}

#[test]
fn a_cycle_is_blamed_on_a_line_inside_it() {
    let lines = r#"{"step":"outside","name":"n","after":["a"]}
        {"step":"a","name":"n","after":["b"]}
        {"step":"b","name":"n"}
        {"step":"b","name":"n","after":["a"]}"#;
    assert_refused(
        &Site::sqlite().migrated(),
        lines,
        4,
        r#"cycle, "b" after "a" after "b";"#,
    );
}

#[test]
fn the_line_that_passes_a_limit_is_named() {
    let site = Site::sqlite().migrated();
    let link = |it: usize| {
        let line = json!({"step": it.to_string(), "name": "n", "after": [(it + 1).to_string()]});
        format!("{line}\n")
    };
    let chain = |links| String::from_iter((0..links).map(link));
    assert_refused(&site, &chain(1002), 1001, "steps; the limit is 1000");
    if sized(false, true) {
        let lines = format!("{GOOD}\n").repeat(1_000_002);
        assert_refused(&site, &lines, 1_000_001, "jobs; the limit is 1000000");
    }
    site.put_workflow("w", chain(999) + r#"{"step":"999","name":"n"}"#)
        .ok();
    assert_eq!(site.stats()["blocked"], 999);
}
