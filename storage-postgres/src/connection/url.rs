//! A connection URL that never shows its password.

use std::fmt;

use diesel::{Connection, ConnectionError, PgConnection};
use storage_core::{Error, ErrorKind, Result};

/// Without these, libpq waits for minutes or hours on a host that has vanished.
const DEFAULTS: &str = "connect_timeout=10&keepalives_idle=30&keepalives_interval=10\
    &keepalives_count=3&tcp_user_timeout=60000";

#[derive(Clone)]
pub(crate) struct Url(String);

impl Url {
    pub(crate) fn new(url: &str) -> Self {
        Self(url.to_owned())
    }

    pub(crate) fn connect(&self) -> Result<PgConnection> {
        PgConnection::establish(&self.with_defaults()?).map_err(|error| match error {
            ConnectionError::BadConnection(message) => self.refusal(message.trim_end()),
            ConnectionError::InvalidCString(_) => invalid("it has a NUL character"),
            other => Error::classified(ErrorKind::Unavailable, other),
        })
    }

    fn with_defaults(&self) -> Result<String> {
        let schemes = ["postgres://", "postgresql://"];
        let Some(rest) = schemes.iter().find_map(|s| self.0.strip_prefix(s)) else {
            return Err(invalid("it does not start with postgres://"));
        };
        // libpq would take a part of such a password for the host or the database, and print it.
        if let Some((credentials, _)) = rest.rsplit_once('@')
            && credentials.contains(['@', '/', '?'])
        {
            return Err(invalid(
                "within a name, a password or a parameter, write @ as %40, / as %2F and ? as %3F",
            ));
        }
        // Of two values for one parameter, libpq takes the later.
        Ok(match self.0.split_once('?') {
            Some((base, query)) => format!("{base}?{DEFAULTS}&{query}"),
            None => format!("{}?{DEFAULTS}", self.0),
        })
    }

    /// libpq quotes the part of a URL that it rejects. Only a parameter's name is safe to repeat.
    fn refusal(&self, message: &str) -> Error {
        let about_server = message.starts_with("connection to server");
        if about_server || !(message.starts_with("invalid ") || message.contains(" URI")) {
            return Error::classified(ErrorKind::Unavailable, message);
        }
        let Some((before, rest)) = message.split_once('"') else {
            return invalid(message);
        };
        let quoted = rest.trim_end_matches('"');
        let public = self.0.split("password=").next().unwrap_or_default();
        let mut names = public.split(['?', '&']).skip(1);
        if names.any(|part| part.split_once('=').is_some_and(|(name, _)| name == quoted)) {
            return invalid(message);
        }
        invalid(&format!("{before}\"...\""))
    }
}

fn invalid(cause: &str) -> Error {
    let message = format!(
        "the PostgreSQL URL is not valid ({cause}); \
         give one like postgres://user:password@host:5432/database"
    );
    Error::new(ErrorKind::Invalid, message)
}

impl fmt::Debug for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<hidden>")
    }
}
