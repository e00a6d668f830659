//! Reads and actions that take long.

use std::sync::atomic::Ordering::SeqCst;

use outbox::prelude::*;

use crate::support::{
    Backend, Basic, Server, Site, Switch, assert_has, assert_lacks, eventually, has,
};

#[test]
fn a_slow_count_is_made_once_and_shown_with_its_age() {
    let site = Site::new(Backend::Sqlite);
    let store = Basic::new(&site.store);
    let server = Server::new(&store);
    site.put(NewJob::new("mail", ""));

    store.counts.allow(0);
    for _ in 0..5 {
        let loading = server.get("overview");
        assert_has(&loading.text(), "Reading the store");
        assert_has(&loading.html, "http-equiv=\"refresh\"");
    }
    assert_eq!(
        server.page("jobs").jobs().len(),
        1,
        "other pages do not wait"
    );
    assert_eq!(store.counts.arrivals.load(SeqCst), 1);

    store.counts.allow(1);
    server.shows("policies", "Nothing is paused");
    site.put(NewJob::new("mail", ""));
    assert_has(
        &server.shows("overview", "Available 1").text(),
        "s ago Available 1",
    );

    // While it is read again it is of use as it is, so a browser without scripts does not reload.
    let page = eventually(|| {
        let page = server.get("policies");
        has(&page.html, "data-refresh=\"1000\"").map(|()| page)
    });
    assert_lacks(&page.html, "http-equiv");
    store.counts.allow(usize::MAX);
    server.shows("overview", "Available 2");
}

#[test]
fn no_page_shows_what_was_cached_before_an_action() {
    let site = Site::new(Backend::Sqlite);
    let store = Basic::new(&site.store);
    let server = Server::new(&store);
    site.put(NewJob::new("mail", ""));
    store.counts.allow(0);
    server.get("overview");
    store.counts.allow(usize::MAX);
    assert_lacks(&server.page("overview").text(), "It is paused");

    server.post("action=pause&name=mail");
    assert_has(&server.page("overview").text(), "It is paused");
}

/// A cancel of 2,000 jobs whose first batch of 500 is done, and the page of its progress.
fn held_cancel(site: &Site) -> (Switch, Server, String) {
    site.store
        .put_all(vec![NewJob::new("mail", ""); 2000])
        .unwrap();
    let store = Switch::new(&site.store);
    let server = Server::new(&store);
    store.writes.allow(1);
    let started = server.post(&server.ask("action=cancel&scope=filter").form());
    let task = started.header("location").to_owned();
    assert_has(
        &server.shows(&task, "500 of 2,000 so far").html,
        "http-equiv=\"refresh\"",
    );
    (store, server, task)
}

#[test]
fn a_long_action_shows_its_progress_and_goes_on_alone() {
    let site = Site::new(Backend::Sqlite);
    let (store, server, task) = held_cancel(&site);
    server.shows("workers", "Under way: Cancelling jobs");
    store.writes.allow(usize::MAX);
    assert_eq!(server.result_of(&task), "Cancelled 2,000 jobs.");
    assert_lacks(&server.page("workers").text(), "Under way");
    assert_eq!(server.get("task?id=1").status, 404);
}

#[test]
fn a_long_action_can_be_stopped() {
    let site = Site::new(Backend::Sqlite);
    let (store, server, task) = held_cancel(&site);
    eventually(|| match store.writes.arrivals.load(SeqCst) {
        2 => Ok(()),
        _ => Err("the second batch has not begun".to_owned()),
    });
    assert_eq!(server.post(&server.page(&task).form()).status, 303);
    store.writes.allow(usize::MAX);
    assert_eq!(
        server.result_of(&task),
        "Cancelled 1,000 jobs, and then was stopped."
    );
    assert_eq!(site.counts().available, 1000);
}

#[test]
fn a_long_action_that_fails_says_how_far_it_came() {
    let site = Site::new(Backend::Sqlite);
    let (store, server, task) = held_cancel(&site);
    store.set_down(true);
    store.writes.allow(usize::MAX);
    let said = "Cancelled 500 jobs, and then failed: the database is unavailable";
    eventually(|| match server.get("jobs").text().contains("Under way") {
        true => Err("it is under way".to_owned()),
        false => Ok(()),
    });
    store.set_down(false);
    assert_has(&server.result_of(&task), said);
}

#[test]
fn a_third_long_action_is_refused() {
    let site = Site::new(Backend::Sqlite);
    let (store, server, first) = held_cancel(&site);
    let form = server.ask("action=cancel&scope=filter").form();
    let second = server.post(&form);
    assert_eq!(server.post(&form).status, 409);
    store.writes.allow(usize::MAX);
    for task in [&first, second.header("location")] {
        server.result_of(task);
    }
    assert_eq!(site.counts().total(), 0);
}
