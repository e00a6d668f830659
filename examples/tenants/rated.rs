//! A mail provider allows so many requests a second, and refuses the rest.

use std::time::{Duration, Instant};

use anyhow::Result;
use outbox::prelude::*;
use outbox::worker::{Failure, HandlerResult, Until, Worker};
use outbox::{PolicyChange, Rate};
use ureq::http::StatusCode;

use crate::provider::{self, Provider};

const NAME: &str = "email.send";
const EMAILS: usize = 35;
const SLOTS: usize = 3;

/// What a handler makes of a refusal and its `Retry-After`.
type OnRefusal = fn(Duration) -> Failure;

/// The refused job comes again later and keeps its attempt, but the next ones run into the limit.
fn defer(wait: Duration) -> Failure {
    Failure::defer(wait)
}

/// The others wait too, in every worker. For a limit on each tenant, there is `pause_group`.
fn pause(wait: Duration) -> Failure {
    Failure::defer(wait).pause_name(wait)
}

pub(crate) fn show() -> Result<()> {
    let allowed = provider::PER_SECOND;
    println!(
        "{EMAILS} emails go to a provider that takes {allowed} a second, and answers 429 to more"
    );
    run("a 429 defers", None, defer)?;
    run("a 429 pauses", None, pause)?;
    // Below the provider's rate, as requests that start evenly can arrive in a bunch.
    let rate = Rate::per_second(15)?;
    let policy = PolicyChange::new("email.*").rate(rate);
    run(&format!("a rate of {rate}"), Some(policy), pause)
}

fn run(label: &str, policy: Option<PolicyChange>, on_refusal: OnRefusal) -> Result<()> {
    let store = crate::outbox_with(policy)?;
    store.put_all((0..EMAILS).map(|n| NewJob::new(NAME, format!("reader{n}@example.com"))))?;

    let provider = Provider::start()?;
    let url = provider.url();
    let http = ureq::Agent::config_builder()
        .http_status_as_error(false)
        .timeout_global(Some(Duration::from_secs(20)))
        .proxy(None)
        .build()
        .new_agent();
    let began = Instant::now();
    Worker::builder(store)
        .handle(NAME, move |to, _| send(&http, &url, &to, on_refusal))
        .concurrency(SLOTS)
        .until(Until::Empty)
        .build()?
        .run()?;

    let ((accepted, refused), took) = (provider.accepted_and_refused(), began.elapsed());
    println!("  {label:<16} {accepted} accepted and {refused} refused, in {took:.1?}");
    Ok(())
}

fn send(http: &ureq::Agent, url: &str, to: &[u8], on_refusal: OnRefusal) -> HandlerResult {
    let response = http.post(url).send(to)?;
    match (response.status(), response.headers().get("retry-after")) {
        (StatusCode::OK, _) => Ok(()),
        (StatusCode::TOO_MANY_REQUESTS, Some(seconds)) => {
            Err(on_refusal(Duration::from_secs(seconds.to_str()?.parse()?)))
        }
        (status, _) => Err(format!("the provider answered {status}").into()),
    }
}
