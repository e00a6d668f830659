//! The sink that publishes to JetStream.

use std::error::Error as _;
use std::time::Duration;

use async_nats::Client;
use async_nats::connection::State;
use async_nats::jetstream::context::{PublishError, PublishErrorKind};
use async_nats::jetstream::publish::PublishAck;
use async_nats::jetstream::{self, Context, ErrorCode};
use storage_core::worker::{Failure, HandlerResult};
use tokio::time::{Instant, sleep, timeout_at};

use super::outage::{Outage, Outages};
use super::streams::{Stream, Streams};
use super::{headers, subject};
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
/// | No stream has the subject, or the stream refuses the message or is too small for it | is retried |
/// | The name makes no subject, or the message is too large for the server | fails for good |
#[derive(Debug)]
pub struct JetStream {
    context: Context,
    client: Client,
    streams: Streams,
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
            streams: Streams::new(context.clone()),
            context,
            outages: Outages::default(),
        }
    }

    fn is_connected(&self) -> bool {
        self.client.connection_state() == State::Connected
    }

    /// It waits two of `quarter` for the stream, and one more to find out why that has stored nothing.
    async fn store(
        &self,
        subject: &str,
        message: Message,
        began: Instant,
        quarter: Duration,
    ) -> Result<PublishAck, NotStored> {
        let headers = headers::of(&message).map_err(|error| NotStored::Failed(error.into()))?;
        let stored_bytes = stored_bytes(&message);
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
            Ok(Err(error)) => outage_behind(error).map_err(NotStored::Failed)?,
            Err(_) if self.is_connected() => Outage::Silence,
            Err(_) => return Err(NotStored::Outage(Outage::NoConnection)),
        };
        // These look like outages, and would never end.
        let mistake = match Box::pin(self.streams.of(subject, quarter)).await {
            Stream::Missing => format!("no stream has the subject {subject:?}; add one"),
            Stream::Limited(bytes) if stored_bytes > bytes => {
                format!(
                    "the message is too large for its stream of {bytes} bytes; raise `max_bytes`"
                )
            }
            Stream::Limited(_) | Stream::Other => return Err(NotStored::Outage(outage)),
        };
        Err(NotStored::Failed(mistake.into()))
    }
}

impl Sink for JetStream {
    /// Eight pipelines of 500 messages. Each message waits for half of the 10 s timeout to be stored.
    const DEFAULTS: Settings = Settings {
        sending: Sending::Pipelined(500),
        concurrency: 8,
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
            return Err(Outage::Silence.failure(attempt.job()));
        }

        let stored = match self.store(subject, message, began, quarter).await {
            Ok(ack) => Ok(ack),
            Err(NotStored::Failed(failure)) => Err(failure),
            Err(NotStored::Outage(outage)) => {
                self.outages.met(attempt.job(), &outage);
                return Err(outage.failure(attempt.job()));
            }
        };
        self.outages.end_silence(subject);
        let stream = stored?.stream;
        if self.streams.is_unchecked(&stream) {
            Box::pin(self.streams.check_window(stream, attempt.lease(), quarter)).await;
        }
        Ok(())
    }
}

/// A little more than the room that `message` takes in a stream.
fn stored_bytes(message: &Message) -> usize {
    const RECORD_AND_OUR_HEADERS: usize = 200;
    let line = |(name, value): (&str, &str)| name.len() + ": \r\n".len() + value.len();
    let headers: usize = message.headers().iter().map(line).sum();
    let key = message.key().map_or(0, str::len);
    RECORD_AND_OUR_HEADERS + message.name().len() + key + headers + message.payload().len()
}

/// The outage that may have caused `error`, or else the job's own failure.
fn outage_behind(error: PublishError) -> Result<Outage, Failure> {
    let reply = error
        .source()
        .and_then(|it| it.downcast_ref::<jetstream::Error>());
    match reply {
        Some(reply) if reply.code() == UNAVAILABLE || PASSING.contains(&reply.error_code()) => {
            Ok(Outage::Refusal(reply.to_string()))
        }
        Some(reply) => Err(format!("the stream refused it: {reply}").into()),
        None if error.kind() == PublishErrorKind::MaxPayloadExceeded => {
            Err(Failure::permanent(error))
        }
        None => Ok(Outage::Refusal(error.to_string())),
    }
}
