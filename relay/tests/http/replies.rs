//! What each reply does.

use std::io::{Read, Write};

use relay::http::Webhooks;
use storage_core::{Clock, PauseScope};

use crate::support::*;

#[test]
fn only_2xx_is_success_and_only_410_is_final() {
    for status in [
        200, 202, 299, 300, 304, 400, 401, 404, 409, 410, 429, 500, 503, 999,
    ] {
        let (site, receiver) = (Site::new(), Receiver::answering(format!("{status} Any")));
        site.put(NewJob::new("a", ""));
        let report = site.relay_to(&receiver.url()).run_due().unwrap();
        let expected = match status {
            200..300 => [1, 0, 0],
            410 => [0, 0, 1],
            _ => [0, 1, 0],
        };
        assert_eq!(
            [report.done, report.retried, report.dead],
            expected,
            "{status}"
        );
    }
}

#[test]
fn a_redirect_is_not_followed() {
    let elsewhere = Receiver::answering("200 OK");
    for status in [301, 302, 303, 307, 308] {
        let head = format!("{status} Moved\r\nlocation: {}", elsewhere.url());
        let (site, receiver) = (Site::new(), Receiver::answering(head));
        site.put(NewJob::new("a", ""));
        site.relay_to(&receiver.url()).run_due().unwrap();
        assert!(site.errors()[0].ends_with(", and redirects are not followed"));
    }
    assert_eq!(elsewhere.connections(), 0);
}

#[test]
fn the_default_retries_span_days() {
    let (site, receiver) = (Site::new(), Receiver::answering("503 Later"));
    site.put(NewJob::new("a", ""));
    let (mut relay, began) = (site.relay_to(&receiver.url()), site.clock.now());
    while relay.run_due().unwrap().dead == 0 {
        let jobs = site
            .store
            .jobs(storage_core::JobFilter::all(), Default::default());
        site.clock
            .advance(jobs.unwrap().rows[0].job.due.since(site.clock.now()));
    }
    let days = site.clock.now().since(began).as_secs_f64() / 86_400.0;
    assert!((2.7..5.5).contains(&days), "{days}");
    assert_eq!(receiver.requests().len(), 24);
}

#[test]
fn an_error_has_the_status_and_the_start_of_the_reply() {
    let body = format!("no such\r\n\torder{}", "!".repeat(100_000));
    let receiver = Receiver::start(move |_, stream| reply(stream, "422 Whatever", &body));
    let site = Site::new();
    site.put(NewJob::new("a", ""));
    site.relay_to(&format!("{}/hook", receiver.url()))
        .run_due()
        .unwrap();
    let start = format!("{} answered 422 Unprocessable Entity", receiver.url());
    assert_eq!(
        site.errors(),
        [format!("{start}: no such order{}...", "!".repeat(497))]
    );
}

#[test]
fn an_error_has_no_secret_whatever_the_receiver_repeats() {
    let echo = Receiver::start(|request, stream| {
        let [signature, credentials] =
            ["webhook-signature", "authorization"].map(|it| request.header(it));
        let body = format!("{SECRET} {signature} {credentials} pa$s {}", request.path);
        reply(stream, "400 Bad", &body)
    });
    let hangs_up = Receiver::start(|_, _| Err(std::io::ErrorKind::Other.into()));
    let site = Site::new();
    for (name, receiver) in [("echo", &echo), ("hangs_up", &hangs_up)] {
        site.put(NewJob::new(name, ""));
        let url = format!(
            "http://ada:pa%24s@{}/in/T0KENT0KENT0KEN?key=K3YK3YK3YK3Y",
            receiver.address
        );
        site.relay_to(&url).run_due().unwrap();
    }

    let errors = site.errors();
    assert!(errors[0].starts_with(&format!("{} did not answer: ", hangs_up.url())));
    assert!(
        !errors[0].contains("T0KEN") && !errors[0].contains("ada"),
        "{errors:?}"
    );
    let (_, quote) = errors[1].split_once("400 Bad Request: ").unwrap();
    let words = Vec::from_iter(quote.split(['*', ' ']).filter(|it| !it.is_empty()));
    assert_eq!(words, ["whsec_", "/in/", "?"]);
}

#[test]
fn a_reply_with_no_end_counts_by_its_status() {
    for (status, chunk) in [(200, 4096), (200, 0), (500, 4096), (500, 0)] {
        let receiver = Receiver::start(move |_, stream| {
            write!(stream, "HTTP/1.1 {status} Any\r\n\r\nstart")?;
            if chunk == 0 {
                return stream.read_exact(&mut [0]);
            }
            loop {
                stream.write_all(&vec![b'x'; chunk])?;
            }
        });
        let site = Site::new();
        site.put(NewJob::new("a", ""));
        let report = site.relay_to(&receiver.url()).run_due().unwrap();
        assert_eq!(report.done, u64::from(status == 200));
        assert!(
            site.errors()
                .iter()
                .all(|it| it.contains("Error: start") && it.len() < 600)
        );
    }
}

