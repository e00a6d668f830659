//! `list` and `show`

use crate::support::{Site, UNKNOWN_ID, assert_has, column, numbers};

on_every_backend!(cursors_walk_the_whole_queue, filters_narrow_it);

fn cursors_walk_the_whole_queue(site: &Site) {
    site.outbox("put mail --lines -").input(numbers(25)).ok();
    let all = site.jobs();
    let newest_first: Vec<_> = (0..25).rev().map(|number| number.to_string()).collect();
    assert_eq!(column(&all, "payload"), newest_first);
    assert_eq!(site.outbox("list --json").objects(), all[..10]);
    assert_eq!(site.outbox("list --json --limit 0").objects(), all[..10]);
    assert_eq!(site.outbox("list --json --limit 1000").objects(), all);

    let cursors = column(&all, "cursor");
    site.outbox("cancel").arg(&column(&all, "id")[6]).ok();
    let from = |words: &str| {
        site.outbox("list --json --cursor")
            .arg(&cursors[6])
            .words(words)
    };
    assert_eq!(from("--limit 7").objects(), all[7..14]);
    assert_eq!(from("--all").objects(), all[7..]);

    let table = site.outbox("list --limit 3").start().exits(0);
    assert_eq!(table.stdout().lines().count(), 4);
    assert_has(&table.stderr(), &format!("--cursor {}", cursors[2]));
    assert_has(
        &site.outbox("dead list --cursor").arg(&cursors[0]).fails(1),
        "other listing",
    );
    assert_has(&site.outbox("list --cursor job.1").fails(2), "not a cursor");
}

fn filters_narrow_it(site: &Site) {
    site.put("mail a --group acme --ordering-key k");
    site.put("mail b --schema-version 2 --ordering-key k");
    site.put("text c --group acme --delay 1h");
    for (filter, expected) in [
        ("--name mail", "ba"),
        ("--name mail --schema-version 2", "b"),
        ("--name mai%", ""),
        ("--group acme", "ca"),
        ("--group acme --name text", "c"),
        ("--ordering-key k", "ba"),
        ("--state available", "a"),
        ("--state blocked", "b"),
        ("--state scheduled", "c"),
        ("--state processing", ""),
        ("--before 2999-01-01T00:00Z", "cba"),
        ("--before 2001-01-01T00:00Z", ""),
    ] {
        let jobs = site.outbox("list --json").words(filter).objects();
        assert_eq!(column(&jobs, "payload").concat(), expected, "{filter}");
    }
}

#[test]
fn tables_are_aligned_with_relative_times() {
    let site = Site::sqlite().migrated();
    site.put("漢字 first --delay 3h30m");
    site.put(&format!("a.longer.name {}", "x".repeat(1000)));
    // A wide character takes two columns.
    let table = site.outbox("list").ok().replace("漢字", "wide");
    let [header, second, first] = table.lines().collect::<Vec<_>>()[..] else {
        panic!("{table}")
    };
    assert_eq!(header.find("STATE"), first.find("scheduled"));
    assert_eq!(header.find("STATE"), second.find("available"));
    assert_eq!(header.find("DUE"), first.find("in 3h 2"));
    assert_has(second, "s ago");
    assert!(
        second.ends_with(&format!(" {}…", "x".repeat(60))),
        "{second}"
    );
}

#[test]
fn a_long_table_has_every_row() {
    let site = Site::sqlite().migrated();
    site.outbox("put mail --lines -").input(numbers(2001)).ok();
    let table = site.outbox("list --all").ok();
    let headers = table.lines().filter(|line| line.starts_with("ID ")).count();
    assert_eq!((headers, table.lines().count()), (3, 2004));
}

#[test]
fn show_prints_every_field() {
    let site = Site::sqlite().migrated();
    let id = site.put("mail hello --group acme --header a=b --at 2999-01-31T09:00Z");
    let shown = site.outbox("show").arg(id.to_uppercase()).ok();
    for line in [
        &*id,
        "scheduled",
        "acme",
        "a=b",
        "2999-01-31T09:00:00.000Z (in ",
        "hello",
    ] {
        assert_has(&shown, line);
    }
    assert_has(&site.outbox("show").arg(UNKNOWN_ID).fails(1), "no job");
    assert_has(&site.outbox("show --key k").fails(1), "no job");
    assert_has(&site.outbox("show 17").fails(2), "not a job id");
}
