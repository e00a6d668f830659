//! Telling the dashboard's own requests from those that another site makes a browser send.

use axum::http::request::Parts;
use axum::http::uri::Authority;
use axum::http::{Uri, header};
use headers::{HeaderMapExt, Host};

/// HTTP/2 has it in the URI.
pub(super) fn host_of(request: &Parts) -> Option<Host> {
    let in_uri = || request.uri.authority().cloned().map(Host::from);
    request.headers.typed_get().or_else(in_uri)
}

/// A request that says nothing of its origin is from no browser, or is a link being followed.
pub(super) fn is_foreign(request: &Parts) -> bool {
    let header = |name: &str| request.headers.get(name).map(|it| it.as_bytes());
    let site = header("sec-fetch-site");
    // The browser's word holds even where a proxy has rewritten `Host`.
    if site == Some(b"same-origin") {
        return false;
    }
    let is_change = !request.method.is_safe();
    if is_change && site.is_some_and(|site| site != b"none") {
        return true;
    }
    let referrer = header(header::REFERER.as_str()).filter(|_| is_change);
    match header(header::ORIGIN.as_str()).or(referrer) {
        Some(source) => !is_on_host(source, request),
        None => false,
    }
}

fn is_on_host(url: &[u8], request: &Parts) -> bool {
    let url = Uri::try_from(url).ok().filter(|url| url.scheme().is_some());
    let own = host_of(request).and_then(|host| host.to_string().parse::<Authority>().ok());
    own.is_some() && url.as_ref().and_then(Uri::authority) == own.as_ref()
}
