//! Who may look, and who may act.

use std::fmt;
use std::net::IpAddr;

use axum::http::request::Parts;
use headers::authorization::Basic;
use headers::{Authorization, HeaderMapExt};
use storage_core::{Error, ErrorKind, Result};
use subtle::ConstantTimeEq;

use super::origin::host_of;

/// What a visitor may do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Role {
    /// See every page. The server refuses each action.
    Viewer,
    /// See every page, and take every action.
    Operator,
}

/// Someone who is let in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Visitor {
    pub(crate) name: String,
    pub(crate) role: Role,
}

impl Visitor {
    /// The `name` is logged with each of their actions.
    pub fn new(name: impl Into<String>, role: Role) -> Self {
        Self {
            name: name.into(),
            role,
        }
    }

    pub(crate) fn may_act(&self) -> bool {
        self.role == Role::Operator
    }
}

/// Who may use a [`Dashboard`](crate::Dashboard). There is no default.
pub struct Access(Rule);

type Check = dyn Fn(&Parts) -> Option<Visitor> + Send + Sync;

enum Rule {
    Localhost(Role),
    Password(Role, String),
    Check(Box<Check>),
}

/// Why a request is not let in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Denial {
    ForeignHost,
    NeedsPassword,
    NotAllowed,
}

impl Access {
    /// Asks `check` about each request, and answers 403 to `None`. It runs on the executor, so let
    /// your middleware look the session up, and read its finding from the request's extensions.
    pub fn check(check: impl Fn(&Parts) -> Option<Visitor> + Send + Sync + 'static) -> Self {
        Self(Rule::Check(Box::new(check)))
    }

    /// Whoever gives `password` by HTTP Basic authentication, under any user name. Browsers send it
    /// with each request, so serve it over TLS. Guesses are not slowed, so choose a long one.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Invalid`] if it is empty or has a control character, which nobody could type.
    pub fn password(role: Role, password: impl Into<String>) -> Result<Self> {
        let password = password.into();
        if password.is_empty() || password.contains(char::is_control) {
            return Err(Error::new(
                ErrorKind::Invalid,
                "the password is empty or has a control character; give one that can be typed",
            ));
        }
        Ok(Self(Rule::Password(role, password)))
    }

    /// Whoever asks for `localhost` or a loopback address as the `Host`. That keeps out a website
    /// that points its own name at this machine. Use it only on a server that listens on loopback,
    /// since a client that is no browser can send any `Host`.
    pub fn localhost(role: Role) -> Self {
        Self(Rule::Localhost(role))
    }

    pub(super) fn admit(&self, request: &Parts) -> Result<Visitor, Denial> {
        match &self.0 {
            Rule::Check(check) => check(request).ok_or(Denial::NotAllowed),
            Rule::Localhost(role) => match host_of(request) {
                Some(host) if is_loopback(host.hostname()) => Ok(Visitor::new("local", *role)),
                _ => Err(Denial::ForeignHost),
            },
            Rule::Password(role, password) => {
                let given = request.headers.typed_get::<Authorization<Basic>>();
                let given = given.ok_or(Denial::NeedsPassword)?;
                if bool::from(given.password().as_bytes().ct_eq(password.as_bytes())) {
                    return Ok(Visitor::new(given.username(), *role));
                }
                // The user name is left out, since people type passwords into it.
                tracing::warn!("the dashboard was given a wrong password");
                Err(Denial::NeedsPassword)
            }
        }
    }
}

fn is_loopback(host: &str) -> bool {
    match host.trim_matches(['[', ']']).parse::<IpAddr>() {
        Ok(address) => address.to_canonical().is_loopback(),
        Err(_) => host.eq_ignore_ascii_case("localhost"),
    }
}

impl fmt::Debug for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Rule::Localhost(role) => write!(f, "Access::localhost({role:?})"),
            Rule::Password(role, _) => write!(f, "Access::password({role:?}, ..)"),
            Rule::Check(_) => f.write_str("Access::check(..)"),
        }
    }
}
