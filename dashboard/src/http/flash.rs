//! What an action did, on its way to the page that follows. It travels in a cookie, so that any
//! replica of the server can show it.

use axum::http::HeaderMap;
use headers::{Cookie, HeaderMapExt};

use super::Params;
use crate::view::{Tone, text};

const COOKIE: &str = "outbox_flash";
const ATTRIBUTES: &str = "HttpOnly; SameSite=Strict";
/// Encoded, that many characters stay within a cookie's 4 KiB.
const MOST_CHARACTERS: usize = 320;

#[derive(Clone, Debug)]
pub(crate) struct Flash {
    pub(crate) tone: Tone,
    pub(crate) text: String,
}

impl Flash {
    pub(crate) fn done(text: impl Into<String>) -> Self {
        Self {
            tone: Tone::Good,
            text: text.into(),
        }
    }

    /// The action changed nothing, or less than was asked.
    pub(crate) fn short(text: impl Into<String>) -> Self {
        Self {
            tone: Tone::Warning,
            text: text.into(),
        }
    }

    pub(super) fn read(headers: &HeaderMap) -> Option<Self> {
        let cookies = headers.typed_get::<Cookie>()?;
        let fields = Params::parse(cookies.get(COOKIE)?.as_bytes()).ok()?;
        if fields.has("done") {
            return Some(Self::done(fields.text("done")));
        }
        fields
            .has("short")
            .then(|| Self::short(fields.text("short")))
    }

    /// With no `Path`, a browser keeps it to the folder that the dashboard is mounted at.
    pub(super) fn cookie(&self) -> String {
        let field = if self.tone == Tone::Good {
            "done"
        } else {
            "short"
        };
        let value = Params::default().with(field, text::line(&self.text, MOST_CHARACTERS));
        format!("{COOKIE}={value}; Max-Age=60; {ATTRIBUTES}")
    }

    pub(super) fn removal() -> String {
        format!("{COOKIE}=; Max-Age=0; {ATTRIBUTES}")
    }
}
