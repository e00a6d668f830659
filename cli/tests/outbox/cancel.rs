//! `cancel` by filter

use crate::support::{Site, UNKNOWN_ID, UNTIL_GO, assert_has, column, numbers};

on_every_backend!(
    filters_choose_what_is_cancelled,
    it_goes_on_past_one_batch_and_leaves_running_jobs
);

fn filters_choose_what_is_cancelled(site: &Site) {
    for (filter, left) in [
        ("--name mail", "dc"),
        ("--group acme", "db"),
        ("--name mail --group acme", "dcb"),
        ("--name mail --name text", "d"),
        ("--name mail --name call --group acme --group globex", "cb"),
        ("--name other", "dcba"),
    ] {
        site.put("mail a --group acme");
        site.put("mail b --delay 1h");
        site.put("text c --group acme");
        site.put("call d --group globex");
        let report = site.outbox("cancel --yes --json").words(filter).object();
        assert_eq!(report["cancelled"], 4 - left.len(), "{filter}");
        assert_eq!(column(&site.jobs(), "payload").concat(), left, "{filter}");
        site.outbox("cancel -y --name mail --name text --name call")
            .ok();
    }
}

fn it_goes_on_past_one_batch_and_leaves_running_jobs(site: &Site) {
    site.outbox("put mail --lines -").input(numbers(1201)).ok();
    let _worker = site.work("mail --timeout 1h", UNTIL_GO).start();
    site.wait_for("started");
    let cancel = site.outbox("cancel --name mail --yes").start().exits(0);
    assert_eq!(cancel.stdout(), "cancelled 1200 jobs\n");
    assert_has(&cancel.stderr(), "1 running job left");
    assert_eq!(column(&site.jobs(), "state"), ["processing"]);
}

#[test]
fn it_needs_a_filter_and_without_a_terminal_yes() {
    let site = Site::sqlite().migrated();
    site.put("mail hello");
    assert_has(
        &site.outbox("cancel --name mail").input("y\n").fails(2),
        "--yes",
    );
    assert_has(&site.outbox("cancel --yes").fails(2), "--name");
    assert_has(
        &site.outbox("cancel --name mail --yes --force").fails(2),
        "--force",
    );
    site.outbox("cancel --name mail --yes")
        .arg(UNKNOWN_ID)
        .fails(2);
    assert_eq!(site.stats()["total"], 1);
}
