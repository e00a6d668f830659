//! `policy`, pauses with a group or an end, and what `stats` and `work` make of them.

use serde_json::{Value, json};

use crate::support::{Site, UNTIL_GO, assert_has, column, eventually};

on_every_backend!(
    a_policy_changes_only_in_what_is_given,
    once_leaves_held_jobs_and_until_empty_waits_for_them,
    a_pause_can_have_a_group_and_an_end
);

/// A table with one space between its cells, and `|` after each row.
fn table(site: &Site, words: &str) -> String {
    let row = |line: &str| Vec::from_iter(line.split_whitespace()).join(" ") + "|";
    site.outbox(words).ok().lines().map(row).collect()
}

fn held_by(site: &Site) -> Value {
    site.stats()["kinds"][0]["held_by"].take()
}

fn a_policy_changes_only_in_what_is_given(site: &Site) {
    let set = |words: &str| site.outbox("policy set").words(words).ok();
    let list = || site.outbox("policy list --json").objects();
    let all = "m.* --concurrency 8 --rate 10/1s --burst 5 --group-concurrency 2 --group-rate 6/1h";
    assert_eq!(set(all), "changed the policy of m.*\n");
    assert_eq!(set(all), "the policy of m.* was so already\n");
    set("m.* --fair --group a\u{202e} --group-concurrency 7");
    let mut expected = json!({
        "names": "m.*", "concurrency": 8, "rate": "10/1s", "burst": 5, "fair": true,
        "group_concurrency": 2, "group_rate": "6/1h", "history": null, "history_payload": null,
        "overrides": [{"group": "a\u{202e}", "group_concurrency": 7, "group_rate": null}],
    });
    assert_eq!(list(), [expected.clone()]);
    let rows = r"|m.* 8 10/1s 5 yes (each) 2 6/1h - -|m.* a\u{202e} 7 -|";
    assert_has(&table(site, "policy list"), rows);

    set("m.* --rate off --burst off --no-fair --group a\u{202e} --group-concurrency off");
    [expected["rate"], expected["burst"]] = [Value::Null, Value::Null];
    [expected["fair"], expected["overrides"]] = [json!(false), json!([])];
    assert_eq!(list(), [expected]);

    set("m.send --fair");
    let clear = || site.outbox("policy clear m.*").ok();
    assert_eq!(clear(), "cleared the policy of m.*\n");
    assert_eq!(clear(), "m.* had no policy of its own\n");
    assert_eq!(column(&list(), "names"), ["m.send"]);
}

fn once_leaves_held_jobs_and_until_empty_waits_for_them(site: &Site) {
    let set = |words: &str| site.outbox("policy set mail").words(words).ok();
    site.outbox("put mail --lines -").input("a\nb\nc\nd").ok();
    set("--concurrency 1");
    let holder = site.work("mail --once", UNTIL_GO).start();
    site.wait_for("started");
    assert_eq!(site.work("mail --once", "cat").ok(), "");
    assert_eq!(held_by(site), "concurrency");
    holder.signal(rustix::process::Signal::TERM);
    site.outbox("pause mail").ok();
    site.write("go", "");
    holder.exits(0);
    site.outbox("resume mail").ok();

    set("--rate 1/1h");
    let mut patient = site.work("mail --until-empty", "cat").start();
    eventually("the one permit is used", || site.stats()["total"] == 2);
    assert_eq!(site.work("mail --once", "cat").ok(), "");
    assert_has(&table(site, "stats"), "s rate|(all)");
    site.assert_unharmed(2);
    assert!(patient.is_alive());
    set("--rate off");
    assert_eq!(patient.exits(0).stdout(), "bcd");
}

