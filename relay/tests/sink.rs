//! What any sink is given, and what its answers do.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

use std::sync::{Arc, Mutex};
use std::time::Duration;

use relay::{Message, Sending, Settings, Sink};
use storage_core::prelude::*;
use storage_core::worker::{Failure, HandlerResult, Route};
use storage_core::{DeadFilter, Event, ManualClock, OnWaiting, Paging, Target};
use storage_memory::MemoryStore;

const HOUR: Duration = Duration::from_secs(3600);

/// Keeps every message. It refuses the payload `bad`, and `flaky` at its first attempt.
#[derive(Clone, Default)]
struct Recorder(Arc<Mutex<Vec<Message>>>);

impl Sink for Recorder {
    async fn send(&self, message: Message) -> HandlerResult {
        self.0.lock().unwrap().push(message.clone());
        match (message.payload(), message.context().attempt()) {
            (b"bad", _) => Err(Failure::permanent("refused")),
            (b"flaky", 1) => Err("not now".into()),
            _ => Ok(()),
        }
    }
}

impl Recorder {
    fn relay(&self, store: &MemoryStore, route: Route<storage_core::worker::Payload>) {
        let worker = relay::worker(store.clone(), route, self.clone());
        worker.build().unwrap().run_due().unwrap();
    }

    fn each<T>(&self, part: impl Fn(&Message) -> T) -> Vec<T> {
        self.0.lock().unwrap().iter().map(part).collect()
    }

    fn payloads(&self) -> String {
        let text = |message: &Message| String::from_utf8_lossy(message.payload()).into_owned();
        self.each(text).join(" ")
    }
}

fn frozen() -> (MemoryStore, ManualClock, Recorder) {
    let clock = ManualClock::default();
    (
        MemoryStore::with_clock(clock.clone()),
        clock,
        Recorder::default(),
    )
}

#[test]
fn a_message_has_its_jobs_parts() {
    let (store, _, sink) = frozen();
    let job = NewJob::new(("order.paid", 3), "17").ordering_key("k");
    let id = store.put(job.header("h", "v")).unwrap().id;
    sink.relay(&store, Route::matching("order.*"));

    let message = sink.each(Message::clone).remove(0);
    assert_eq!(message.id(), id.to_string());
    assert_eq!((message.name(), message.version()), ("order.paid", 3));
    assert_eq!(
        (message.key(), message.headers().get("h")),
        (Some("k"), Some("v"))
    );
    assert_eq!((message.payload(), message.delivery()), (&b"17"[..], None));
    assert_eq!(message.context().lease(), Duration::from_secs(30));
}

#[test]
fn a_delivery_has_its_events_payload_and_keeps_its_id_through_a_replay() {
    let (store, _, sink) = frozen();
    let target = Target::new("hook", "acme").snapshot("hunter2");
    store
        .publish(Event::new("e", "placed", "bad").targets([target]))
        .unwrap();
    sink.relay(&store, Route::matching("fanout.*"));
    let letters = store.dead_letters(DeadFilter::all(), Paging::default());
    store.replay(letters.unwrap().rows[0].id).unwrap();
    sink.relay(&store, Route::matching("fanout.*"));

    assert_eq!(sink.payloads(), "bad bad");
    let first = sink.each(Message::clone).remove(0);
    let id = first.delivery().unwrap().id.to_string();
    assert_eq!(sink.each(|it| it.id().to_owned()), [id.as_str(); 2]);
    let shown = format!(r#"Message {{ id: "{id}", name: "fanout.hook.placed", .. }}"#);
    assert_eq!(format!("{first:?}"), shown);
}

#[test]
fn a_key_waits_for_its_confirmation_across_names() {
    let (store, clock, sink) = frozen();
    let jobs = [("a.1", "flaky"), ("a.2", "next")];
    let jobs = jobs.map(|(name, payload)| NewJob::new(name, payload).ordering_key("k"));
    store.put_all(jobs).unwrap();
    sink.relay(&store, Route::matching("a.*"));
    assert_eq!(sink.payloads(), "flaky");

    clock.advance(HOUR);
    sink.relay(&store, Route::matching("a.*"));
    assert_eq!(sink.payloads(), "flaky flaky next");
    let ids = sink.each(|it| it.id().to_owned());
    assert!(ids[0] == ids[1] && ids[1] != ids[2]);
}

#[test]
fn a_route_can_hold_its_key() {
    let routes = [Route::matching("a"), Route::matching("a").hold_key()];
    for (route, sent) in routes.into_iter().zip(["bad next", "bad"]) {
        let (store, _, sink) = frozen();
        let jobs = ["bad", "next"].map(|payload| NewJob::new("a", payload).ordering_key("k"));
        store.put_all(jobs).unwrap();
        sink.relay(&store, route);
        assert_eq!(sink.payloads(), sent);
    }
}

#[test]
fn content_that_joins_a_job_between_attempts_is_no_repeat() {
    let (store, clock, sink) = frozen();
    let put = |payload| NewJob::new("a", payload).coalesce("k", OnWaiting::Replace);
    let first = store.put(put("flaky")).unwrap().id;
    sink.relay(&store, Route::matching("a"));
    let second = store.put(put("newer")).unwrap().id;
    clock.advance(HOUR);
    sink.relay(&store, Route::matching("a"));

    assert_eq!((first, sink.payloads().as_str()), (second, "flaky newer"));
    let ids = sink.each(|it| it.id().to_owned());
    assert!(ids[0] != ids[1] && ids[1].starts_with(&first.to_string()));
}

#[test]
fn each_message_of_a_pipeline_has_its_own_outcome() {
    let (store, _, sink) = frozen();
    let jobs = ["good", "bad", "flaky"].map(|payload| NewJob::new("a", payload));
    store.put_all(jobs).unwrap();
    let mut settings = Settings::STANDARD;
    settings.sending = Sending::Pipelined(256);
    let worker = relay::worker_with(store.clone(), "a", sink.clone(), settings);
    let report = worker.build().unwrap().run_due().unwrap();

    assert_eq!([report.done, report.dead, report.retried], [1; 3]);
    let letters = store.dead_letters(DeadFilter::all(), Paging::default());
    assert_eq!(letters.unwrap().rows[0].job.payload, b"bad");
    let deadlines = sink.each(|it| it.context().deadline());
    assert_eq!(deadlines, [deadlines[0]; 3]);
}
