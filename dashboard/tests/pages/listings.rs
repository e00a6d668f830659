//! Filters, paging and search.

use outbox::prelude::*;
use outbox::worker::Route;
use outbox::{JobId, PolicyChange, Step, Workflow};

use crate::support::{Backend, DAY, MINUTE, Server, Site, assert_has, assert_lacks};

/// The jobs on `page` and on all that follow it, and the number of pages.
fn follow(server: &Server, page: &str) -> (Vec<JobId>, usize) {
    let (mut next, mut jobs, mut pages) = (Some(page.to_owned()), Vec::new(), 0);
    while let Some(page) = next {
        let reply = server.page(&page);
        jobs.extend(reply.jobs());
        (next, pages) = (reply.next_page(), pages + 1);
    }
    (jobs, pages)
}

fn paging_keeps_the_filter_and_loses_no_row(backend: Backend) {
    let site = Site::new(backend);
    site.store
        .set_policy(PolicyChange::new("*").history(DAY))
        .unwrap();
    let job = |number: usize| {
        let group = ["a&b=c", "other"][number % 2];
        NewJob::new("mail", group).group(group)
    };
    let receipts = site.store.put_all((0..200).map(job)).unwrap();
    let mut wanted = Vec::from_iter(receipts.iter().step_by(2).map(|it| it.id));
    wanted.sort();
    let server = Server::new(&site.store);
    let check = |page: &str| {
        let (mut jobs, pages) = follow(&server, page);
        jobs.sort();
        assert_eq!((jobs, pages), (wanted.clone(), 2), "{page}");
    };
    check("jobs?group=a%26b%3Dc");
    site.fail(Route::raw("mail"));
    check("dead?group=a%26b%3Dc");
    check("history?group=a%26b%3Dc");
    let (jobs, _) = follow(&server, "dead?error=%26b");
    assert_eq!(jobs.len(), 100);
}

fn each_filter_of_jobs_finds_its_own(backend: Backend) {
    let site = Site::new(backend);
    let stopped = site.put(NewJob::new("sync", "bad").ordering_key("k"));
    let blocked = site.put(NewJob::new("sync", "").ordering_key("k"));
    site.fail(Route::raw("sync").hold_key());
    let running = site.put(NewJob::new("mail", ""));
    site.lease("mail");
    let later = site.put(NewJob::new(("mail", 2), "").due(DAY).group("acme"));
    let step = |name| Step::new(name).job(NewJob::new("part", ""));
    let workflow = Workflow::new("w")
        .step(step("a"))
        .step(step("b").after("a"));
    site.store.put_workflow(workflow).unwrap();

    let server = Server::new(&site.store);
    for (filter, expected) in [
        ("name=mail", vec![later, running]),
        ("name=mail&version=2", vec![later]),
        ("group=acme", vec![later]),
        ("state=scheduled", vec![later]),
        ("state=processing", vec![running]),
        ("state=stopped", vec![stopped]),
        ("ordering_key=k&state=&name=", vec![blocked, stopped]),
        ("workflow=other", vec![]),
    ] {
        assert_eq!(
            server.page(&format!("jobs?{filter}")).jobs(),
            expected,
            "{filter}"
        );
    }
    assert_eq!(server.page("jobs?workflow=w").jobs().len(), 2);
    assert_eq!(server.page("jobs?workflow=w&step=b").jobs().len(), 1);
    server.shows("jobs?name=none", "No job matches");
    server.shows("groups", "acme 0 0 1 0 0");
}

fn dead_letters_are_grouped_by_kind_and_error(backend: Backend) {
    let site = Site::new(backend);
    let bury = |name, error: &str| site.bury(NewJob::new(name, error), name);
    let first = bury("mail", "550 no mailbox for order 10001");
    site.clock.advance(MINUTE * 10);
    let second = bury("mail", "550 no mailbox for order 10002\nat line 3");
    bury("mail", "421 no mailbox for order 10003");
    bury("sms", "550 no mailbox for order 10004");

    let server = Server::new(&site.store);
    let errors = server.shows(
        "errors",
        "mail 550 no mailbox for order # 2 10m ago just now",
    );
    assert_has(&errors.text(), "mail 421 no mailbox for order # 1");
    assert_has(&errors.text(), "sms 550 no mailbox for order # 1");
    let largest = &errors.between("class=\"error\" href=\"", "\"")[0];
    assert_eq!(server.page(largest).jobs(), [second, first]);
    assert_eq!(server.page("dead?older_than=5m").jobs(), [first]);
    assert_lacks(&server.page("errors?name=sms").text(), "421");
}

