//! Parameters that are wrong, odd or too large.

use outbox::prelude::*;

use crate::support::{Backend, PAGES, Server, Site, assert_has, encoded};

#[test]
fn a_wrong_parameter_is_named_with_its_fix() {
    let site = Site::new(Backend::Sqlite);
    let server = Server::new(&site.store);
    let long = "x".repeat(1025);
    for (page, message) in [
        ("jobs?state=late", "\"late\" is not a state"),
        ("jobs?version=-1", "The field “version” is wrong"),
        ("jobs?after=x", "is not a cursor"),
        (&format!("jobs?group={long}"), "the limit is 1024"),
        (
            "dead?older_than=18446744073709551615s+1000000000ns",
            "is not a duration",
        ),
        ("dead?older_than=5", "write it as 90s, 15m or 7d"),
        ("history?since=today", "write it as 2030-01-31 09:00"),
        ("overview?hours=2", "give 1, 6 or 24"),
        ("job", "The field “id” is missing"),
        ("search?q=a%00b", "has a control character"),
        (&format!("jobs?{}", "a=1&".repeat(201)), "the limit is 200"),
        (&format!("dead?error={}", long.repeat(12)), "is too long"),
        ("confirm?action=pause&name=a", "needs no confirmation"),
    ] {
        let reply = server.get(page);
        assert_eq!(reply.status, 400, "{page}");
        assert_has(&reply.text(), message);
    }
    assert_eq!(
        server.get(&format!("jobs?a={}", long.repeat(32))).status,
        413
    );

    let id = site.put(NewJob::new("mail", ""));
    for (form, message) in [
        (
            "action=cancel&scope=filter&error=timeout",
            "“error” does not go with this action",
        ),
        (
            "action=prune_keys&older_than=1d&name=mail",
            "“name” does not go with this action",
        ),
        ("action=drop", "no action “drop”"),
        ("action=cancel&confirmed=yes", "Nothing is selected"),
        (
            "action=cancel&confirmed=yes&scope=filter",
            "“counted_at” is missing",
        ),
        (
            &format!("action=cancel&scope=filter&id={id}"),
            "either a filter, or up to 100 ids",
        ),
        (&format!("action=reschedule&id={id}&when=soon"), "write 15m"),
        (
            "action=pause&name=mail&until=2020-01-01+00:00",
            "over already",
        ),
        (
            "action=set_policy&names=mail&concurrency=0",
            "give 1 or more",
        ),
        ("action=set_policy&names=mail&rate=10", "write it as 10/1s"),
    ] {
        let reply = server.post(form);
        assert_eq!(reply.status, 400, "{form}");
        assert_has(&reply.text(), message);
    }
    assert_eq!(site.counts().available, 1);
}

fn no_parameter_makes_a_page_fail(backend: Backend) {
    const FIELDS: &str = "name version state group ordering_key workflow step older_than error \
        pattern outcome since before after from hours id q names action scope when key history";
    const VALUES: &str = "0 1 -1 4294967296 18446744073709551615 584942417355y 0s mail * \
        stopped dead filter cancel purge reschedule prune_keys set_policy cancel_workflow \
        9999-12-31T23:59:59Z 1970-01-01T00:00 any.any.0.00000000000000000000000000000000 \
        any.any.253402300799999.ffffffffffffffffffffffffffffffff é\u{202e}' \0 \
        ffffffff-ffff-ffff-ffff-ffffffffffff";
    let site = Site::new(backend);
    site.bury(NewJob::new("mail", "no"), "mail");
    site.put(NewJob::new("mail", "").group("mail"));
    let server = Server::new(&site.store);
    let [fields, values] = [FIELDS, VALUES].map(|it| Vec::from_iter(it.split(' ')));
    let pages = [
        &PAGES[..],
        &["job", "workflow", "download", "task"],
        &["confirm"; 6],
    ]
    .concat();

    let (mut random, mut drawn) = (fastrand::Rng::with_seed(19), 0);
    for _ in 0..600 {
        let mut url = format!("{}?", random.choice(&pages).unwrap());
        for _ in 0..random.usize(1..8) {
            let (field, value) = (random.choice(&fields), random.choice(&values));
            url += &format!("{}={}&", field.unwrap(), encoded(value.unwrap()));
        }
        let reply = server.get(&url);
        assert!(
            [200, 303, 400, 404].contains(&reply.status),
            "{url}: {}",
            reply.text()
        );
        drawn += usize::from(reply.status == 200);
    }
    assert!(drawn > 200, "only {drawn} pages were drawn");
}

on_every_backend!(no_parameter_makes_a_page_fail);