fn a_pause_can_have_a_group_and_an_end(site: &Site) {
    let say = |words: &str| site.outbox(words).ok().trim_end().to_owned();
    let large = site.outbox("put mail --lines - --group large");
    large.input("a\nb\nc").ok();
    site.outbox("put mail --lines -").input("d\ne").ok();
    site.put("text f --group small\u{202e}");
    assert_eq!(
        [say("pause mail --group large"), say("pause text --for 2h")],
        ["paused mail in the group large", "paused text for 2h"]
    );

    let mut stats = site.stats();
    let end = stats["pauses"][1]["ends_at"].take();
    assert!(end.as_str() > stats["observed_at"].as_str());
    let pauses = json!([
        {"name": "mail", "scope": "group", "group": "large", "ends_at": null},
        {"name": "text", "scope": "name", "group": null, "ends_at": null},
    ]);
    assert_eq!(stats["pauses"], pauses);
    assert_eq!(
        column(stats["kinds"].as_array().unwrap(), "held_by"),
        ["group_pause", "pause"]
    );
    let rows = "|mail large when resumed|text (all) in 1h 5";
    assert_has(&table(site, "stats"), rows);

    let groups = |words: &str| {
        let rows = site
            .outbox("stats --by-group --json")
            .words(words)
            .objects();
        let brief = |row: &Value| json!([row["group"], row["available"], row["held_by"]]);
        Vec::from_iter(rows.iter().map(brief))
    };
    let expected = [
        json!(["large", 3, "group_pause"]),
        json!([null, 2, null]),
        json!(["small\u{202e}", 1, "pause"]),
    ];
    assert_eq!(groups(""), expected);
    assert_eq!(groups("--limit 1"), expected[..1]);
    assert_eq!(groups("--name text"), expected[2..]);
    let rows = table(site, "stats --by-group");
    for row in [
        "group_pause|(none) 2 0 0 0 0 ",
        r"-|small\u{202e} 1 0 0 0 0 ",
    ] {
        assert_has(&rows, row);
    }

    for (words, answer) in [
        ("resume mail", "mail was not paused"),
        ("resume mail --group=", "mail with no group was not paused"),
    ] {
        assert_eq!(say(words), answer);
    }
    assert_eq!(site.work("mail --once", "cat").ok(), "de");
    let resumed = say("resume mail --group large");
    assert_eq!(resumed, "resumed mail in the group large");
    assert_eq!(site.work("mail --once", "cat").ok(), "abc");
    say("pause text --for 200ms");
    assert_eq!(site.work("text --until-empty", "cat").ok(), "f");
    assert_eq!(site.stats()["pauses"], json!([]));
}

#[test]
fn a_mistake_names_its_fix_and_changes_nothing() {
    let site = Site::sqlite().migrated();
    for (words, status, fix) in [
        ("policy set m", 2, "--concurrency, --rate or --history"),
        ("policy set m --concurrency 0", 2, "give 1 or more"),
        ("policy set m --burst -1", 2, "1 or more"),
        ("policy set m --group-concurrency 4294967296", 2, "at most"),
        ("policy set m --rate 10", 2, "no period; write it as 10/1s"),
        ("policy set m --rate 0/1s", 2, "give 1 or more"),
        ("policy set m --group-rate -1/1s", 2, "write it as 10/1s"),
        ("policy set m --group g --rate 1/1s", 2, "--group-rate"),
        ("policy set m --fair --no-fair", 2, "cannot be used with"),
        ("policy set outbox.fanout --fair", 1, "name the jobs"),
        ("pause m --for 0s", 2, "outbox resume"),
        ("pause m --for -5s", 2, "such as 30s"),
        ("pause m --for 9000years", 1, "shorten it"),
        ("stats --name m", 2, "--by-group"),
        ("stats --limit 10", 2, "--by-group"),
        ("stats --prometheus --name m", 2, "cannot be used with"),
        ("stats --by-group --limit 0", 2, "from 1 to 1000"),
        ("stats --by-group --limit 1001", 1, "the limit is 1000"),
    ] {
        assert_has(&site.outbox(words).fails(status), fix);
    }
    assert_eq!(site.outbox("policy list --json").ok(), "");
    assert_eq!(site.stats()["paused_names"], json!([]));
}

#[test]
fn format_1_keeps_what_it_had_and_asks_for_a_migration_for_the_rest() {
    let site = Site::sqlite();
    let format_1 = include_bytes!("../../../storage-sqlite/tests/fixtures/format-1.db");
    site.write("outbox.db", format_1);
    site.put("fresh hello");
    assert_eq!(site.outbox("pause fresh").ok(), "paused fresh\n");
    let stats = table(&site, "stats");
    assert_has(&stats, "DEAD OLDEST AVAILABLE|");
    assert_has(&stats, "|paused: fresh|");
    assert_eq!(site.stats()["pauses"], json!([]));
    assert_eq!(site.outbox("resume fresh").ok(), "resumed fresh\n");

    for words in [
        "policy set fresh --fair",
        "policy list",
        "policy clear fresh",
        "pause fresh --for 1h",
        "pause fresh --group g",
        "resume fresh --group g",
        "stats --by-group",
    ] {
        assert_has(&site.outbox(words).fails(1), "outbox migrate");
    }
    site.migrated().outbox("policy set fresh --fair").ok();
}
