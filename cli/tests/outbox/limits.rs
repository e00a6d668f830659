//! Past a limit: an error that names it, and nothing written.

use std::io::Write;
use std::process::Stdio;

use crate::support::{Call, Site, assert_has};

const PAYLOAD: usize = 16 << 20;

on_every_backend!(each_limit_is_named, the_limits_themselves_are_allowed);

fn targets(count: usize, snapshot: &str) -> String {
    let line = |id| format!(r#"{{"kind":"k","id":"{id}","snapshot":"{snapshot}"}}"#) + "\n";
    (0..count).map(line).collect()
}

fn each_limit_is_named(site: &Site) {
    let long = |bytes| "x".repeat(bytes);
    let put = |words: &str| site.outbox("put mail hello").words(words);
    let fanout = || site.outbox("fanout topic --id 1 --targets -");
    site.write("mebibyte", long(1 << 20));
    for (call, cause) in [
        (
            site.outbox("put").arg(long(256)),
            "the name has 256 bytes; the limit is 255",
        ),
        (site.outbox("put").arg(""), "the name is empty"),
        (site.outbox("put").arg("a\tb"), "control character"),
        (site.outbox("put outbox.fanout"), "reserved"),
        (
            put("--key").arg(long(1025)),
            "unique key has 1025 bytes; the limit is 1024",
        ),
        (
            put("--ordering-key").arg(long(1025)),
            "ordering key has 1025 bytes; the limit is 1024",
        ),
        (
            put("--group").arg(long(1025)),
            "group has 1025 bytes; the limit is 1024",
        ),
        (
            put("--header").arg(format!("h={}", long(65536))),
            "65537 bytes; the limit is 65536",
        ),
        (put("--schema-version 0"), "versions start at 1"),
        (put("--delay 9000y"), "9999"),
        (
            site.outbox("put mail --file -").input(long(PAYLOAD + 1)),
            "limit of 16777216 bytes",
        ),
        (
            site.outbox("put mail --lines -")
                .input(format!("good\n\n{}\n", long(PAYLOAD + 1))),
            "line 3 of standard input is longer than the payload limit",
        ),
        (
            fanout().arg("x").input(targets(100_001, "")),
            "100001 targets; the limit is 100000",
        ),
        (
            fanout().words("--file mebibyte").input(targets(4097, "")),
            "line 4097 of standard input: the payload times the targets has 4296015872 bytes; \
             the limit is 4294967296",
        ),
        (
            site.outbox("list --limit 1001"),
            "1001 rows; the limit is 1000",
        ),
        (
            site.outbox("dead list --limit 1001"),
            "1001 rows; the limit is 1000",
        ),
        (
            site.work("mail --batch 1001", "true"),
            "1001 jobs; the limit is 1000",
        ),
        (
            site.work("mail --concurrency 0", "true"),
            "concurrency is 0",
        ),
        (site.work("mail --lease 1ms", "true"), "10ms or more"),
        (site.work("mail --max-attempts 0", "true"), "is 0"),
        (site.work("mail --timeout 0s", "true"), "is 0"),
    ] {
        assert_has(&call.fails(1), cause);
    }
    for time in [
        "1969-12-31T23:59:59Z",
        "10000-01-01T00:00:00Z",
        "2030-01-31T09:00:00",
    ] {
        assert_has(&put("--at").arg(time).fails(2), "1970 to 9999");
    }
    assert_eq!(site.stats()["total"], 0);
}

fn the_limits_themselves_are_allowed(site: &Site) {
    let (name, key, payload) = ("n".repeat(255), "k".repeat(1024), "x".repeat(PAYLOAD));
    let put = site.outbox(&format!(
        "put {name} --lines - --group {key} --ordering-key {key}"
    ));
    put.input(format!("{payload}\r\n")).ok();
    site.outbox(&format!("put {name} --file - --key {key}"))
        .input(&payload)
        .ok();
    let sizes = site.work(&format!("{name} --once"), "wc -c").ok();
    assert_eq!(
        sizes.split_whitespace().collect::<Vec<_>>(),
        ["16777216"; 2]
    );
}

/// Repeats `chunk` until the command hangs up, and gives how much it took and what it said.
fn feed_for_ever(call: Call, chunk: &[u8]) -> (usize, String) {
    let mut running = call.with(|it| it.stdin(Stdio::piped())).start();
    let (mut pipe, mut fed) = (running.child.stdin.take().unwrap(), 0);
    while fed < 8 * PAYLOAD && pipe.write_all(chunk).is_ok() {
        fed += chunk.len();
    }
    drop(pipe);
    (fed, running.exits(1).stderr())
}

#[test]
fn endless_input_is_refused_without_being_read_whole() {
    let site = Site::sqlite().migrated();
    let fanout = "fanout topic x --id 1 --targets -";
    for command in ["put mail --lines -", "put mail --file -", fanout] {
        let (fed, error) = feed_for_ever(site.outbox(command), &[b'x'; 4096]);
        assert_has(&error, "limit of 16777216 bytes");
        assert!(fed < PAYLOAD + (2 << 20), "`{command}` took {fed} bytes");
    }
    let line = targets(1, &"x".repeat(1 << 20));
    let (fed, error) = feed_for_ever(site.outbox(fanout), line.as_bytes());
    assert_has(&error, "line 64 of standard input: the set of snapshots");
    assert!(fed < 66 << 20, "it took {fed} bytes");
    assert_eq!(site.stats()["total"], 0);
}
