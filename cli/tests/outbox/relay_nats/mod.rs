//! `outbox relay nats`. Run these under `scripts/with-nats`.

mod broker;
mod crashes;

use std::time::Duration;

use relay::nats::async_nats::jetstream::stream::DiscardPolicy;
use rustix::process::Signal;
use storage_core::prelude::*;

use self::broker::{Broker, header};
use crate::support::{Call, Site, assert_has, column, eventually, numbers};

const OUTAGE: &str = "NATS takes no messages";

fn relay(site: &Site, words: &str, broker: &Broker) -> Call {
    site.outbox("relay nats")
        .words(words)
        .arg("--url")
        .arg(&broker.url)
}

#[test]
fn a_message_has_the_jobs_name_id_and_headers_and_no_forged_ones() {
    let (site, broker) = (
        Site::sqlite().migrated(),
        Broker::new(|it| it.allow_rollup = true),
    );
    site.put("order.placed first --ordering-key k");
    let mut put = site.outbox("put order.paid 17 --schema-version 2 --ordering-key k");
    for header in [
        "traceparent=00-ab-cd-01",
        "Nats-Msg-Id=forged",
        "nats-rollup=all",
        "Outbox-Version=9",
        "inside=Nats-Rollup: all",
        "X-Nats-Msg-Id=forged",
        "split=a\r\nforged: 1",
        "a b=1",
    ] {
        put = put.arg("--header").arg(header);
    }
    let id = put.ok();
    let stderr = relay(&site, "order.* --once --log trace", &broker)
        .start()
        .exits(0)
        .stderr();

    let message = &broker.messages()[1];
    assert_eq!(
        (message.subject.as_str(), &message.payload[..]),
        ("order.paid", &b"17"[..])
    );
    let names = message.headers.iter().map(|(name, _)| name.to_string());
    let mut lines = Vec::from_iter(names.map(|name| format!("{name}: {}", header(message, &name))));
    lines.sort();
    let id = format!("Nats-Msg-Id: {}", id.trim_end());
    assert_eq!(
        lines,
        [
            &id,
            "Outbox-Key: k",
            "Outbox-Version: 2",
            "traceparent: 00-ab-cd-01"
        ]
    );
    let (_, password) = broker
        .url
        .split_once('@')
        .unwrap()
        .0
        .rsplit_once(':')
        .unwrap();
    assert!(!stderr.contains(password));
}

#[test]
fn what_cannot_be_published_says_why_and_stops_nothing_else() {
    let (site, broker) = (
        Site::sqlite().migrated(),
        Broker::new(|it| it.max_message_size = 1000),
    );
    for name in [
        "order.a b",
        "order..a",
        "order.>",
        "$JS.API.STREAM.DELETE.ORDERS",
    ] {
        site.outbox("put").arg(name).arg("").ok();
    }
    site.outbox("put order.huge --file -")
        .input(vec![0; 2 << 20])
        .ok();
    let large = site.put(&format!("order.large {}", "x".repeat(2000)));
    let stray = site.put("stray hello");
    site.put("order.good hello");
    relay(&site, "* --once --backoff 1h", &broker).ok();

    assert_eq!(broker.count(), 1);
    let mut reasons = column(&site.dead_letters(), "reason");
    reasons.sort();
    assert_has(&reasons.remove(0), "max payload size exceeded");
    assert_eq!(reasons.len(), 4);
    assert!(
        reasons
            .iter()
            .all(|it| it.contains("makes no NATS subject, because"))
    );
    assert_has(
        &site.job(&large)["last_error"].to_string(),
        "the stream refused it: message size exceeds",
    );
    assert_eq!(
        site.job(&stray)["last_error"],
        r#"no stream has the subject "stray"; add one"#
    );
    assert_has(
        &relay(&site, "order..*", &broker).fails(1),
        "makes no NATS subject",
    );
}

#[test]
fn a_duplicate_window_under_two_leases_is_reported_once() {
    let site = Site::sqlite().migrated();
    let broker = Broker::new(|it| it.duplicate_window = Duration::from_secs(59));
    for (flags, warnings) in [("", 1), ("--lease 29500ms", 0)] {
        site.outbox("put order.placed --lines -")
            .input(numbers(5))
            .ok();
        let ended = relay(&site, "order.* --once", &broker)
            .words(flags)
            .start()
            .exits(0);
        assert_eq!(
            ended.stderr().matches("shorter than two leases").count(),
            warnings
        );
    }
}

