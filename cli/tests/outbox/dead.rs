//! `dead`

use crate::support::{Site, UNKNOWN_ID, assert_has, column};

on_every_backend!(
    a_dead_letter_keeps_its_job,
    ids_are_replayed_or_purged,
    a_dead_letter_is_found_by_its_job_or_its_key,
    filters_choose_what_is_swept
);

/// Makes the dead letters `a`, `b` and `c`, in that order.
fn fill(site: &Site) {
    site.put("mail a --group acme");
    site.put("mail b");
    site.put("text c --group acme");
    site.kill_all("mail");
    site.kill_all("text");
}

fn dead_payloads(site: &Site, filter: &str) -> String {
    column(
        &site.outbox("dead list --json").words(filter).objects(),
        "payload",
    )
    .concat()
}

fn a_dead_letter_keeps_its_job(site: &Site) {
    let job = site.put("mail hello --schema-version 2 --header a=b");
    site.work("mail --schema-version 2 --once", "echo no >&2; exit 65")
        .ok();
    let letter = site.outbox("dead list --json").object();
    let id = letter["id"].as_str().unwrap();
    let fields: Vec<_> = letter
        .as_object()
        .unwrap()
        .keys()
        .map(String::as_str)
        .collect();
    assert_eq!(
        fields.join(" "),
        "attempts before coalescing_key created_at cursor delivery died_at due_at expires_at group \
         headers id job_id lapses last_error name ordering_key payload priority reason \
         schema_version step workflow"
    );
    assert_eq!(
        [&letter["job_id"], &letter["reason"]],
        [&*job, "no (exit status: 65)"]
    );
    assert_eq!([&letter["schema_version"], &letter["attempts"]], [2, 1]);
    assert_eq!(site.outbox("dead show --json").arg(id).object(), letter);
    assert_eq!(site.outbox("dead show --payload").arg(id).ok(), "hello");
    assert_has(&site.outbox("dead show").arg(id).ok(), &job);
    assert_has(&site.outbox("dead list").ok(), "no (exit status: 65)");

    assert_eq!(
        site.outbox("dead replay").arg(id).ok(),
        "replayed 1 dead letter\n"
    );
    let replayed = site.outbox("show --json").arg(job).object();
    assert_eq!([&replayed["schema_version"], &replayed["attempts"]], [2, 0]);
}

fn a_dead_letter_is_found_by_its_job_or_its_key(site: &Site) {
    let (job, _) = (site.put("mail a --key a"), site.put("mail b --key b"));
    site.put("mail c --key c");
    assert_has(&site.outbox("dead show --key a").fails(1), "no dead letter");
    site.kill_all("mail");
    for which in [&*job, "--key a"] {
        assert_eq!(site.outbox("dead show --payload").words(which).ok(), "a");
    }
    for which in [&*job, "--key b"] {
        let replayed = site.outbox("dead replay").words(which).ok();
        assert_eq!(replayed, "replayed 1 dead letter\n");
    }
    assert_has(&site.outbox("dead replay --key b").fails(1), "\"b\"");
    assert_eq!(dead_payloads(site, ""), "c");
    site.outbox("dead purge --key c").ok();
    assert_eq!(dead_payloads(site, ""), "");
    assert_eq!(column(&site.jobs(), "payload"), ["b", "a"]);
}

fn ids_are_replayed_or_purged(site: &Site) {
    fill(site);
    let ids = column(&site.dead_letters(), "id");
    assert_eq!(
        site.outbox("dead purge").arg(&ids[0]).ok(),
        "purged 1 dead letter\n"
    );
    let replay = site
        .outbox("dead replay")
        .arg(UNKNOWN_ID)
        .arg(&ids[1])
        .start()
        .exits(1);
    assert_eq!(replay.stdout(), "replayed 1 dead letter\n");
    assert_has(&replay.stderr(), UNKNOWN_ID);
    site.outbox("dead purge").arg(&ids[1]).start().exits(1);
    assert_eq!(dead_payloads(site, ""), "a");
    assert_eq!(column(&site.jobs(), "payload"), ["b"]);
}

fn filters_choose_what_is_swept(site: &Site) {
    fill(site);
    let cursor = &column(&site.dead_letters(), "cursor")[0];
    assert_eq!(
        dead_payloads(site, &format!("--cursor {cursor} --limit 1")),
        "b"
    );
    assert_eq!(dead_payloads(site, "--name mail"), "ba");
    assert_eq!(dead_payloads(site, "--group acme --older-than 0s"), "ca");
    assert_eq!(dead_payloads(site, "--older-than 1h"), "");

    assert_eq!(
        site.outbox("dead purge --older-than 1h --yes").ok(),
        "purged 0 dead letters\n"
    );
    assert_eq!(
        site.outbox("dead purge --name mail --group acme -y --json")
            .ok(),
        "{\"purged\":1}\n"
    );
    assert_eq!(
        site.outbox("dead replay --group acme --json").ok(),
        "{\"replayed\":1}\n"
    );
    assert_eq!(dead_payloads(site, ""), "b");
    site.kill_all("text");
    assert_eq!(
        site.outbox("dead replay --all").ok(),
        "replayed 2 dead letters\n"
    );
    assert_eq!(site.stats()["available"], 2);
}

#[test]
fn a_purge_by_filter_needs_yes_without_a_terminal() {
    let site = Site::sqlite().migrated();
    fill(&site);
    for filter in ["--all", "--name mail", "--group acme", "--older-than 0s"] {
        assert_has(
            &site
                .outbox("dead purge")
                .words(filter)
                .input("y\n")
                .fails(2),
            "--yes",
        );
    }
    site.outbox("dead purge --yes").fails(2);
    site.outbox("dead replay").fails(2);
    site.outbox("dead purge --all --yes")
        .arg(UNKNOWN_ID)
        .fails(2);
    assert_eq!(site.stats()["dead"], 3);
}
