//! Who gets in, what may change anything, and where the router can be mounted.

use std::io::{Read, Write};
use std::net::TcpStream;

use axum::Router;
use dashboard::{Access, Dashboard, Role, Visitor};
use outbox::MemoryStore;
use outbox::prelude::*;

use crate::support::{MINUTE, MOUNT, PAGES, Server, assert_has, assert_lacks};

const PAUSE: &str = "action=pause&name=mail";

fn serve(access: Access) -> (MemoryStore, Server) {
    let store = MemoryStore::new();
    store.put(NewJob::new("mail", "hello")).unwrap();
    let server = Server::of(MOUNT, Dashboard::new(store.clone(), access));
    (store, server)
}

fn is_paused(store: &MemoryStore) -> bool {
    !store.stats().unwrap().paused.is_empty()
}

/// The status line that answers a POST whose body never comes.
fn status_without_body(server: &Server, header: &str) -> String {
    let (mut stream, host) = (TcpStream::connect(server.address).unwrap(), server.address);
    let head = format!("POST {MOUNT}/actions HTTP/1.1\r\nHost: {host}\r\n{header}\r\n\r\n");
    stream.write_all(head.as_bytes()).unwrap();
    stream.set_read_timeout(Some(MINUTE)).unwrap();
    let mut status = [0; 12];
    stream.read_exact(&mut status).unwrap();
    String::from_utf8_lossy(&status).into_owned()
}

#[test]
fn a_viewer_is_offered_no_action_and_is_refused_each() {
    let (store, server) = serve(Access::localhost(Role::Viewer));
    let job = server.page("jobs").jobs()[0];
    for page in PAGES
        .into_iter()
        .chain([&*format!("job?id={job}"), "overview?name=mail"])
    {
        let reply = server.page(page);
        assert_has(&reply.text(), "read-only");
        assert_lacks(&reply.html, "method=\"post\"");
    }
    assert_eq!(server.get("confirm?action=cancel&scope=filter").status, 403);
    for form in [PAUSE, &format!("action=cancel&id={job}&confirmed=yes")] {
        assert_eq!(server.post(form).status, 403);
    }
    assert!(!is_paused(&store) && store.job(job).unwrap().is_some());
}

#[test]
fn only_a_post_changes_anything() {
    let (store, server) = serve(Access::localhost(Role::Operator));
    for method in ["GET", "HEAD", "PUT", "DELETE", "PATCH"] {
        let reply = server.send(method, &format!("actions?{PAUSE}"), &[], "");
        assert_eq!(reply.status, 405, "{method}");
    }
    assert_eq!(server.post("").status, 400);
    assert_eq!(
        server
            .send("POST", &format!("actions?{PAUSE}"), &[], "")
            .status,
        400
    );
    server.page("confirm?action=cancel&scope=filter&confirmed=yes");
    assert!(!is_paused(&store));
    assert_eq!(store.stats().unwrap().counts.available, 1);
}

#[test]
fn a_foreign_origin_is_refused_before_its_body_is_read() {
    let (store, server) = serve(Access::localhost(Role::Operator));
    let own = format!("http://{}", server.address);
    for (name, value) in [
        ("origin", "https://other.example"),
        ("origin", "null"),
        ("origin", "http://127.0.0.1:1"),
        ("origin", &format!("{own}.other.example")),
        ("referer", "https://other.example/page"),
        ("sec-fetch-site", "cross-site"),
        ("sec-fetch-site", "same-site"),
    ] {
        let head = format!("{name}: {value}\r\nContent-Length: 20");
        assert_eq!(
            status_without_body(&server, &head),
            "HTTP/1.1 403",
            "{value}"
        );
    }
    let from_script = [("origin", "https://other.example")];
    assert_eq!(server.send("GET", "jobs", &from_script, "").status, 403);
    let by_link = [
        ("sec-fetch-site", "cross-site"),
        ("referer", "https://chat.example/"),
    ];
    assert_eq!(server.send("GET", "jobs", &by_link, "").status, 200);
    assert!(!is_paused(&store));

    let behind_proxy = [
        ("origin", "https://ops.example"),
        ("sec-fetch-site", "same-origin"),
    ];
    for headers in [&[("origin", own.as_str())][..], &behind_proxy] {
        store.resume("mail").unwrap();
        assert_eq!(server.send("POST", "actions", headers, PAUSE).status, 303);
        assert!(is_paused(&store));
    }
}

#[test]
fn a_body_that_is_too_large_is_refused_before_it_is_read() {
    let (_, server) = serve(Access::localhost(Role::Operator));
    assert_eq!(
        status_without_body(&server, "Content-Length: 32769"),
        "HTTP/1.1 413"
    );
}

