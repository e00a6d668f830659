//! The headers of a published message: the job's own, and then ours.

use async_nats::header::{HeaderMap, HeaderName, HeaderValue, NATS_MESSAGE_ID};
use storage_core::BoxError;

use crate::Message;

/// Ours, and the server's. One of those can purge a stream.
const RESERVED_PREFIXES: [&str; 2] = ["nats-", "outbox-"];

/// How the server's headers start. Some versions look for those anywhere in the bytes of all headers,
/// so one inside a value could pass for a header, or hide the message's id.
const SERVERS_PREFIX: &str = "Nats-";

pub(super) fn of(message: &Message) -> Result<HeaderMap, BoxError> {
    let mut headers = HeaderMap::new();
    let key = message.key().map(|key| ("Outbox-Key", key));
    let own = message.headers().iter().filter(|(name, _)| {
        let lowercase = name.to_ascii_lowercase();
        let is_reserved = RESERVED_PREFIXES.iter().any(|it| lowercase.starts_with(it));
        if is_reserved {
            tracing::warn!(header = ?name, "a header is reserved, and is left out");
        }
        !is_reserved
    });
    for (name, value) in own.chain(key) {
        match passed_on(name, value) {
            Some((name, value)) => headers.insert(name, value),
            None => {
                tracing::warn!(header = ?name, "a header is not valid in NATS, and is left out")
            }
        }
    }
    headers.insert(NATS_MESSAGE_ID, message.id().parse::<HeaderValue>()?);
    headers.insert(
        HeaderName::from_static("Outbox-Version"),
        HeaderValue::from(message.version()),
    );
    Ok(headers)
}

fn passed_on(name: &str, value: &str) -> Option<(HeaderName, HeaderValue)> {
    if name.contains(SERVERS_PREFIX) || value.contains(SERVERS_PREFIX) {
        return None;
    }
    Some((name.parse().ok()?, value.parse().ok()?))
}
