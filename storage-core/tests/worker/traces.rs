//! Spans, events, and the trace context that travels in headers.
//!
//! The subscriber and the put hook are global, so each test picks out its own jobs by name.

use std::fmt::{Debug, Write};
use std::sync::LazyLock;

use storage_core::{Event as Published, Job, Target};
use tracing::field::Field;
use tracing::span::{Attributes, Id};
use tracing::{Event, Span, Subscriber};
use tracing_subscriber::layer::{self, Layer, SubscriberExt};
use tracing_subscriber::registry::LookupSpan;

use crate::support::*;

/// Every span, link and event of the process, as lines.
static LINES: LazyLock<Log<String>> = LazyLock::new(|| {
    let lines = Log::new();
    let subscriber = tracing_subscriber::registry().with(Scribe(lines.clone()));
    tracing::subscriber::set_global_default(subscriber).unwrap();
    storage_core::set_put_hook(|headers| {
        let span = Span::current();
        if span.metadata().is_some_and(|span| span.name() == "request") {
            let parent = format!("00-{:032x}-{:016x}-01", 1, span.id().unwrap().into_u64());
            headers.insert("traceparent", parent).unwrap();
        }
    })
    .unwrap();
    lines
});

struct Scribe(Log<String>);

/// A span's name and fields.
struct Title(String);

fn fields(text: &mut String) -> impl FnMut(&Field, &dyn Debug) {
    move |field, value| write!(text, " {field}={value:?}").unwrap()
}

