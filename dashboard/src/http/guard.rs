//! What every request must pass before its body is read, and what every response carries.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use super::access::{Denial, Visitor};
use super::origin;
use crate::app::App;

const HEADERS: [(&str, &str); 6] = [
    (
        "content-security-policy",
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; \
         connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "DENY"),
    ("cross-origin-resource-policy", "same-origin"),
    // With `no-referrer`, a browser would send the dashboard's own forms with `Origin: null`.
    ("referrer-policy", "same-origin"),
    ("cache-control", "no-store"),
];

#[derive(Clone, Copy, Debug, thiserror::Error)]
enum Refusal {
    #[error(
        "This request comes from another site. Open the dashboard itself, and try again there."
    )]
    ForeignOrigin,
    #[error(
        "This dashboard answers only as localhost or a loopback address. \
         Give it a password to use it under another name."
    )]
    ForeignHost,
    #[error("This dashboard needs its password. Any user name will do.")]
    NeedsPassword,
    #[error("You may not see this dashboard. Sign in to its application first.")]
    NotAllowed,
    #[error("This dashboard is read-only for you. Nothing was changed.")]
    ReadOnly,
}

pub(super) async fn check(State(app): State<Arc<App>>, request: Request, next: Next) -> Response {
    let (mut parts, body) = request.into_parts();
    let mut response = match admit(&app, &parts) {
        Ok(visitor) => {
            parts.extensions.insert(visitor);
            next.run(Request::from_parts(parts, body)).await
        }
        Err(refusal) => {
            if !parts.method.is_safe() {
                tracing::warn!(reason = ?refusal, "the dashboard refused an action");
            }
            refusal.into_response()
        }
    };
    for (name, value) in HEADERS {
        let value = HeaderValue::from_static(value);
        response.headers_mut().entry(name).or_insert(value);
    }
    response
}

fn admit(app: &App, request: &Parts) -> Result<Visitor, Refusal> {
    if origin::is_foreign(request) {
        return Err(Refusal::ForeignOrigin);
    }
    let visitor = app.access.admit(request).map_err(|denial| match denial {
        Denial::ForeignHost => Refusal::ForeignHost,
        Denial::NeedsPassword => Refusal::NeedsPassword,
        Denial::NotAllowed => Refusal::NotAllowed,
    })?;
    if !request.method.is_safe() && !visitor.may_act() {
        return Err(Refusal::ReadOnly);
    }
    Ok(visitor)
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let text = format!("{self}\n");
        if matches!(self, Self::NeedsPassword) {
            let challenge = r#"Basic realm="Outbox", charset="UTF-8""#;
            let challenge = [(header::WWW_AUTHENTICATE, challenge)];
            return (StatusCode::UNAUTHORIZED, challenge, text).into_response();
        }
        (StatusCode::FORBIDDEN, text).into_response()
    }
}
