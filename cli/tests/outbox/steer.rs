//! `cancel`, `run-now`, `reschedule`, `release`, `pause`, `resume`, `prune` and `forget`

use crate::support::{Site, UNKNOWN_ID, UNTIL_GO, assert_has, column};

on_every_backend!(
    cancel_removes_one_job,
    run_now_makes_a_job_due,
    reschedule_moves_a_job_either_way,
    release_ends_a_lease,
    forget_frees_one_key,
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

fn reschedule_moves_a_job_either_way(site: &Site) {
    let id = site.put("mail hello --expires-at 2998-01-01T00:00Z");
    let reschedule = |words| site.outbox("reschedule").arg(&id).words(words);
    let later = reschedule("--at 2999-01-31T09:00Z").start().exits(0);
    assert_eq!(
        later.stdout(),
        format!("{id} is due at 2999-01-31T09:00:00.000Z\n")
    );
    assert_has(&later.stderr(), "will not start");
    assert_eq!(site.job(&id)["due_at"], "2999-01-31T09:00:00.000Z");
    assert_eq!(site.work("mail --once", "cat").ok(), "");

    for words in ["", "--delay 1s --at 2999-01-31T09:00Z"] {
        let refusal = reschedule(words).fails(2);
        assert!(
            refusal.contains("--delay") && refusal.contains("--at"),
            "{refusal}"
        );
    }
    assert_eq!(reschedule("--delay 0s").start().exits(0).stderr(), "");
    assert_eq!(site.work("mail --once", "cat").ok(), "hello");
    assert_has(&reschedule("--delay 0s").fails(1), "no job");
}

fn release_ends_a_lease(site: &Site) {
    let id = site.put("mail hello");
    assert_has(&site.outbox("release").arg(&id).fails(1), "not running");
    let worker = site.work("mail --once --lease 1h", UNTIL_GO).start();
    site.wait_for("started");
    drop(worker);
    assert_has(
        &site.outbox("reschedule --delay 0s").arg(&id).fails(1),
        "outbox release",
    );

    assert_eq!(
        site.outbox("release").arg(&id).ok(),
        format!("released {id}\n")
    );
    assert_eq!(site.work("mail --once", "echo $OUTBOX_ATTEMPT").ok(), "1\n");
    assert_has(&site.outbox("release").arg(&id).fails(1), "no job");
}

fn forget_frees_one_key(site: &Site) {
    let (forgotten, kept) = (site.put("mail a --key a"), site.put("mail b --key b"));
    assert_eq!(site.outbox("forget --key a").ok(), "forgot a\n");
    assert_has(&site.outbox("forget --key a").fails(1), "not known");
    assert_ne!(site.put("mail other --key a"), forgotten);
    assert_eq!(site.put("mail b --key b"), kept);
    assert_eq!(site.stats()["total"], 3);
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
