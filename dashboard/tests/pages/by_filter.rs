//! Actions on all that match a filter.

use std::sync::{Arc, Mutex};

use outbox::prelude::*;
use outbox::worker::Route;

use crate::support::{Backend, DAY, MINUTE, Server, Site, assert_has};

fn a_cancel_takes_what_was_counted_and_nothing_later(backend: Backend) {
    let site = Site::new(backend);
    let server = Server::new(&site.store);
    let job = || NewJob::new("mail", "").group("acme");
    let running = site.put(job());
    site.lease("mail");
    let other = site.put(NewJob::new("sms", "").group("other"));
    for filter in ["name=mail", "group=acme"] {
        site.store.put_all(vec![job(); 1100]).unwrap();
        let question = server.ask(&format!("action=cancel&scope=filter&{filter}"));
        assert_eq!(question.between("<h1>", "</h1>"), ["Cancel 1,100 jobs?"]);
        let later = site.put(job());
        assert_eq!(server.act(&question.form()), "Cancelled 1,100 jobs.");
        assert_eq!(server.page("jobs").jobs(), [later, other, running]);
        let _ = site.store.cancel(later, false).unwrap();
    }
}

fn a_few_jobs_are_the_very_ones_that_were_counted(backend: Backend) {
    let site = Site::new(backend);
    let server = Server::new(&site.store);
    let counted = site.put(NewJob::new("mail", "").due(DAY));
    let [first, second] = [(); 2].map(|()| site.put(NewJob::new("mail", "")));
    let question = server.ask("action=cancel&scope=filter&state=scheduled");
    let _ = site.store.reschedule(first, MINUTE).unwrap();
    assert_eq!(
        server.act(&question.form()),
        format!("Cancelled job {counted}.")
    );

    site.lease("mail");
    let ticked = format!("action=release&id={first}&id={second}");
    let questions = ["action=release&scope=filter", &ticked].map(|form| server.ask(form));
    let _ = site.store.cancel(second, true).unwrap();
    site.clock.advance(MINUTE);
    site.lease("mail");
    for question in questions {
        assert_has(&server.act(&question.form()), "Nothing was changed");
    }
    assert_eq!(site.counts().processing, 1);
}

fn many_jobs_are_no_more_than_were_counted(backend: Backend) {
    let site = Site::new(backend);
    let server = Server::new(&site.store);
    for filter in ["name=mail", "state=available"] {
        let replayed = site.bury(NewJob::new("mail", "no"), "mail");
        let counted = site
            .store
            .put_all(vec![NewJob::new("mail", ""); 101])
            .unwrap();
        let question = server.ask(&format!("action=cancel&scope=filter&{filter}"));
        site.clock.advance(MINUTE);
        site.store.replay_job(replayed).unwrap();
        // A job that has fallen due does not even take the place of one that has left.
        if filter == "state=available" {
            let _ = site.store.cancel(counted[0].id, false).unwrap();
        }
        assert_has(&server.act(&question.form()), "Cancelled 10");
        assert_eq!(server.page("jobs").jobs(), [replayed]);
        site.finish("mail");
    }
}

fn a_purge_takes_what_was_counted_and_nothing_later(backend: Backend) {
    let site = Site::new(backend);
    let server = Server::new(&site.store);
    let bury = |name| site.bury(NewJob::new(name, name).group(name), name);
    let other = bury("sms");
    for filter in ["name=mail", "group=mail", "error=ail", "pattern=mail"] {
        bury("mail");
        let question = server.ask(&format!("action=purge&scope=filter&{filter}"));
        assert_eq!(question.between("<h1>", "</h1>"), ["Purge 1 dead letter?"]);
        let later = bury("mail");
        assert_eq!(server.act(&question.form()), "Purged 1 dead letter.");
        assert_eq!(server.page("dead").jobs(), [later, other]);
        server.agree("action=purge&scope=filter&name=mail");
    }

    // A letter that grows old enough while the question is open was not counted either.
    site.clock.advance(MINUTE * 10);
    let young = bury("mail");
    let question = server.ask("action=purge&scope=filter&older_than=5m");
    site.clock.advance(MINUTE * 10);
    assert_eq!(server.act(&question.form()), "Purged 1 dead letter.");
    assert_eq!(server.page("dead").jobs(), [young]);
}