fn the_history_is_filtered_by_outcome_and_time(backend: Backend) {
    let site = Site::new(backend);
    let server = Server::new(&site.store);
    server.shows("history", "No history is kept");
    server.shows("overview", "No history is kept");

    site.store
        .set_policy(PolicyChange::new("mail").history(DAY))
        .unwrap();
    let done = site.put(NewJob::new("mail", ""));
    site.finish("mail");
    site.clock.advance(MINUTE * 10);
    let dead = site.bury(NewJob::new("mail", "no"), "mail");
    for (filter, expected) in [
        ("", vec![dead, done]),
        ("outcome=done", vec![done]),
        ("since=2030-01-31+09:05", vec![dead]),
        ("before=2030-01-31T09:05:00Z", vec![done]),
    ] {
        assert_eq!(server.page(&format!("history?{filter}")).jobs(), expected);
    }
    server.shows("history?name=sms", "No history is kept");

    let charts = server.shows("overview", "Throughput 1 done").text();
    assert_has(&charts, "Failures 1 dead, 0 retried");
    assert_has(&charts, "09:00 UTC: 1 done");
    assert_has(&charts, "09:10 UTC: 1 dead, 0 retried");
    site.clock.advance(MINUTE * 55);
    server.shows("overview", "Throughput 0 done");
    server.shows("overview?hours=6", "Throughput 1 done");
}

fn search_finds_by_any_id_or_key(backend: Backend) {
    let site = Site::new(backend);
    let dead = site.bury(NewJob::new("mail", "no").unique_key("dead key"), "mail");
    let done = site.put(NewJob::new("mail", "").unique_key("done key"));
    site.finish("mail");
    let queued = site.put(NewJob::new("mail", "").unique_key("x").ordering_key("line"));
    let workflow = Workflow::new("w/1").step(Step::new("a").job(NewJob::new("part", "")));
    site.store.put_workflow(workflow).unwrap();
    let letter = site.store.dead_letter_of(dead).unwrap().unwrap().id;

    let server = Server::new(&site.store);
    for (words, job) in [(format!("+{queued}+"), queued), (letter.to_string(), dead)] {
        let reply = server.get(&format!("search?q={words}"));
        assert_eq!(reply.header("location"), format!("job?id={job}"));
    }
    assert_eq!(server.page("search?q=+x%09").jobs(), [queued]);
    assert_eq!(server.page("search?q=dead+key").jobs(), [dead]);
    server.shows(
        "search?q=done+key",
        &format!("{done} , has ended and left no record"),
    );
    server.shows("search?q=line", "The jobs of “line”");
    assert_has(&server.page("search?q=w/1").html, "workflow?id=w%2F1");
    server.shows(&format!("search?q={done}"), "Nothing has the id or key");
}

on_every_backend!(
    paging_keeps_the_filter_and_loses_no_row,
    each_filter_of_jobs_finds_its_own,
    dead_letters_are_grouped_by_kind_and_error,
    the_history_is_filtered_by_outcome_and_time,
    search_finds_by_any_id_or_key,
);

#[test]
fn many_kinds_and_steps_are_paged() {
    let site = Site::new(Backend::Sqlite);
    let job = |number| NewJob::new(format!("kind-{number:03}"), "");
    let step = |number| Step::new(format!("step-{number:03}")).job(job(number));
    let workflow = (0..250).map(step).fold(Workflow::new("w"), Workflow::step);
    site.store.put_workflow(workflow).unwrap();

    let server = Server::new(&site.store);
    let first = server.shows("overview", "1–100 of 250");
    assert_has(&first.text(), "And 238 more");
    assert_eq!(first.next_page().unwrap(), "overview?from=100");
    server.shows("overview?from=9999", "201–250 of 250");
    server.shows("workflow?id=w", "too many steps");
    server.shows("workflow?id=w&from=200", "step-249 running");
}
