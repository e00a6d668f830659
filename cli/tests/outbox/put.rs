//! `put`

use std::ffi::OsStr;
use std::io::{Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::process::Stdio;

use serde_json::json;

use crate::support::{Site, assert_has, column, numbers};

on_every_backend!(
    every_option_is_stored,
    a_payload_is_kept_byte_for_byte,
    a_key_puts_once,
    lines_give_their_ids_in_order,
    a_slow_writer_holds_no_lock,
    a_slow_reader_holds_no_lock,
);

fn every_option_is_stored(site: &Site) {
    let id = site.put(
        "mail hello --schema-version 3 --at 2999-01-31T10:00:00.5+01:00 --ordering-key ada \
         --priority high --group acme --header a=b=c --header empty=",
    );
    let mut job = site.outbox("show --json").arg(&id).object();
    assert_eq!(site.jobs(), [job.clone()]);
    assert!(job["cursor"].take().is_string());
    assert!(job["created_at"].take().as_str().unwrap().ends_with('Z'));
    let expected = json!({
        "id": id, "name": "mail", "schema_version": 3, "state": "scheduled", "priority": "high",
        "group": "acme", "ordering_key": "ada", "due_at": "2999-01-31T09:00:00.500Z",
        "attempts": 0, "lapses": 0, "last_error": null, "lease_ends_at": null,
        "headers": {"a": "b=c", "empty": ""}, "delivery": null, "payload": "hello",
        "cursor": null, "created_at": null, "worker": null, "blocked_by": null,
        "awaited_steps": null, "coalescing_key": null, "expires_at": null, "workflow": null,
        "step": null, "before": null,
    });
    assert_eq!(job, expected);

    site.put("mail later --delay 1h");
    let time = |field| humantime::parse_rfc3339(&column(&site.jobs(), field)[0]).unwrap();
    let delay = time("due_at").duration_since(time("created_at")).unwrap();
    assert_eq!(delay.as_millis(), 3_600_000);
}

fn a_payload_is_kept_byte_for_byte(site: &Site) {
    let bytes = b"\xef\xbb\xbf\xff'; DROP TABLE --\r\n\n";
    site.write("payload", bytes);
    for call in [
        site.outbox("put mail").arg(OsStr::from_bytes(bytes)),
        site.outbox("put mail --file payload"),
        site.outbox("put mail --file -").input(bytes),
        site.outbox("put mail -").input(bytes),
    ] {
        let show = site.outbox("show --payload").arg(call.ok().trim_end());
        assert_eq!(show.start().exits(0).stdout_bytes(), bytes);
    }
    let job = &site.jobs()[0];
    assert_eq!(job["payload_base64"], "77u//yc7IERST1AgVEFCTEUgLS0NCgo=");
    assert_eq!(job.get("payload"), None);
}

fn a_key_puts_once(site: &Site) {
    let first = site.outbox("put mail hello --key k --json").object();
    assert_eq!(first["created"], true);
    assert_eq!(first["id"], site.put("mail hello --key k"));
    let repeat = site.outbox("put mail hello --key k --json").object();
    assert_eq!(repeat, json!({"id": first["id"], "created": false}));
    assert_has(
        &site.outbox("put mail other --key k").fails(1),
        "other content",
    );
    assert_eq!(
        site.outbox("show --key k --json").object()["id"],
        first["id"]
    );
    assert_eq!(site.stats()["total"], 1);
}

fn lines_give_their_ids_in_order(site: &Site) {
    let ids = site
        .outbox("put mail --lines - --group acme")
        .input(numbers(2500))
        .ok();
    let mut jobs = site.outbox("list --all --json --group acme").objects();
    assert_eq!(jobs.len(), 2500);
    jobs.sort_by_key(|job| job["payload"].as_str().unwrap().parse::<u32>().unwrap());
    assert_eq!(column(&jobs, "id"), ids.lines().collect::<Vec<_>>());
}

fn a_slow_writer_holds_no_lock(site: &Site) {
    let mut slow = site
        .outbox("put slow --lines -")
        .with(|it| it.stdin(Stdio::piped()))
        .start();
    let mut pipe = slow.child.stdin.take().unwrap();
    // Far more than a pipe holds, so the command has read most of it.
    pipe.write_all(format!("{}\n", "x".repeat(1000)).repeat(3000).as_bytes())
        .unwrap();
    site.put("other hello");
    assert_eq!(site.stats()["total"], 1);
    drop(pipe);
    slow.exits(0);
    assert_eq!(site.stats()["total"], 3001);
}

fn a_slow_reader_holds_no_lock(site: &Site) {
    let put = site.outbox("put slow --lines -").input(numbers(10_000));
    let mut slow = put.with(|it| it.stdout(Stdio::piped())).start();
    slow.child
        .stdout
        .as_mut()
        .unwrap()
        .read_exact(&mut [0])
        .unwrap();
    site.put("other hello");
    assert_eq!(site.stats()["total"], 10_001);
    assert!(slow.is_alive());
}

#[test]
fn untidy_files_give_the_same_jobs_as_a_clean_one() {
    let site = Site::sqlite().migrated();
    let clean = "één\n two \nthree\n";
    let utf16 = |order: fn(u16) -> [u8; 2]| -> Vec<u8> {
        "\u{feff}één\r\n two \r\nthree\r\n"
            .encode_utf16()
            .flat_map(order)
            .collect()
    };
    for file in [
        clean.into(),
        clean.replace('\n', "\r\n").into(),
        format!("\u{feff}{clean}").into(),
        "\n\r\néén\n \t\n two \n\nthree".into(),
        "één\r\n two \r\nthree\r".into(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
    ] {
        site.write("lines", &file);
        site.put("mail --lines lines");
        assert_eq!(
            site.work("mail --once", "cat; echo").ok(),
            clean,
            "{file:?}"
        );
    }
}

#[test]
fn a_lone_carriage_return_never_ends_a_line() {
    let site = Site::sqlite().migrated();
    let put = |text: &str| site.outbox("put mail --lines -").input(text);
    assert_has(&put("a\rb\r").fails(1), "CR but no LF");
    put("a\rb\n").ok();
    assert_eq!(column(&site.jobs(), "payload"), ["a\rb"]);
}

#[test]
fn lines_need_not_be_utf8_or_there() {
    let site = Site::sqlite().migrated();
    assert_eq!(site.outbox("put mail --lines -").input("\n\n").ok(), "");
    let receipt = site
        .outbox("put mail --lines - --json")
        .input(b"\xe9\0\n")
        .object();
    let jobs = site.jobs();
    assert_eq!(receipt, json!({"id": jobs[0]["id"], "created": true}));
    assert_eq!(column(&jobs, "payload_base64"), ["6QA="]);
}

#[test]
fn no_payload_is_an_empty_one_and_says_so_to_a_pipe() {
    let site = Site::sqlite().migrated();
    assert_eq!(site.outbox("put tick").start().exits(0).stderr(), "");
    let piped = site.outbox("put tick").input("unread").start().exits(0);
    assert_has(&piped.stderr(), "--file -");
    assert_eq!(column(&site.jobs(), "payload"), ["", ""]);
}

#[test]
fn a_file_that_cannot_be_read_is_named() {
    let site = Site::sqlite().migrated();
    assert_has(
        &site.outbox("put mail --file gone").fails(1),
        "\"gone\": No such file",
    );
    assert_has(
        &site.outbox("put mail --lines .").fails(1),
        "Is a directory",
    );
    let put = site.outbox("put mail --lines -").input(numbers(200_000));
    assert_has(&put.with(|it| it.env("TMPDIR", "gone")).fails(1), "TMPDIR");
    assert_eq!(site.stats()["total"], 0);
}

#[cfg(target_os = "linux")]
#[test]
fn a_full_disk_for_the_ids_does_not_hide_the_commit() {
    let site = Site::sqlite().migrated();
    let full = std::fs::File::options()
        .write(true)
        .open("/dev/full")
        .unwrap();
    let error = site
        .outbox("put mail hello")
        .with(|it| it.stdout(full))
        .fails(1);
    assert_has(&error, "the put is committed");
    assert_eq!(site.stats()["total"], 1);
}

#[test]
fn a_store_that_fills_halfway_keeps_no_line() {
    let site = Site::sqlite().migrated();
    let put = site.outbox("--db sqlite://outbox.db?_pragma=max_page_count(100) put mail --lines -");
    assert_has(&put.input(numbers(30_000)).fails(1), "full");
    assert_eq!(site.stats()["total"], 0);
}