#[test]
fn an_outage_uses_no_attempts() {
    let (site, broker) = (Site::sqlite().migrated(), Broker::new(|_| ()));
    for (begin, end) in [("stop KILL", "start"), ("signal STOP", "signal CONT")] {
        broker.purge();
        let running = relay(&site, "order.* --max-attempts 1 --timeout 4s", &broker).start();
        site.put("order.placed first");
        eventually("it is connected", || site.jobs().is_empty());
        broker.control(begin);
        site.outbox("put order.placed --lines -")
            .input(numbers(20))
            .ok();
        eventually("it reports the outage", || {
            running.stderr().contains(OUTAGE)
        });
        broker.control(end);
        eventually("it has caught up", || site.jobs().is_empty());
        running.signal(Signal::TERM);
        running.exits(0);
        site.assert_unharmed(0);
        assert_eq!(broker.count(), 21);
    }
}

#[test]
fn a_relay_waits_for_a_broker_that_is_down_at_its_start_unless_it_runs_once() {
    let (site, broker) = (Site::sqlite().migrated(), Broker::new(|_| ()));
    site.put("order.placed hello");
    let wrong = broker.url.replacen('@', "x@", 1);
    let refused = site
        .outbox("relay nats order.*")
        .with(|it| it.env("OUTBOX_NATS_URL", wrong));
    assert_has(&refused.fails(1), "authorization violation");

    broker.control("stop TERM");
    assert_has(
        &relay(&site, "order.* --once", &broker).fails(1),
        "cannot connect to NATS",
    );
    let running = relay(
        &site,
        "order.* --until-empty --max-attempts 1 --timeout 4s",
        &broker,
    )
    .start();
    eventually("it reports the outage", || {
        running.stderr().contains(OUTAGE)
    });
    broker.control("start");
    running.exits(0);
    assert_eq!(broker.count(), 1);
}

#[test]
fn a_full_stream_uses_no_attempts() {
    let site = Site::sqlite().migrated();
    let broker = Broker::new(|it| (it.max_messages, it.discard) = (3, DiscardPolicy::New));
    site.outbox("put order.placed --lines -")
        .input(numbers(5))
        .ok();
    let once = relay(
        &site,
        "order.* --once --max-attempts 1 --timeout 4s",
        &broker,
    );
    assert_has(&once.fails(1), "error: NATS takes no messages");
    site.assert_unharmed(2);
    assert!(
        site.jobs()
            .iter()
            .all(|job| job["due_at"] == job["created_at"])
    );

    let running = relay(&site, "order.* --until-empty --max-attempts 1", &broker).start();
    eventually("it reports the outage", || {
        running.stderr().contains("maximum messages exceeded")
    });
    broker.purge();
    running.exits(0);
    site.assert_unharmed(0);
    assert_eq!(broker.count(), 2);
}

#[test]
fn a_message_that_its_stream_can_never_hold_is_no_outage() {
    let site = Site::sqlite().migrated();
    let broker = Broker::new(|it| (it.max_bytes, it.discard) = (10_000, DiscardPolicy::New));
    let job = NewJob::new("order.placed", vec![0; 9990]);
    site.store().put(job).unwrap();
    site.outbox("put order.placed --lines -")
        .input(numbers(20))
        .ok();
    relay(&site, "order.* --once --max-attempts 1 --batch 1", &broker).ok();

    assert_eq!(broker.count(), 20);
    assert_has(
        &column(&site.dead_letters(), "reason")[0],
        "too large for its stream",
    );
}

#[test]
fn names_that_are_refused_take_no_slots_from_another() {
    let site = Site::sqlite().migrated();
    let broker = Broker::new(|it| (it.max_bytes, it.discard) = (30_000, DiscardPolicy::New));
    // The stream has room for one of these, and then only for small ones.
    let large = |number| NewJob::new(format!("order.{number}"), vec![0; 16_000]);
    site.store().put_all((0..40).map(large)).unwrap();
    site.outbox("put order.small --lines - --ordering-key k")
        .input(numbers(60))
        .ok();
    // If each held its slot for a second, the key's 60 jobs would wait for 40 s each.
    let running = relay(&site, "order.* --max-attempts 1 --concurrency 1", &broker).start();
    eventually("the small ones are stored", || broker.count() == 61);
    running.signal(Signal::TERM);
    running.exits(0);
    site.assert_unharmed(39);
}
