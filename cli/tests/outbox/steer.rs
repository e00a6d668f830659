//! `cancel`, `run-now`, `pause`, `resume` and `prune`

use crate::support::{Site, UNKNOWN_ID, assert_has, column};

on_every_backend!(
    cancel_removes_one_job,
    run_now_makes_a_job_due,
    a_pause_holds_until_resumed,
    prune_forgets_old_keys_of_finished_jobs
);

fn cancel_removes_one_job(site: &Site) {
    let (gone, kept) = (site.put("mail a"), site.put("mail b"));
    assert_eq!(
        site.outbox("cancel").arg(&gone).ok(),
        format!("cancelled {gone}\n")
    );
    assert_has(&site.outbox("cancel").arg(&gone).fails(1), "no job");
    assert_eq!(column(&site.jobs(), "id"), [kept]);
}

fn run_now_makes_a_job_due(site: &Site) {
    let id = site.put("mail hello --delay 1h");
    assert_eq!(site.work("mail --once", "cat").ok(), "");
    assert_eq!(
        site.outbox("run-now").arg(&id).ok(),
        format!("{id} is due\n")
    );
    assert_eq!(site.work("mail --once", "cat").ok(), "hello");
    assert_has(&site.outbox("run-now").arg(UNKNOWN_ID).fails(1), "no job");
}

fn a_pause_holds_until_resumed(site: &Site) {
    site.put("mail hello");
    assert_eq!(site.outbox("pause mail").ok(), "paused mail\n");
    assert_eq!(site.outbox("pause mail").ok(), "mail was paused already\n");
    assert_eq!(site.work("mail --once", "cat").ok(), "");
    assert_eq!(site.outbox("resume mail").ok(), "resumed mail\n");
    assert_eq!(site.outbox("resume mail").ok(), "mail was not paused\n");
    assert_eq!(site.work("mail --once", "cat").ok(), "hello");
}

fn prune_forgets_old_keys_of_finished_jobs(site: &Site) {
    let (done, queued) = (site.put("mail a --key a"), site.put("text b --key b"));
    site.work("mail --once", "true").ok();
    assert_eq!(
        site.outbox("prune --older-than 30d --json").ok(),
        "{\"pruned\":0}\n"
    );
    assert_eq!(site.put("mail a --key a"), done);
    assert_eq!(site.outbox("prune --older-than 0s").ok(), "pruned 1 key\n");
    assert_ne!(site.put("mail a --key a"), done);
    assert_eq!(site.put("text b --key b"), queued);
}
