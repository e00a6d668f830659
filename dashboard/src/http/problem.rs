//! Why a request has no ordinary answer.

use std::time::Duration;

use axum::http::StatusCode;
use storage_core::{Error, ErrorKind};

#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Problem {
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Forbidden(&'static str),
    #[error("the request has more than {0} bytes; send less")]
    TooLarge(usize),
    #[error("the form did not arrive whole within {0:?}; send it again")]
    SlowBody(Duration),
    #[error("two long actions are under way; wait for one to end, or stop it")]
    Busy,
    /// The backend, or its format, does not have what was asked for.
    #[error("{0}")]
    Lacking(Error),
    #[error("{0}")]
    Store(Error),
    #[error("the store has not answered for {0:?}; an action that has begun may still take effect")]
    Silent(Duration),
    #[error("the page could not be drawn ({0}); report this as a bug")]
    Template(String),
}

impl Problem {
    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::Invalid(message.into())
    }

    pub(crate) fn status(&self) -> StatusCode {
        match self {
            Self::Invalid(_) => StatusCode::BAD_REQUEST,
            Self::NotFound(_) => StatusCode::NOT_FOUND,
            Self::Forbidden(_) => StatusCode::FORBIDDEN,
            Self::TooLarge(_) => StatusCode::PAYLOAD_TOO_LARGE,
            Self::SlowBody(_) => StatusCode::REQUEST_TIMEOUT,
            Self::Busy | Self::Lacking(_) => StatusCode::CONFLICT,
            Self::Store(_) | Self::Silent(_) => StatusCode::SERVICE_UNAVAILABLE,
            Self::Template(_) => StatusCode::INTERNAL_SERVER_ERROR,
        }
    }

    pub(crate) fn title(&self) -> &'static str {
        match self {
            Self::Invalid(_) | Self::TooLarge(_) | Self::SlowBody(_) => "That request is not valid",
            Self::NotFound(_) => "Not found",
            Self::Forbidden(_) => "Not allowed",
            Self::Busy => "Nothing was changed",
            Self::Lacking(_) => "Not available on this outbox",
            Self::Store(_) | Self::Silent(_) => "The store is not answering",
            Self::Template(_) => "Something went wrong",
        }
    }

    pub(crate) fn is_outage(&self) -> bool {
        matches!(self, Self::Store(_) | Self::Silent(_))
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        match error.kind() {
            ErrorKind::Invalid | ErrorKind::Conflict => Self::Invalid(error.to_string()),
            ErrorKind::Unsupported | ErrorKind::NotMigrated => Self::Lacking(error),
            _ => Self::Store(error),
        }
    }
}

impl From<askama::Error> for Problem {
    fn from(error: askama::Error) -> Self {
        Self::Template(error.to_string())
    }
}
