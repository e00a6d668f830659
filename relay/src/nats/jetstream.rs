//! The sink that publishes to JetStream.

use std::collections::HashSet;
use std::error::Error as _;
use std::sync::Mutex;
use std::time::Duration;

use async_nats::Client;
use async_nats::connection::State;
use async_nats::jetstream::context::{GetStreamByNameErrorKind, PublishError, PublishErrorKind};
use async_nats::jetstream::publish::PublishAck;
use async_nats::jetstream::{self, Context, ErrorCode};
use storage_core::worker::{Failure, HandlerResult};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::outage::{Outage, Outages};
use super::{headers, subject};
use crate::sync::lock;
use crate::{Message, Sending, Settings, Sink};

const RECONNECT_POLL: Duration = Duration::from_millis(50);

/// JetStream's status for what it cannot do at present, such as add to a full stream.
const UNAVAILABLE: usize = 503;

/// What passes in the same way, but comes with another status.
const PASSING: [ErrorCode; 5] = [
    ErrorCode::ACCOUNT_RESOURCES_EXCEEDED,
    ErrorCode::STREAM_DUPLICATE_MESSAGE_CONFLICT,
    ErrorCode::STREAM_OFFLINE,
    ErrorCode::STREAM_OFFLINE_REASON,
    ErrorCode::STREAM_TOO_MANY_REQUESTS,
];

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
    outages: Outages,
}

/// Why a message was not stored.
enum NotStored {
    Failed(Failure),
    Outage(Outage),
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
            outages: Outages::default(),
        }
    }

    fn is_connected(&self) -> bool {
        self.client.connection_state() == State::Connected
    }

    /// It waits two of `quarter` for the stream, and one more to find out why that is silent.
    async fn store(
        &self,
        subject: &str,
        message: Message,
        began: Instant,
        quarter: Duration,
    ) -> Result<PublishAck, NotStored> {
        let headers = headers::of(&message).map_err(|error| NotStored::Failed(error.into()))?;
        let publish = async {
            // The client would keep the message, and send it however late it reconnects.
            while !self.is_connected() {
                sleep(RECONNECT_POLL).await;
            }
            let (subject, payload) = (subject.to_owned(), message.into_payload());
            // Boxed, since its state is large, and is needed only for a moment.
            let sent = Box::pin(self.context.publish_with_headers(subject, headers, payload));
            sent.await?.await
        };
        let outage = match timeout_at(began + 2 * quarter, publish).await {
            Ok(Ok(ack)) => return Ok(ack),
            Ok(Err(error)) => match classify(error) {
                Some(not_stored) => return Err(not_stored),
                None => Outage::Refusal("no stream answered".to_owned()),
            },
            Err(_) if self.is_connected() => Outage::Silence,
            Err(_) => return Err(NotStored::Outage(Outage::NoConnection)),
        };
        let search = Box::pin(timeout(quarter, self.context.stream_by_subject(subject)));
        Err(match search.await {
            Ok(Err(error)) if error.kind() == GetStreamByNameErrorKind::NotFound => {
                NotStored::Failed(format!("no stream has the subject {subject:?}; add one").into())
            }
            _ => NotStored::Outage(outage),
        })
    }

    /// True once for each stream.
    fn is_new(&self, stream: &str) -> bool {
        let mut checked = lock(&self.checked);
        !checked.contains(stream) && checked.insert(stream.to_owned())
    }

    /// A crashed relay's messages are sent again after up to one lease, and it may take another for
    /// a relay to get to them.
    async fn check_window(&self, stream: String, lease: Duration, patience: Duration) {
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
    /// Eight pipelines of 500 messages. Each message waits for half of the 10 s timeout to be stored.
    const DEFAULTS: Settings = Settings {
        sending: Sending::Pipelined,
        concurrency: 8,
        batch: 500,
        timeout: Duration::from_secs(10),
        ..Settings::STANDARD
    };

    async fn send(&self, message: Message) -> HandlerResult {
        subject::check(message.name()).map_err(Failure::permanent)?;
        let (attempt, began) = (message.context().clone(), Instant::now());
        let subject = attempt.job().kind.name().as_str();
        // All of it must end before the worker's timeout, which would use an attempt.
        let quarter = Instant::from(attempt.deadline()).duration_since(began) / 4;
        if !self.outages.may_try(subject, began + 3 * quarter) {
            return Err(Outage::Silence.failure());
        }

        let stored = match self.store(subject, message, began, quarter).await {
            Ok(ack) => Ok(ack),
            Err(NotStored::Failed(failure)) => Err(failure),
            Err(NotStored::Outage(outage)) => {
                self.outages.met(attempt.job(), &outage);
                return Err(outage.failure());
            }
        };
        self.outages.end_silence(subject);
        let stream = stored?.stream;
        if self.is_new(&stream) {
            Box::pin(self.check_window(stream, attempt.lease(), quarter)).await;
        }
        Ok(())
    }
}

/// `None` if no stream has answered: either none has the subject, or that one is down.
fn classify(error: PublishError) -> Option<NotStored> {
    let reply = error
        .source()
        .and_then(|it| it.downcast_ref::<jetstream::Error>());
    Some(match (error.kind(), reply) {
        (PublishErrorKind::MaxPayloadExceeded, _) => NotStored::Failed(Failure::permanent(error)),
        (_, Some(reply))
            if reply.code() == UNAVAILABLE || PASSING.contains(&reply.error_code()) =>
        {
            NotStored::Outage(Outage::Refusal(reply.to_string()))
        }
        (_, Some(reply)) => NotStored::Failed(format!("the stream refused it: {reply}").into()),
        // An answer that cannot be read is from a subscriber that is no stream.
        (PublishErrorKind::StreamNotFound | PublishErrorKind::Other, None) => return None,
        (_, None) => NotStored::Outage(Outage::Refusal(error.to_string())),
    })
}
