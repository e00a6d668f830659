//! What the overview says about why work is stuck.

use outbox::prelude::*;
use outbox::worker::{Route, Worker};
use outbox::{Pause, PolicyChange, Rate};

use crate::support::{Backend, MINUTE, Server, Site, assert_lacks};

/// A worker for `name` that is listed, and has run what was due.
fn listed_worker(site: &Site, name: &str) -> Worker {
    let mut worker = site.worker().handle(name, |_, _| Ok(())).build().unwrap();
    worker.run_due().unwrap();
    worker
}

fn a_missing_worker_is_explained(backend: Backend) {
    let site = Site::new(backend);
    let server = Server::new(&site.store);
    server.shows("", "No jobs and no workers");

    site.put(NewJob::new(("mail", 2), ""));
    server.shows(
        "",
        "No live worker takes this kind, which has 1 job due. Start one",
    );
    let _worker = listed_worker(&site, "mail");
    server.shows(
        "",
        "Workers take version 1 of this name, but not version 2.",
    );

    site.put(NewJob::new("mail", ""));
    server.shows("workers", "live");
    site.clock.advance(MINUTE * 5);
    server.shows("", "was seen 5m ago.");
    server.shows("", "Oldest wait 5m");
    server.shows("workers", "gone");
}

fn each_pause_and_limit_is_explained(backend: Backend) {
    let site = Site::new(backend);
    let names = ["a", "b", "c", "d", "e", "f", "g"];
    let _workers = names.map(|name| listed_worker(&site, name));
    let rate: Rate = "1/1h".parse().unwrap();
    for change in [
        PolicyChange::new("c*").concurrency(9),
        PolicyChange::new("c").concurrency(1),
        PolicyChange::new("d*").rate(rate),
        PolicyChange::new("f").group_concurrency(1),
        PolicyChange::new("g").group_rate(rate),
    ] {
        site.store.set_policy(change).unwrap();
    }
    for name in names.repeat(3) {
        site.put(NewJob::new(name, "").group("acme"));
    }
    site.store.pause("a").unwrap();
    site.store
        .set_pause(Pause::new("b").until(MINUTE * 10))
        .unwrap();
    site.store.set_pause(Pause::new("e").group("acme")).unwrap();
    for name in ["c", "f"] {
        site.lease(name);
    }
    for name in ["d", "g"] {
        site.finish(name);
    }

    let server = Server::new(&site.store);
    for reason in [
        "a It is paused until it is resumed, with 3 jobs due. Resume",
        "b It is paused until 10m from now, with 3 jobs due.",
        "c As many jobs run as may at once (1, by the policy “c”), with 2 jobs due.",
        "d Jobs start as fast as they may (1/1h, by the policy “d*”), with 2 jobs due.",
        "e A pause of “acme” holds back 3 jobs.",
        "f Groups that run as many jobs as they may have 2 jobs due.",
        "g Groups that start jobs as fast as they may have 2 jobs due.",
    ] {
        assert_lacks(&server.shows("", reason).text(), "No live worker");
    }
    assert_lacks(
        &server.shows("overview?name=c", "As many jobs").text(),
        "It is paused",
    );
    let [held, free] = ["acme", "other"].map(|it| site.put(NewJob::new("f", "").group(it)));
    server.shows(&format!("job?id={held}"), "group concurrency limit");
    assert_lacks(&server.page(&format!("job?id={free}")).text(), "limit");
    server.shows("groups?name=e", "acme group paused 3");
}

fn a_stopped_head_and_a_long_wait_are_explained(backend: Backend) {
    let site = Site::new(backend);
    let _worker = listed_worker(&site, "mail");
    site.put(NewJob::new("mail", ""));
    let server = Server::new(&site.store);
    server.shows("", "No job is held up");

    let due = outbox::Clock::now(&site.clock)
        .checked_sub(MINUTE * 2)
        .unwrap();
    site.put(NewJob::new("mail", "").due(due));
    server.shows(
        "",
        "Of 2 jobs due, the oldest has waited 2m. A worker is live",
    );

    site.put(NewJob::new("ship", "").ordering_key("s").due(MINUTE * 60));
    site.put(NewJob::new("ship", "").ordering_key("s"));
    server.shows(
        "",
        "ship Nothing of it is due or running, with 1 job behind",
    );

    let head = site.put(NewJob::new("sync", "bad").ordering_key("k"));
    site.fail(Route::raw("sync").hold_key());
    let page = server.shows(
        "",
        "sync A job has failed for good and holds its ordering key.",
    );
    let show = page.between("<a class=\"button\" href=\"", "\"").remove(0);
    assert_eq!(server.page(&show).jobs(), [head]);
}

on_every_backend!(
    a_missing_worker_is_explained,
    each_pause_and_limit_is_explained,
    a_stopped_head_and_a_long_wait_are_explained,
);