#[test]
fn localhost_answers_to_no_other_name() {
    let (_, server) = serve(Access::localhost(Role::Operator));
    let status = |host| server.send("GET", "", &[("host", host)], "").status;
    for host in ["localhost", "LOCALHOST:9000", "127.0.0.2:80", "[::1]:8080"] {
        assert_eq!(status(host), 200, "{host}");
    }
    for host in [
        "other.example",
        "localhost.other.example",
        "127.0.0.1.example",
        "10.0.0.1",
    ] {
        assert_eq!(status(host), 403, "{host}");
    }
}

#[test]
fn a_password_guards_every_path() {
    let access = Access::password(Role::Operator, "pa:ss").unwrap();
    assert_lacks(&format!("{access:?}"), "pa:ss");
    let (store, server) = serve(access);
    // ada:pa:ss, ada:pa:s and ada:
    let [right, short, empty] = ["YWRhOnBhOnNz", "YWRhOnBhOnM=", "YWRhOg=="];
    for path in ["", "jobs", "assets/style.css", "download?id=1", "nowhere"] {
        for given in [short, empty, "?"] {
            let header = format!("Basic {given}");
            let reply = server.send("GET", path, &[("authorization", &header)], "");
            assert_eq!(reply.status, 401, "{path}");
            assert_has(reply.header("www-authenticate"), "Basic");
        }
    }
    assert!(server.post(PAUSE).status == 401 && !is_paused(&store));
    let header = format!("Basic {right}");
    server.send("POST", "actions", &[("authorization", &header)], PAUSE);
    assert!(is_paused(&store));
    assert!(Access::password(Role::Viewer, "").is_err());
}

#[test]
fn the_application_can_decide_for_each_request() {
    let (store, server) = serve(Access::check(|request| {
        match request.headers.get("x-user")?.as_bytes() {
            b"ada" => Some(Visitor::new("ada", Role::Operator)),
            b"bob" => Some(Visitor::new("bob", Role::Viewer)),
            _ => None,
        }
    }));
    for (user, look, act) in [("eve", 403, 403), ("bob", 200, 403), ("ada", 200, 303)] {
        assert!(!is_paused(&store));
        let user = [("x-user", user)];
        assert_eq!(server.send("GET", "jobs", &user, "").status, look);
        assert_eq!(server.send("POST", "actions", &user, PAUSE).status, act);
    }
    assert!(is_paused(&store));
}

#[test]
fn every_response_forbids_inline_code_and_other_hosts() {
    let (_, server) = serve(Access::localhost(Role::Operator));
    let refused = server.send("GET", "", &[("host", "other.example")], "");
    let others = ["nowhere", "job?id=x", "assets/script.js"];
    let replies = PAGES.into_iter().chain(others).map(|page| server.get(page));
    for reply in replies.chain([refused]) {
        let policy = reply.header("content-security-policy");
        assert_has(policy, "default-src 'none'");
        assert_has(policy, "frame-ancestors 'none'");
        for allowance in ["unsafe", "*", "http", "data:", "nonce"] {
            assert_lacks(policy, allowance);
        }
        assert_eq!(reply.header("x-content-type-options"), "nosniff");
        for inline in [" style=", "<style", "<script>", "://"] {
            assert_lacks(&reply.html, inline);
        }
    }
    assert_eq!(server.get("jobs").header("cache-control"), "no-store");
}

#[test]
fn an_action_leads_back_only_to_a_page_of_the_dashboard() {
    let (_, server) = serve(Access::localhost(Role::Operator));
    for (back, next) in [
        ("jobs%3Fname%3Da%2526b", "jobs?name=a%26b"),
        ("jobs%3Fa%3D%0D%0Ab", "jobs?a=%0D%0Ab"),
        ("//other.example", "overview"),
        ("https://other.example/jobs", "overview"),
        ("../jobs", "overview"),
    ] {
        let reply = server.post(&format!("{PAUSE}&back={back}"));
        assert_eq!(reply.header("location"), next);
    }
}

#[test]
fn its_links_stay_under_the_mount_point() {
    let router = || Dashboard::new(MemoryStore::new(), Access::localhost(Role::Viewer)).router();
    for app in [
        Router::new().nest_service(MOUNT, router()),
        Router::new().nest(MOUNT, router()),
        Router::new().nest("/{tenant}", Router::new().nest("/jobs", router())),
    ] {
        let server = Server::serving(MOUNT, app);
        assert_eq!(server.get(MOUNT).header("location"), "./jobs/overview");
        server.page("overview");
        assert_eq!(server.get("assets/style.css").status, 200);
        let lost = server.get("no/such/page");
        assert_eq!(lost.status, 404);
        assert_has(&lost.html, "href=\"../../assets/style.css");
    }
}
