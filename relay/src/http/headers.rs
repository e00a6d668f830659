//! The headers of a request: the job's own, and then ours.

use std::time::SystemTime;

use reqwest::header::{
    AUTHORIZATION, CONTENT_LENGTH, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue,
};
use storage_core::BoxError;

use super::Endpoint;
use crate::Message;

pub(super) const SIGNATURE: &str = "webhook-signature";

/// Headers that say where a request goes, where it ends, or what becomes of its connection.
const OF_THE_TRANSPORT: [&str; 9] = [
    "connection",
    "content-length",
    "expect",
    "host",
    "keep-alive",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

/// Ours, under the names that receivers' libraries accept, and those for proxies.
const RESERVED_PREFIXES: [&str; 4] = ["webhook-", "svix-", "outbox-", "proxy-"];

/// The headers for an attempt at `time`.
pub(super) fn of(
    message: &Message,
    endpoint: &Endpoint,
    time: SystemTime,
) -> Result<HeaderMap, BoxError> {
    let mut headers = HeaderMap::new();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    for (name, value) in message.headers().iter() {
        match passed_on(name, value) {
            Some((name, value)) => drop(headers.try_insert(name, value)?),
            None => {
                tracing::warn!(header = ?name, "a header is reserved or not valid in HTTP, and is left out")
            }
        }
    }

    let timestamp = time.duration_since(SystemTime::UNIX_EPOCH)?.as_secs();
    let signature = (endpoint.secrets).sign(message.id(), timestamp, message.payload());
    let name = message
        .delivery()
        .map_or(message.name(), |it| &it.event.topic);
    // The client gives an empty body no length, and some servers require one.
    headers.try_insert(CONTENT_LENGTH, message.payload().len().into())?;
    headers.try_insert("webhook-id", message.id().parse()?)?;
    headers.try_insert("webhook-timestamp", timestamp.into())?;
    headers.try_insert(SIGNATURE, signature.try_into()?)?;
    headers.try_insert("outbox-name", HeaderValue::from_bytes(name.as_bytes())?)?;
    headers.try_insert("outbox-version", message.version().into())?;
    if let Some(credentials) = endpoint.authorization() {
        headers.try_insert(AUTHORIZATION, credentials.try_into()?)?;
    }
    Ok(headers)
}

fn passed_on(name: &str, value: &str) -> Option<(HeaderName, HeaderValue)> {
    let name: HeaderName = name.parse().ok()?;
    // Servers that follow CGI read `_` as `-`.
    let as_read = name.as_str().replace('_', "-");
    let is_reserved = RESERVED_PREFIXES.iter().any(|it| as_read.starts_with(it));
    if is_reserved || OF_THE_TRANSPORT.contains(&as_read.as_str()) {
        return None;
    }
    Some((name, HeaderValue::from_bytes(value.as_bytes()).ok()?))
}