#[test]
fn a_receiver_that_never_answers_costs_one_attempt_at_the_timeout() {
    let (site, receiver) = (
        Site::new(),
        Receiver::start(|_, stream| stream.read_exact(&mut [0])),
    );
    site.put(NewJob::new("a", ""));
    let relay = site.builder(Webhooks::to(endpoint(&receiver.url())).unwrap());
    relay
        .timeout(SECOND / 5)
        .build()
        .unwrap()
        .run_due()
        .unwrap();
    // On a busy machine, the worker's own timeout can come first.
    let error = site.errors().remove(0);
    let is_named = error.starts_with(&receiver.url()) && error.ends_with("timed out");
    assert!(
        is_named || error == "the handler timed out after 200ms",
        "{error}"
    );
}

/// It answers the body `busy` with 429 and `headers`.
fn throttling(headers: &'static str) -> Receiver {
    Receiver::start(move |request, stream| match &request.body[..] {
        b"busy" => reply(stream, &format!("429 Slow\r\n{headers}"), ""),
        _ => reply(stream, "200 OK", ""),
    })
}

fn bodies(receiver: &Receiver) -> Vec<String> {
    let requests = receiver.requests().into_iter();
    let mut bodies = Vec::from_iter(requests.map(|it| String::from_utf8(it.body).unwrap()));
    bodies.sort();
    bodies
}

#[test]
fn retry_after_pauses_that_group_under_every_name() {
    for (headers, seconds) in [
        ("retry-after: 120", 120),
        ("retry-after: 86400", 3600),
        (
            "date: Sat, 01 Jan 2000 00:00:00 GMT\r\nretry-after: Sat, 01 Jan 2000 00:05:00 GMT",
            300,
        ),
    ] {
        let (site, receiver) = (Site::new(), throttling(headers));
        let mut relay = site.relay_to(&receiver.url());
        site.put(NewJob::new("a", "busy").group("acme"));
        site.put(NewJob::new("a", "same name").group("acme"));
        site.put(NewJob::new("a", "other group").group("zeta"));
        relay.run_due().unwrap();
        let other = site.store.put(NewJob::new("b", "other name").group("acme"));
        relay.run_due().unwrap();
        let other = site.store.job(other.unwrap().id).unwrap().unwrap();
        assert_eq!(other.job.attempts, 0);

        site.clock.advance((seconds - 1) * SECOND);
        relay.run_due().unwrap();
        assert_eq!(bodies(&receiver), ["busy", "other group"], "{headers}");
        site.clock.advance(SECOND);
        relay.run_due().unwrap();
        assert!(bodies(&receiver).len() > 2, "{headers}");
    }
}

#[tokio::test]
async fn no_job_of_one_claim_gets_past_a_pause_under_another_name() {
    let (site, receiver) = (Site::new(), throttling("retry-after: 600"));
    site.put(NewJob::new("a", "busy").group("acme"));
    let relay = site.builder(Webhooks::to(endpoint(&receiver.url())).unwrap());
    let paused_under = async |names| {
        while site.store.pauses().unwrap().len() < names && receiver.requests().len() < 2 {
            tokio::time::sleep(SECOND / 100).await;
        }
    };
    let scenario = async {
        paused_under(1).await;
        site.store
            .put_all(vec![NewJob::new("b", "next").group("acme"); 50])
            .unwrap();
        paused_under(2).await;
    };
    let running = relay
        .poll(SECOND / 100)
        .build()
        .unwrap()
        .run_async(scenario);
    let report = tokio::time::timeout(120 * SECOND, running)
        .await
        .unwrap()
        .unwrap();
    assert_eq!(
        (bodies(&receiver), report.retried),
        (vec!["busy".to_owned()], 1)
    );
}

#[test]
fn an_operator_can_end_a_pause_early() {
    let (site, receiver) = (Site::new(), throttling("retry-after: 600"));
    let mut relay = site.relay_to(&receiver.url());
    for (name, body) in [("a", "busy"), ("b", "next")] {
        site.put(NewJob::new(name, body).group("acme"));
        relay.run_due().unwrap();
    }
    let pauses = site.store.pauses().unwrap();
    assert_eq!(pauses.len(), 2);
    assert!(
        pauses
            .iter()
            .all(|it| matches!(it.scope, PauseScope::Group(Some(_))))
    );

    site.clock.advance(SECOND);
    site.store.resume_group("b", "acme").unwrap();
    relay.run_due().unwrap();
    assert_eq!(bodies(&receiver), ["busy", "next"]);

    // That was accepted, so the relay pauses no further name.
    site.put(NewJob::new("c", "third").group("acme"));
    assert_eq!(relay.run_due().unwrap().done, 1);
}
