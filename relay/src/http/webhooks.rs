//! The sink that posts webhooks.

use std::borrow::Cow;
use std::time::{Duration, Instant, SystemTime};

use reqwest::StatusCode;
use reqwest::header::{AUTHORIZATION, COOKIE, HeaderMap};
use storage_core::__private::find_cause;
use storage_core::Job;
use storage_core::worker::{Failure, HandlerResult};

use super::client::{Clients, is_shortage};
use super::guard::{Guard, Refusal};
use super::pauses::{Pauses, TIME_TO_SAVE};
use super::{Endpoint, Error, Network, headers, reply};
use crate::{Message, Settings, Sink};

const SHORTAGE_PAUSE: Duration = Duration::from_secs(1);

/// Posts each message as a signed webhook.
///
/// | Reply | The job |
/// |---|---|
/// | 2xx | is done |
/// | 410 | fails for good |
/// | Any other, or none | is retried. A redirect is not followed |
/// | The same with `Retry-After` | is retried, and its group is paused that long, up to an hour |
///
/// It trusts the system's root certificates, or those of `SSL_CERT_FILE` and `SSL_CERT_DIR`, and
/// never uses a proxy.
#[derive(Debug)]
pub struct Webhooks {
    destination: Destination,
    clients: Clients,
    pauses: Pauses,
}

#[derive(Debug)]
enum Destination {
    Fixed(Box<Endpoint>),
    Snapshot(Guard),
}

impl Webhooks {
    /// Posts every message to `endpoint`. That is trusted, and may have any address.
    ///
    /// # Errors
    ///
    /// If the client cannot be set up.
    pub fn to(endpoint: Endpoint) -> Result<Self, Error> {
        Ok(Self {
            destination: Destination::Fixed(Box::new(endpoint)),
            clients: Clients::new(None)?,
            pauses: Pauses::default(),
        })
    }

    /// Posts each fan-out delivery to the [endpoint in its snapshot](Endpoint::from_snapshot).
    ///
    /// Those URLs are not trusted. It connects only to public addresses, and to those in the
    /// `allowed` networks. A job fails for good if its URL has no such address, if its snapshot is
    /// not valid, or if it is not a delivery.
    ///
    /// # Errors
    ///
    /// If the client cannot be set up.
    pub fn to_targets(allowed: impl IntoIterator<Item = Network>) -> Result<Self, Error> {
        let guard = Guard::new(allowed.into_iter().collect());
        Ok(Self {
            clients: Clients::new(Some(guard.clone()))?,
            destination: Destination::Snapshot(guard),
            pauses: Pauses::default(),
        })
    }

    /// The relay's own trouble costs `job` neither an attempt nor its place in line.
    fn after_shortage(&self, job: &Job) -> Failure {
        tracing::warn!("there are too many open files; raise the limit, or lower the concurrency");
        self.clients.retire();
        Failure::defer(job.due).pause_here(SHORTAGE_PAUSE)
    }

    fn endpoint_of(&self, message: &Message) -> Result<Cow<'_, Endpoint>, Failure> {
        let guard = match &self.destination {
            Destination::Fixed(endpoint) => return Ok(Cow::Borrowed(endpoint)),
            Destination::Snapshot(guard) => guard,
        };
        let Some(delivery) = message.delivery() else {
            return Err(Failure::permanent(
                "the job is not a fan-out delivery, so it has no URL; give the relay one",
            ));
        };
        let endpoint = Endpoint::from_snapshot(&delivery.target.snapshot).map_err(|error| {
            Failure::permanent(format!("the target's snapshot cannot be used: {error}"))
        })?;
        match guard.check_literal(&endpoint.url) {
            Ok(()) => Ok(Cow::Owned(endpoint)),
            Err(refusal) => Err(refused(&endpoint, refusal)),
        }
    }
}

impl Sink for Webhooks {
    /// The retries of a job span 2.7 to 5.5 days.
    const DEFAULTS: Settings = Settings {
        max_attempts: 24,
        backoff: Duration::from_secs(5),
        max_backoff: Duration::from_secs(12 * 3600),
        ..Settings::STANDARD
    };

    async fn send(&self, message: Message) -> HandlerResult {
        let attempt = message.context().clone();
        if let Some(pause) = self.pauses.pass_on_to(&attempt) {
            return Err(Failure::defer(pause.min(TIME_TO_SAVE)).pause_group(pause));
        }
        let endpoint = self.endpoint_of(&message)?;
        let headers = headers::of(&message, &endpoint, SystemTime::now())?;
        let credentials = credentials_in(&headers);
        let request = self.clients.current()?.post(endpoint.url.clone());
        let request = request.headers(headers).body(message.into_payload());
        // A little before the worker's timeout, whose error would not name the endpoint.
        let sent_at = Instant::now();
        let time_left = attempt.deadline().saturating_duration_since(sent_at);
        let response = match request.timeout(time_left - time_left / 50).send().await {
            Ok(response) => response,
            Err(error) if is_shortage(&error) => {
                return Err(self.after_shortage(attempt.job()));
            }
            Err(error) => return Err(not_sent(&endpoint, error)),
        };

        let status = response.status();
        let pause = reply::retry_after(response.headers(), SystemTime::now());
        let body = reply::start_of(response, attempt.deadline()).await;
        if status.is_success() {
            self.pauses.accepted(&attempt, sent_at);
            return Ok(());
        }
        let quote = reply::quote(&body, &[endpoint.confidential(), credentials].concat());
        let error = describe(&endpoint, status, &quote);
        match pause {
            _ if status == StatusCode::GONE => Err(Failure::permanent(error)),
            // The job also keeps its backoff, or many short pauses would use up its attempts.
            Some(pause) => {
                self.pauses.begin(&attempt, pause);
                Err(Failure::from(error).pause_group(pause))
            }
            None => Err(error.into()),
        }
    }
}

/// The values among `headers` with which a request could be made again.
fn credentials_in(headers: &HeaderMap) -> Vec<Vec<u8>> {
    let names = [headers::SIGNATURE, AUTHORIZATION.as_str(), COOKIE.as_str()];
    let values = names.into_iter().filter_map(|name| headers.get(name));
    values.map(|value| value.as_bytes().to_vec()).collect()
}

fn refused(endpoint: &Endpoint, refusal: Refusal) -> Failure {
    Failure::permanent(format!("{} is refused: {refusal}", endpoint.origin()))
}

fn not_sent(endpoint: &Endpoint, error: reqwest::Error) -> Failure {
    if let Some(&refusal) = find_cause::<Refusal>(&error) {
        return refused(endpoint, refusal);
    }
    let causes = Failure::from(error.without_url());
    format!("{} did not answer: {causes}", endpoint.origin()).into()
}

fn describe(endpoint: &Endpoint, status: StatusCode, quote: &str) -> String {
    let mut text = format!("{} answered {}", endpoint.origin(), status.as_str());
    if let Some(reason) = status.canonical_reason() {
        text = format!("{text} {reason}");
    }
    if status.is_redirection() {
        text.push_str(", and redirects are not followed");
    }
    if !quote.is_empty() {
        text = format!("{text}: {quote}");
    }
    text
}
