//! `put --expires-in` and `--expires-at`

use crate::support::{Site, assert_has, column, numbers};

on_every_backend!(
    an_expiry_is_shown_and_passed_on,
    an_expired_job_dies_or_is_dropped
);

fn an_expiry_is_shown_and_passed_on(site: &Site) {
    const EXPIRY: &str = "2999-01-31T09:00:00.000Z";
    let id = site.put(&format!("code a --expires-at {EXPIRY}"));
    for command in ["show", "show --json", "find", "find --json"] {
        assert_has(&site.outbox(command).arg(&id).ok(), EXPIRY);
    }
    assert_has(&site.outbox("list").ok(), "EXPIRES");
    let worked = site.work("code --once", "printf $OUTBOX_EXPIRES_AT").ok();
    assert_eq!(worked, EXPIRY);

    site.outbox("put code --lines - --expires-in 1h")
        .input(numbers(2))
        .ok();
    let jobs = site.jobs();
    assert_eq!(jobs.len(), 2);
    for job in jobs {
        let time = |field: &str| humantime::parse_rfc3339(job[field].as_str().unwrap()).unwrap();
        assert!(time("expires_at") > time("created_at"), "{job}");
    }
}

fn an_expired_job_dies_or_is_dropped(site: &Site) {
    site.outbox("policy set code --history 1h").ok();
    let dead = site.put("code a --expires-at 2001-01-01T00:00Z");
    let dropped = site.put("code b --expires-at 2001-01-01T00:00Z --drop-expired");
    assert_eq!(site.work("code --until-empty", "cat").ok(), "");

    let letters = site.dead_letters();
    assert_eq!(column(&letters, "job_id"), [&*dead]);
    assert!(column(&letters, "reason")[0].starts_with("expired"));
    let history = site.outbox("history --json").objects();
    assert_eq!(column(&history, "outcome"), ["expired"; 2]);
    assert_has(&site.outbox("show").arg(dead).fails(1), "is dead letter");
    assert_has(&site.outbox("show").arg(dropped).fails(1), "it expired at");
}
