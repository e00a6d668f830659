//! What is sent.

use std::time::{Instant, SystemTime};

use relay::http::{Endpoint, Webhooks};

use crate::support::*;

#[test]
fn the_reference_library_verifies_every_request() {
    let (site, receiver) = (Site::new(), Receiver::answering("204 No Content"));
    let mut random = fastrand::Rng::with_seed(1);
    let mut sent = Vec::from_iter([0, 1, 55, 56, 64, 1000, 27_000, 1 << 20].map(|length| {
        let letters = (0..length / 2).map(|_| random.char(' '..='ß'));
        let body = String::from_iter(letters) + &"\r\n"[..length % 2];
        (site.put(NewJob::new("a", body.clone())), body.into_bytes())
    }));
    site.relay_to(&receiver.url()).run_due().unwrap();

    let requests = receiver.requests();
    assert!(requests.iter().all(|it| it.is_signed_with(SECRET)));
    assert!(!requests.iter().any(|it| it.is_signed_with(OTHER_SECRET)));
    let mut received = Vec::from_iter(
        requests
            .into_iter()
            .map(|it| (it.header("webhook-id"), it.body)),
    );
    received.sort();
    sent.sort();
    assert!(received == sent);
}

#[test]
fn each_of_several_secrets_signs() {
    let (site, receiver) = (Site::new(), Receiver::answering("200 OK"));
    site.put(NewJob::new("a", "{}"));
    let secrets = format!("{SECRET} {OTHER_SECRET}").parse().unwrap();
    let sink = Webhooks::to(Endpoint::new(&receiver.url(), secrets).unwrap()).unwrap();
    site.builder(sink).build().unwrap().run_due().unwrap();

    let request = &receiver.requests()[0];
    assert!(request.is_signed_with(SECRET) && request.is_signed_with(OTHER_SECRET));
}

#[test]
fn a_retry_has_the_same_id_and_the_time_at_which_it_is_sent() {
    let (site, receiver) = (Site::new(), Receiver::answering("500 Oops"));
    let (id, mut relay) = (
        site.put(NewJob::new("a", "{}")),
        site.relay_to(&receiver.url()),
    );
    let now = || SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
    let mut after = 0;
    for attempt in 0..2 {
        // The timestamp is the system's, whose clock no test can move.
        while now() <= after {
            std::thread::sleep(SECOND / 50);
        }
        let before = now();
        relay.run_due().unwrap();
        after = now();
        let request = &receiver.requests()[attempt];
        assert!((before..=after).contains(&request.header("webhook-timestamp").parse().unwrap()));
        assert!(request.header("webhook-id") == id && request.is_signed_with(SECRET));
        site.clock.advance(60 * SECOND);
    }
}

#[test]
fn a_jobs_headers_go_along_but_neither_forge_nor_split() {
    let (site, receiver) = (Site::new(), Receiver::answering("200 OK"));
    let mut job = NewJob::new(("größe.neu", 2), "a,b");
    for (name, value) in [
        ("traceparent", "00-ab-cd-01"),
        ("city", "Zürich"),
        ("Content-Type", "text/csv"),
        ("Webhook-Id", "forged"),
        ("webhook_timestamp", "1"),
        ("WEBHOOK-SIGNATURE", "v1,forged"),
        ("svix-id", "forged"),
        ("outbox-name", "forged"),
        ("Host", "forged.test"),
        ("Content-Length", "0"),
        ("Transfer-Encoding", "chunked"),
        ("split", "a\r\nforged: 1"),
        ("bare", "a\nforged: 1"),
        ("forged: 1", "a"),
        ("nul", "a\0"),
    ] {
        job = job.header(name, value);
    }
    let id = site.put(job);
    assert_eq!(site.relay_to(&receiver.url()).run_due().unwrap().done, 1);

    let request = &receiver.requests()[0];
    let names = request.headers.keys().map(|name| name.as_str());
    let mut lines = Vec::from_iter(names.map(|name| format!("{name}: {}", request.header(name))));
    lines.retain(|it| {
        !it.starts_with("webhook-signature:") && !it.starts_with("webhook-timestamp:")
    });
    lines.sort();
    let expected = [
        "accept: */*",
        "city: Zürich",
        "content-length: 3",
        "content-type: text/csv",
        &format!("host: {}", receiver.address),
        "outbox-name: größe.neu",
        "outbox-version: 2",
        "traceparent: 00-ab-cd-01",
        concat!("user-agent: outbox/", env!("CARGO_PKG_VERSION")),
        &format!("webhook-id: {id}"),
    ];
    assert_eq!(lines, expected);
    assert!(
        request.is_signed_with(SECRET) && !request.header("webhook-signature").contains("forged")
    );
}

#[test]
fn a_user_and_a_password_in_the_url_become_its_authorization() {
    let (site, receiver) = (Site::new(), Receiver::answering("200 OK"));
    site.put(NewJob::new("a", "").header("authorization", "Bearer forged"));
    let url = format!("http://ada:p%40ss@{}/hook?x=1", receiver.address);
    site.relay_to(&url).run_due().unwrap();

    let request = &receiver.requests()[0];
    assert_eq!(request.header("authorization"), "Basic YWRhOnBAc3M=");
    assert_eq!(request.header("content-type"), "application/json");
    assert_eq!(request.path, "/hook?x=1");
}

#[tokio::test]
async fn a_connection_is_used_again_until_too_many_others_were_opened() {
    let site = Site::new();
    let (keeps, closes) = (
        Receiver::answering("200 OK"),
        Receiver::answering("200 OK\r\nconnection: close"),
    );
    let (sink, began) = (
        Webhooks::to_targets(["127.0.0.1".parse().unwrap()]),
        Instant::now(),
    );
    let relay = site
        .builder(sink.unwrap())
        .concurrency(1)
        .poll(SECOND / 100);
    let relay = tokio::spawn(relay.build().unwrap().run_async(std::future::pending()));
    let wait_until = async |holds: &dyn Fn() -> bool| {
        while !holds() {
            assert!(began.elapsed() < 120 * SECOND);
            tokio::time::sleep(SECOND / 100).await;
        }
    };

    let [kept, closed] = [&keeps, &closes].map(|it| endpoint(&it.url()).to_snapshot());
    site.publish("first", &vec![kept.clone(); 10]);
    wait_until(&|| keeps.requests().len() == 10).await;
    assert_eq!(keeps.connections(), 1);
    site.publish(
        "second",
        &Vec::from_iter([kept, closed].into_iter().cycle().take(1100)),
    );
    wait_until(&|| keeps.requests().len() == 560).await;
    assert_eq!(keeps.connections(), 2);
    wait_until(&|| keeps.open_connections() == 1).await;
    relay.abort();
}
