//! Outboxes that lack something, and stores that are down.

use outbox::prelude::*;

use crate::support::{Backend, Basic, PAGES, Server, Site, Switch, assert_has};

const NEED_MORE: [&str; 8] = [
    "overview",
    "history",
    "workflows",
    "workflow?id=w",
    "groups",
    "policies",
    "schedules",
    "workers",
];

fn check_every_page(site: &Site, server: &Server, explanation: &str) {
    let dead = site.bury(NewJob::new("mail", "refused"), "mail");
    let queued = site.put(NewJob::new("mail", "hello").unique_key("k"));
    for page in PAGES {
        server.page(page);
    }
    for page in NEED_MORE {
        assert_has(
            &server.shows(page, explanation).text(),
            "Not available on this outbox",
        );
    }
    server.shows("", "Available 1 Processing 0 Scheduled 0 Blocked 0 Dead 1");
    server.shows("", "This outbox has no list of workers");
    server.shows("errors", "mail refused 1");
    server.shows(&format!("job?id={dead}"), "Why it ended refused");
    server.shows(&format!("job?id={queued}"), "It is due");
    assert_eq!(server.page("search?q=k").jobs(), [queued]);

    server.act("action=pause&name=mail");
    server.shows("policies", "mail all when resumed");
    assert_eq!(
        server.agree("action=replay&scope=filter")[1],
        "Replayed 1 dead letter."
    );
    assert_eq!(
        server.agree("action=cancel&scope=filter")[1],
        "Cancelled 2 jobs."
    );
}

fn format_1_has_every_page(backend: Backend) {
    let site = Site::in_format_1(backend);
    let server = Server::new(&site.store);
    check_every_page(&site, &server, "This needs format 2");

    let id = site.put(NewJob::new("mail", ""));
    let refused = server.post(&format!("action=reschedule&id={id}&when=1h"));
    assert_eq!(refused.status, 409);
    assert_has(&refused.text(), "outbox migrate");
}

on_every_backend!(format_1_has_every_page);

#[test]
fn a_backend_without_capabilities_has_every_page() {
    let site = Site::new(Backend::Sqlite);
    let server = Server::new(&Basic::new(&site.store));
    check_every_page(&site, &server, "The backend cannot do this");
}

#[test]
fn an_outage_is_said_and_recovered_from() {
    let site = Site::new(Backend::Sqlite);
    let store = Switch::new(&site.store);
    let server = Server::new(&store);
    store.set_down(true);
    for page in PAGES {
        let reply = server.get(page);
        assert_eq!(reply.status, 503, "{page}");
        assert_has(
            &reply.text(),
            "The database is unavailable (a <b>cut</b> cable)",
        );
        assert_has(&reply.html, "http-equiv=\"refresh\"");
    }
    let action = server.post("action=pause&name=mail");
    assert_eq!(action.status, 503);
    assert!(
        !action.html.contains("refresh"),
        "a reload would lose the form"
    );

    store.set_down(false);
    for page in PAGES {
        server.page(page);
    }
}
