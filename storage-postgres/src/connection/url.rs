//! A connection URL that never shows its password.

use std::fmt;
use std::time::Duration;

use diesel::{Connection, ConnectionError, PgConnection};
use storage_core::{Error, ErrorKind, Result};

/// Without the timeouts, libpq waits for minutes or hours on a host that has vanished.
const DEFAULTS: &str = "connect_timeout=10&keepalives_idle=30&keepalives_interval=10\
    &keepalives_count=3&tcp_user_timeout=60000&fallback_application_name=outbox";

/// Which of a URL's hosts will do, unless the URL says so itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Target {
    Any,
    Writable,
}

/// Whether a server or a pooler was reached, and turned the connection away. libpq passes on no
/// SQLSTATE for that.
pub(super) fn is_refusal(error: &Error) -> bool {
    let message = error.to_string();
    message.contains("FATAL:") || message.contains("ERROR:")
}

/// Whether it did so because it has too many.
pub(super) fn is_at_limit(error: &Error) -> bool {
    let message = error.to_string();
    let phrases = ["too many c", "connection slots", "no more connections"];
    phrases.iter().any(|phrase| message.contains(phrase))
}

pub(crate) struct Url(String);

impl Url {
    pub(crate) fn new(url: &str) -> Self {
        Self(url.to_owned())
    }

    pub(super) fn connect(&self, target: Target) -> Result<PgConnection> {
        PgConnection::establish(&self.with_defaults(target)?).map_err(|error| match error {
            ConnectionError::BadConnection(message) => self.refusal(message.trim_end()),
            ConnectionError::InvalidCString(_) => invalid("it has a NUL character"),
            other => Error::classified(ErrorKind::Unavailable, other),
        })
    }

    /// The most that libpq takes to try each host once.
    pub(super) fn connect_time(&self) -> Duration {
        let url = self.with_defaults(Target::Any).unwrap_or_default();
        let mut parameters = url.rsplit(['?', '&']);
        let seconds = parameters.find_map(|it| it.strip_prefix("connect_timeout=")?.parse().ok());
        // Hosts are separated by commas. One elsewhere only lengthens the time.
        let hosts = url.split(',').count() as u64;
        match seconds {
            Some(seconds @ 1..) => Duration::from_secs(hosts.saturating_mul(seconds)),
            Some(0) | None => Duration::MAX,
        }
    }

    fn with_defaults(&self, target: Target) -> Result<String> {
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
        let wanted = match target {
            Target::Any => "",
            Target::Writable => "&target_session_attrs=read-write",
        };
        // Of two values for one parameter, libpq takes the later.
        Ok(match self.0.split_once('?') {
            Some((base, query)) => format!("{base}?{DEFAULTS}{wanted}&{query}"),
            None => format!("{}?{DEFAULTS}{wanted}", self.0),
        })
    }

    fn refusal(&self, message: &str) -> Error {
        let starts = |openings: &[&str]| openings.iter().any(|start| message.starts_with(start));
        if starts(&["connection to server", "could not translate host name"]) {
            return Error::classified(ErrorKind::Unavailable, message);
        }
        let cause = self.without_secrets(message);
        if starts(&["invalid ", "forbidden ", "unexpected spaces"]) || cause.contains(" URI") {
            return invalid(&cause);
        }
        Error::classified(ErrorKind::Unavailable, cause)
    }

    /// libpq quotes the part of a URL that it rejects. Only a parameter's name is safe to repeat.
    fn without_secrets(&self, message: &str) -> String {
        let Some((before, rest)) = message.split_once('"') else {
            return message.to_owned();
        };
        let quoted = rest.trim_end_matches('"');
        let query = self.0.split_once('?').map_or("", |(_, query)| query);
        let names = query
            .split('&')
            .filter_map(|pair| Some(pair.split_once('=')?.0));
        // What follows a password may be the rest of it.
        let mut public = names.take_while(|name| !name.ends_with("password"));
        if public.any(|name| name == quoted) {
            return message.to_owned();
        }
        format!("{before}\"...\"")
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

#[cfg(test)]
mod tests {
    use super::*;

    /// Splits a URL as libpq does: the credentials end at the first `@` that no `/` precedes.
    fn parts(url: &str) -> (&str, &str, Vec<&str>) {
        let rest = url.split_once("://").unwrap().1;
        let credentials = rest
            .split_once('@')
            .filter(|(start, _)| !start.contains('/'));
        let (credentials, rest) = credentials.unwrap_or(("", rest));
        let (target, query) = rest.split_once('?').unwrap_or((rest, ""));
        (credentials, target, query.split_terminator('&').collect())
    }

    #[test]
    fn the_time_to_connect_follows_the_hosts_and_the_timeout() {
        for (rest, seconds) in [
            ("a/db", 10),
            ("a,b:5433,c/db", 30),
            ("a,b/db?connect_timeout=3&sslmode=require", 6),
            ("a/db?connect_timeout=0", u64::MAX),
        ] {
            let url = Url::new(&format!("postgres://ada@{rest}"));
            assert_eq!(url.connect_time().as_secs(), seconds, "{rest}");
        }
    }

    #[test]
    fn any_text_is_refused_or_gains_only_defaults_that_it_can_override() {
        let starts = ["postgres://", "postgresql://", "postgres:", "mysql://", ""];
        let pieces = [
            "@", "/", "?", "&", "=", ":", "%", "[", "]", ",", " ", "é", "db", "a=b",
        ];
        let mut random = fastrand::Rng::with_seed(1);
        let mut accepted = 0;
        for _ in 0..20_000 {
            let mut text = starts[random.usize(..starts.len())].to_owned();
            text.extend((0..random.usize(..9)).map(|_| pieces[random.usize(..pieces.len())]));
            match Url::new(&text).with_defaults(Target::Any) {
                Ok(full) => {
                    let (credentials, target, query) = parts(&text);
                    let query = DEFAULTS.split('&').chain(query).collect();
                    assert_eq!(parts(&full), (credentials, target, query), "{text:?}");
                    assert!(!target.contains('@'), "{text:?}");
                    accepted += 1;
                }
                Err(error) => assert_eq!(error.kind(), ErrorKind::Invalid, "{text:?}"),
            }
        }
        assert!(accepted > 5000, "only {accepted} were accepted");
    }
}
