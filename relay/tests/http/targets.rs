//! Deliveries, each to the endpoint of its snapshot.

use relay::http::Endpoint;

use crate::support::*;

#[test]
fn each_delivery_goes_to_its_own_url_with_its_own_secret() {
    let (site, receiver) = (Site::new(), Receiver::answering("200 OK"));
    let url = receiver.url();
    let snapshots = [
        endpoint(&format!("{url}/first")).to_snapshot(),
        format!(r#"{{"plan":"gold", "secret":"{OTHER_SECRET}", "url":"{url}/second"}}"#),
    ];
    site.publish("order.placed", &snapshots);
    assert_eq!(
        site.relay_to_targets(&["127.0.0.0/8"])
            .run_due()
            .unwrap()
            .done,
        2
    );

    let requests = receiver.requests();
    for request in &requests {
        let is_first = request.path == "/first";
        assert_eq!(request.is_signed_with(SECRET), is_first);
        assert_eq!(request.is_signed_with(OTHER_SECRET), !is_first);
        assert_eq!(request.body, br#"{"order":17}"#);
        assert_eq!(request.header("outbox-name"), "order.placed");
    }
    assert_ne!(
        requests[0].header("webhook-id"),
        requests[1].header("webhook-id")
    );
}

#[test]
fn a_refusal_is_a_dead_letter_that_says_why() {
    let (site, receiver) = (Site::new(), Receiver::answering("200 OK"));
    site.publish("t", &[endpoint(&receiver.url()).to_snapshot()]);
    site.relay_to_targets(&[]).run_due().unwrap();

    let why = "127.0.0.1 is a loopback address; if targets may be there, allow its network";
    assert_eq!(
        site.reasons(),
        [format!("{} is refused: {why}", receiver.url())]
    );
    assert_eq!(receiver.connections(), 0);
}

#[test]
fn a_bad_snapshot_is_a_dead_letter_that_says_why_and_quotes_nothing() {
    let own = Receiver::answering("200 OK");
    let with = |url: &str, secret: &str| format!(r#"{{"url":"{url}","secret":"{secret}"}}"#);
    for (snapshot, why) in [
        (String::new(), "it is not JSON"),
        ("hunter2".to_owned(), "it is not JSON"),
        ("[".repeat(100_000), "it is not JSON"),
        (r#""hunter2""#.to_owned(), "it has no text called `url`"),
        (
            r#"{"url":["hunter2"]}"#.to_owned(),
            "it has no text called `url`",
        ),
        (
            format!(r#"{{"url":"{}"}}"#, own.url()),
            "it has no text called `secret`",
        ),
        (with(&own.url(), ""), "there is no secret"),
        (with(&own.url(), "hunter2!"), "secret 1 is not valid"),
        (
            with("hunter2", SECRET),
            "the URL is not valid (relative URL",
        ),
        (
            with(&"hunter2".repeat(2000), SECRET),
            "the URL is not valid (it has over",
        ),
        (
            with("file:///hunter2", SECRET),
            "the URL's scheme is refused",
        ),
        (
            with(&format!("ftp://{}/hunter2", own.address), SECRET),
            "the URL's scheme is refused",
        ),
    ] {
        let site = Site::new();
        site.publish("t", &[snapshot]);
        site.relay_to_targets(&["127.0.0.1"]).run_due().unwrap();
        let reason = &site.reasons()[0];
        assert!(
            reason.starts_with(&format!("the target's snapshot cannot be used: {why}")),
            "{reason}"
        );
        assert!(!reason.contains("hunter2"));
    }
    assert_eq!(own.connections(), 0);
}

#[test]
fn a_job_that_is_no_delivery_is_a_dead_letter() {
    let site = Site::new();
    site.put(NewJob::new("fanout.hook.t", "{}"));
    site.relay_to_targets(&[]).run_due().unwrap();
    assert!(site.reasons()[0].starts_with("the job is not a fan-out delivery"));
}

#[test]
fn debug_output_has_no_secret() {
    let endpoint = endpoint("https://ada:hunter2@example.com/hunter2?hunter2");
    assert_eq!(
        format!("{endpoint:?}"),
        r#"Endpoint { origin: "https://example.com", .. }"#
    );
    let snapshot = endpoint.to_snapshot();
    assert_eq!(
        Endpoint::from_snapshot(snapshot.as_bytes())
            .unwrap()
            .to_snapshot(),
        snapshot
    );
}
