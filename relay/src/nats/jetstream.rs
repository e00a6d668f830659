//! The sink that publishes to JetStream.

use std::collections::HashSet;
use std::error::Error as _;
use std::sync::Mutex;
use std::time::Duration;

use async_nats::connection::State;
use async_nats::jetstream::context::{GetStreamByNameErrorKind, PublishError, PublishErrorKind};
use async_nats::jetstream::publish::PublishAck;
use async_nats::jetstream::{self, Context};
use async_nats::{Client, HeaderMap, Subject};
use bytes::Bytes;
use storage_core::When;
use storage_core::worker::{Failure, HandlerResult};
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};

use super::outage::OutageLog;
use super::{headers, subject};
use crate::sync::lock;
use crate::{Defaults, Message, Sink};

/// In an outage a job keeps its slot at least this long, or the whole queue would be tried in turn.
const OUTAGE_PAUSE: Duration = Duration::from_secs(1);
const RECONNECT_POLL: Duration = Duration::from_millis(50);

/// JetStream's status for what it cannot do at present, such as add to a full stream.
const UNAVAILABLE: usize = 503;

/// Publishes each message under its name as the subject, and waits until a stream has stored it.
///
/// `Nats-Msg-Id` is the message's [id](Message::id), so the stream drops a repeat that comes within
/// its duplicate window. If that is shorter than two leases, a warning is logged.
///
/// | If | The job |
/// |---|---|
/// | The broker is down, silent or full | waits, and uses no attempt |
/// | No stream has the subject, or the stream refuses the message | is retried |
/// | The name makes no subject, or the message is too large for the server | fails for good |
#[derive(Debug)]
pub struct JetStream {
    context: Context,
    client: Client,
    /// The streams whose duplicate windows have been checked.
    checked: Mutex<HashSet<String>>,
    outages: OutageLog,
}

/// Why a message was not stored.
enum NotStored {
    Failed(Failure),
    Outage(String),
    /// Either no stream has the subject, or its stream is down.
    Unanswered(&'static str),
}

impl JetStream {
    /// A sink on `context`, whose client has the servers and the credentials. It creates no stream.
    pub fn new(mut context: Context) -> Self {
        // The worker's timeout decides how long to wait.
        context.set_timeout(Duration::from_secs(86_400));
        Self {
            client: context.client(),
            context,
            checked: Mutex::default(),
            outages: OutageLog::default(),
        }
    }

    fn is_connected(&self) -> bool {
        self.client.connection_state() == State::Connected
    }

    async fn publish(
        &self,
        subject: Subject,
        headers: HeaderMap,
        payload: Bytes,
    ) -> Result<PublishAck, PublishError> {
        // The client would keep the message, and send it however late it reconnects.
        while !self.is_connected() {
            sleep(RECONNECT_POLL).await;
        }
        let sent = self.context.publish_with_headers(subject, headers, payload);
        sent.await?.await
    }

    /// Whether the broker is up, and says that no stream has `subject`.
    async fn lacks_stream(&self, subject: &str, patience: Duration) -> bool {
        let answer = timeout(patience, self.context.stream_by_subject(subject)).await;
        matches!(answer, Ok(Err(error)) if error.kind() == GetStreamByNameErrorKind::NotFound)
    }

    /// A crashed relay's messages are sent again after up to one lease, and it may take another for
    /// a relay to get to them.
    async fn check_window(&self, stream: String, lease: Duration, patience: Duration) {
        if !lock(&self.checked).insert(stream.clone()) {
            return;
        }
        let Ok(Ok(found)) = timeout(patience, self.context.get_stream(&stream)).await else {
            return tracing::warn!(stream, "cannot read the stream's duplicate window");
        };
        let window = found.cached_info().config.duplicate_window;
        if window < lease.saturating_mul(2) {
            tracing::warn!(
                stream,
                ?window,
                ?lease,
                "the stream's duplicate window is shorter than two leases, so a crash can store \
                 a message twice; lengthen the window, or shorten the lease"
            );
        }
    }
}

impl Sink for JetStream {
    /// A message waits for half of the timeout to be stored.
    const DEFAULTS: Defaults = Defaults {
        concurrency: 512,
        batch: 1000,
        timeout: Duration::from_secs(10),
        ..Defaults::STANDARD
    };

    async fn send(&self, message: Message) -> HandlerResult {
        subject::check(message.name()).map_err(Failure::permanent)?;
        let (subject, headers) = (Subject::from(message.name()), headers::of(&message)?);
        let (attempt, began) = (message.context(), Instant::now());
        // All of it must end before the worker's timeout, which would use an attempt.
        let quarter = Instant::from(attempt.deadline()).duration_since(began) / 4;
        let lease = attempt.lease();

        let publish = self.publish(subject.clone(), headers, message.into_payload());
        let not_stored = match timeout_at(began + 2 * quarter, publish).await {
            Ok(Ok(ack)) => {
                // Boxed, so that every task is not as large as this rare step.
                Box::pin(self.check_window(ack.stream, lease, quarter)).await;
                return Ok(());
            }
            Ok(Err(error)) => classify(error),
            Err(_) if self.is_connected() => NotStored::Unanswered("it did not answer in time"),
            Err(_) => NotStored::Outage("there is no connection".to_owned()),
        };
        let cause = match not_stored {
            NotStored::Failed(failure) => return Err(failure),
            NotStored::Outage(cause) => cause,
            NotStored::Unanswered(cause) => {
                if Box::pin(self.lacks_stream(&subject, quarter)).await {
                    let subject = subject.as_str();
                    return Err(format!("no stream has the subject {subject:?}; add one").into());
                }
                cause.to_owned()
            }
        };
        self.outages.report(&subject, &cause);
        sleep_until(began + OUTAGE_PAUSE.min(2 * quarter)).await;
        Err(Failure::defer(When::NOW))
    }
}

fn classify(error: PublishError) -> NotStored {
    let reply = error
        .source()
        .and_then(|it| it.downcast_ref::<jetstream::Error>());
    match (error.kind(), reply) {
        (PublishErrorKind::MaxPayloadExceeded, _) => NotStored::Failed(Failure::permanent(error)),
        (PublishErrorKind::StreamNotFound, _) => NotStored::Unanswered("no stream is listening"),
        (_, Some(reply)) if reply.code() == UNAVAILABLE => NotStored::Outage(reply.to_string()),
        (_, Some(reply)) => NotStored::Failed(format!("the stream refused it: {reply}").into()),
        // A subscriber that is no stream may have answered.
        (PublishErrorKind::Other, None) => NotStored::Unanswered("its answer cannot be read"),
        (_, None) => NotStored::Outage(error.to_string()),
    }
}