fn title<S: Subscriber + for<'a> LookupSpan<'a>>(id: &Id, spans: &layer::Context<'_, S>) -> String {
    spans
        .span(id)
        .unwrap()
        .extensions()
        .get::<Title>()
        .unwrap()
        .0
        .clone()
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Scribe {
    fn on_new_span(&self, span: &Attributes<'_>, id: &Id, spans: layer::Context<'_, S>) {
        let mut title = span.metadata().name().to_owned();
        span.record(&mut fields(&mut title));
        self.0.push(format!("[{title}]"));
        spans
            .span(id)
            .unwrap()
            .extensions_mut()
            .insert(Title(title));
    }

    fn on_follows_from(&self, id: &Id, cause: &Id, spans: layer::Context<'_, S>) {
        self.0.push(format!(
            "[{}] follows [{}]",
            title(id, &spans),
            title(cause, &spans)
        ));
    }

    fn on_event(&self, event: &Event<'_>, spans: layer::Context<'_, S>) {
        let span = spans
            .event_span(event)
            .map(|span| title(&span.id(), &spans));
        let mut line = format!(
            "[{}] {}",
            span.unwrap_or_default(),
            event.metadata().level()
        );
        event.record(&mut fields(&mut line));
        self.0.push(line);
    }
}

fn lines_with(text: &str) -> Vec<String> {
    LINES
        .all()
        .into_iter()
        .filter(|line| line.contains(text))
        .collect()
}

fn span_of(id: JobId, name: &str, attempt: u32) -> String {
    format!(r#"[job id={id} name="{name}" schema_version=1 attempt={attempt}]"#)
}

fn link_to_producer(job: &Job, span: &Span) {
    if let Some(parent) = job.headers.get("traceparent") {
        let producer = u64::from_str_radix(parent.split('-').nth(2).unwrap(), 16).unwrap();
        span.follows_from(Id::from_u64(producer));
    }
}

#[test]
fn each_attempt_has_a_span_that_holds_its_events_and_its_verdict() {
    LazyLock::force(&LINES);
    fn noisy(_: Payload, _: Context) -> HandlerResult {
        tracing::info!("inside");
        Err("no".into())
    }
    let handlers: &[fn(Builder) -> Builder] = &[
        |worker| worker.handle("a", noisy),
        #[cfg(feature = "tokio")]
        |worker| worker.handle_async("a", async |payload, context| noisy(payload, context)),
    ];
    for handler in handlers {
        let (store, _) = frozen();
        let id = put(&store, "a");
        let worker = handler(worker(&store)).backoff(Backoff::new(millis(0), millis(0)));
        assert_eq!(worker.max_attempts(2).run_due(), "1 retried, 1 dead");
        let [first, second] = [1, 2].map(|attempt| span_of(id, "a", attempt));
        let expected = [
            first.clone(),
            format!("{first} INFO message=inside"),
            format!(
                r#"{first} WARN message=the attempt failed; the job will be retried error="no""#
            ),
            second.clone(),
            format!("{second} INFO message=inside"),
            format!(
                r#"{second} ERROR message=the job failed for good, and becomes a dead letter error="no""#
            ),
        ];
        assert_eq!(lines_with(&id.to_string()), expected);
    }
}

#[test]
fn a_batch_has_a_span_that_follows_those_of_its_attempts() {
    LazyLock::force(&LINES);
    let (store, _) = frozen();
    let ids = put_many(&store, "a", 2);
    let worker = worker(&store).handle_batch("a", BatchLimits::default(), |_| {
        tracing::info!("in a batch");
        Err(Failure::defer(HOUR))
    });
    assert_eq!(worker.run_due(), "2 deferred");
    for id in ids {
        let span = span_of(id, "a", 1);
        let expected = [span.clone(), format!("[batch jobs=2] follows {span}")];
        assert_eq!(lines_with(&id.to_string()), expected);
    }
    assert_eq!(
        lines_with("in a batch"),
        ["[batch jobs=2] INFO message=in a batch"]
    );
}

#[test]
fn a_traceparent_links_the_producers_span_to_the_handlers() {
    LazyLock::force(&LINES);
    let (store, _) = frozen();
    let request = tracing::info_span!("request", path = "/linked");
    let event = Published::new("e", "placed", "").targets([Target::new("hook", "1")]);
    request.in_scope(|| store.publish(event).unwrap());
    request.in_scope(|| put(&store, "plain"));
    put(&store, "untraced");
    #[cfg(feature = "tokio")]
    tokio::runtime::Runtime::new()
        .unwrap()
        .block_on(tracing::Instrument::instrument(
            store.write_async(|tx| tx.put(NewJob::new("async", ""))),
            request.clone(),
        ))
        .unwrap();

    let names = ["plain", "untraced", "async", "fanout.hook.placed"];
    let worker = names
        .iter()
        .fold(worker(&store), |worker, name| worker.handle(*name, succeed));
    worker
        .dispatch_fanout()
        .on_span(link_to_producer)
        .until(Until::Empty)
        .start()
        .join();
    let links = lines_with(r#"follows [request path="/linked"]"#);
    let count = |name| {
        links
            .iter()
            .filter(|line| line.contains(&format!("{name:?}")))
            .count()
    };
    assert_eq!(
        names.map(count),
        [1, 0, usize::from(cfg!(feature = "tokio")), 1]
    );
}

#[test]
fn a_callers_own_header_wins_and_the_hook_is_set_once() {
    LazyLock::force(&LINES);
    let (store, _) = frozen();
    let job = NewJob::new("a", "").header("traceparent", "mine");
    let id = tracing::info_span!("request").in_scope(|| store.put(job).unwrap().id);
    assert_eq!(
        queued(&store, id).job.headers.get("traceparent"),
        Some("mine")
    );
    assert_eq!(
        storage_core::set_put_hook(|_| ()).unwrap_err().kind(),
        ErrorKind::Misuse
    );
}

#[test]
fn payloads_are_never_logged() {
    LazyLock::force(&LINES);
    const SECRET: &str = "4111-1111";
    let (store, _) = frozen();
    let names = [
        "secret.done",
        "secret.fails",
        "secret.panics",
        "secret.typed",
    ];
    store
        .put_all(names.map(|name| NewJob::new(name, format!("{SECRET:?}"))))
        .unwrap();
    let worker = worker(&store)
        .handle(names[0], |payload, context| {
            Ok(tracing::info!(?payload, ?context))
        })
        .handle(names[1], fail)
        .handle(names[2], |_, _| panic!("no"));
    #[cfg(feature = "serde")]
    let worker = {
        #[derive(serde::Serialize, serde::Deserialize)]
        struct Number(u32);

        impl TypedJob for Number {
            const NAME: &str = "secret.typed";
        }
        worker.handle(Number::route(), succeed)
    };
    worker.max_attempts(1).run_due();

    let deaths = deaths(&store);
    let quoting = deaths.iter().filter(|(_, reason)| reason.contains(SECRET));
    assert_eq!(quoting.count(), usize::from(cfg!(feature = "serde")));
    assert_eq!(lines_with("secret.").len(), 2 * (1 + deaths.len()));
    let bytes = format!("{:?}", SECRET.as_bytes());
    assert_eq!(
        [SECRET, bytes.trim_matches(['[', ']'])].map(lines_with),
        [[""; 0]; 2]
    );
}
