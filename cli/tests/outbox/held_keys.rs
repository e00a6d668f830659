//! `work --hold-key`

use serde_json::json;

use crate::support::{Site, assert_fields, assert_has, column, unaligned};

on_every_backend!(
    a_stopped_job_is_shown_as_such,
    run_now_or_cancel_frees_the_key,
    a_job_with_no_ordering_key_still_dies
);

/// Gives the stopped job and the one behind it.
fn stop(site: &Site) -> [String; 2] {
    let ids = ["a", "b"].map(|it| site.put(&format!("mail {it} --ordering-key k")));
    let worker = site.work("mail --hold-key --once", "cat; echo bounced >&2; exit 65");
    assert_eq!(worker.ok(), "a");
    ids
}

fn a_stopped_job_is_shown_as_such(site: &Site) {
    let [stopped, behind] = stop(site);
    for (id, blocker) in [(&stopped, "stopped"), (&behind, "ordering_key")] {
        let expected = json!({"state": "blocked", "blocked_by": blocker, "awaited_steps": null});
        assert_fields(&site.job(id), &expected);
        assert_fields(&site.outbox("find --json").arg(id).object(), &expected);
    }
    for command in ["show", "find"] {
        let shown = unaligned(&site.outbox(command).arg(&stopped).ok());
        for part in ["is stopped", "due never", "bounced"] {
            assert_has(&shown, part);
        }
    }
    let table = unaligned(&site.outbox("list").ok());
    for part in [
        "DUE BLOCKED BY PAYLOAD",
        "never stopped a",
        "ordering key b",
    ] {
        assert_has(&table, part);
    }

    let (stats, counts) = (site.stats(), json!({"blocked": 2, "stopped": 1, "dead": 0}));
    assert_fields(&stats, &counts);
    assert_fields(&stats["kinds"][0], &counts);
    assert_has(&site.outbox("stats").ok(), "stopped: 1 job of mail v1\n");
    assert_has(
        &site.outbox("stats --prometheus").ok(),
        "outbox_stopped_jobs{name=\"mail\",schema_version=\"1\"} 1\n",
    );
}

fn run_now_or_cancel_frees_the_key(site: &Site) {
    for (command, ran) in [("run-now", "ab"), ("cancel", "b")] {
        let [stopped, _] = stop(site);
        site.outbox(command).arg(stopped).ok();
        assert_eq!(site.work("mail --until-empty", "cat").ok(), ran);
    }
}

fn a_job_with_no_ordering_key_still_dies(site: &Site) {
    site.put("mail a");
    site.work("mail --hold-key --once", "exit 65").ok();
    assert_eq!(column(&site.dead_letters(), "payload"), ["a"]);
}