fn a_replay_by_error_keeps_the_order_of_a_key(backend: Backend) {
    let site = Site::new(backend);
    let payloads = Vec::from_iter((1000..1120).map(|number| format!("timeout {number}")));
    let job = |payload: &String| NewJob::new("mail", payload.clone()).ordering_key("k");
    site.store.put_all(payloads.iter().map(job)).unwrap();
    site.bury(NewJob::new("mail", "refused"), "mail");

    let said = Server::new(&site.store).agree("action=replay&scope=filter&pattern=timeout+%23");
    assert_eq!(
        said,
        ["Replay 120 dead letters?", "Replayed 120 dead letters."]
    );
    let seen = Arc::new(Mutex::new(Vec::new()));
    let log = Arc::clone(&seen);
    let worker = site.worker().handle("mail", move |payload, _| {
        log.lock()
            .unwrap()
            .push(String::from_utf8(payload.to_vec())?);
        Ok(())
    });
    worker.build().unwrap().run_due().unwrap();
    assert_eq!(*seen.lock().unwrap(), payloads);
    assert_eq!(site.counts().dead, 1);
}

fn jobs_are_moved_and_released_by_filter(backend: Backend) {
    let site = Site::new(backend);
    site.put(NewJob::new("sync", "bad").ordering_key("k"));
    site.put(NewJob::new("sync", "").ordering_key("k"));
    site.fail(Route::raw("sync").hold_key());
    site.store
        .put_all(vec![NewJob::new("mail", ""); 121])
        .unwrap();
    site.lease("mail");
    let server = Server::new(&site.store);
    let agree = |form: &str| server.agree(&format!("scope=filter&action={form}"));

    let said = agree("reschedule&name=mail&when=1d");
    assert_eq!(said, ["Reschedule 120 jobs?", "Rescheduled 120 jobs."]);
    assert_eq!(site.counts().scheduled, 120);
    assert_eq!(agree("release&when=1d")[0], "Release 1 job?");
    assert_eq!(agree("run_now&name=mail")[0], "Run 120 jobs?");
    assert_eq!(site.counts().available, 121);
    assert_eq!(agree("run_now&state=stopped")[0], "Run 1 job?");
    assert_eq!((site.counts().available, site.counts().blocked), (122, 1));
}

fn old_keys_are_counted_and_forgotten(backend: Backend) {
    let site = Site::new(backend);
    let job = |name, key: &str| NewJob::new(name, "").unique_key(key);
    site.store
        .put_all((0..1100).map(|it| job("mail", &it.to_string())))
        .unwrap();
    site.put(job("sms", "queued"));
    site.clock.advance(DAY * 2);
    site.put(job("mail", "young"));
    site.finish("mail");

    let said = Server::new(&site.store).agree("action=prune_keys&older_than=1d");
    assert_eq!(said, ["Forget 1,100 keys?", "Forgot 1,100 keys."]);
    assert!(site.store.put(job("mail", "7")).unwrap().created);
    assert!(!site.store.put(job("mail", "young")).unwrap().created);
}

on_every_backend!(
    a_cancel_takes_what_was_counted_and_nothing_later,
    a_few_jobs_are_the_very_ones_that_were_counted,
    many_jobs_are_no_more_than_were_counted,
    a_purge_takes_what_was_counted_and_nothing_later,
    a_replay_by_error_keeps_the_order_of_a_key,
    jobs_are_moved_and_released_by_filter,
    old_keys_are_counted_and_forgotten,
);
