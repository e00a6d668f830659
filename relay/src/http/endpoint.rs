//! Where a webhook goes.

use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};
use url::Url;

use super::{Error, Secrets};

const LONGEST_URL: usize = 8192;

/// A part of a path or a query that is this long may be a token. A shorter one is likely a word.
const TOKEN_BYTES: usize = 12;

/// A URL, and the secrets that sign what is sent to it.
#[derive(Clone)]
pub struct Endpoint {
    /// Without its user and password.
    pub(super) url: Url,
    /// Those two, decoded and joined by a colon.
    credentials: Option<Vec<u8>>,
    original: String,
    pub(super) secrets: Secrets,
}

impl Endpoint {
    /// Checks `url`. A user and a password in it are sent as basic authentication.
    ///
    /// # Errors
    ///
    /// Unless it is a URL of up to 8 KiB, for http or https.
    pub fn new(url: &str, secrets: Secrets) -> Result<Self, Error> {
        if url.len() > LONGEST_URL {
            return Err(Error::BadUrl(format!("it has over {LONGEST_URL} bytes")));
        }
        let mut parsed = Url::parse(url).map_err(|error| Error::BadUrl(error.to_string()))?;
        if !matches!(parsed.scheme(), "http" | "https") {
            return Err(Error::BadScheme);
        }
        let (user, password) = (parsed.username(), parsed.password().unwrap_or_default());
        let has_credentials = !user.is_empty() || !password.is_empty();
        let credentials = has_credentials.then(|| decoded(&format!("{user}:{password}")));
        (parsed.set_password(None))
            .and_then(|()| parsed.set_username(""))
            .map_err(|()| Error::BadUrl("it has no host".to_owned()))?;
        Ok(Self {
            url: parsed,
            credentials,
            original: url.to_owned(),
            secrets,
        })
    }

    /// Reads a target's snapshot: a JSON object with the texts `url` and `secret`, and any others.
    ///
    /// # Errors
    ///
    /// If it has another form, or either text is not valid.
    pub fn from_snapshot(snapshot: &[u8]) -> Result<Self, Error> {
        // The parser's own errors can quote the input.
        let json: Value =
            serde_json::from_slice(snapshot).map_err(|_| Error::BadSnapshot("it is not JSON"))?;
        let text = |field: &str, lack| json[field].as_str().ok_or(Error::BadSnapshot(lack));
        let url = text("url", "it has no text called `url`")?;
        Self::new(
            url,
            text("secret", "it has no text called `secret`")?.parse()?,
        )
    }

    /// What to give to [`Target::snapshot`](storage_core::Target::snapshot). It has the secrets.
    pub fn to_snapshot(&self) -> String {
        json!({ "url": self.original, "secret": self.secrets.reveal() }).to_string()
    }

    /// The scheme, the host and the port, which are all of the URL that is safe to show.
    pub(super) fn origin(&self) -> String {
        self.url.origin().ascii_serialization()
    }

    /// The value of `authorization`.
    pub(super) fn authorization(&self) -> Option<String> {
        Some(format!(
            "Basic {}",
            STANDARD.encode(self.credentials.as_ref()?)
        ))
    }

    /// Whatever is secret about it, in each form in which a reply might repeat that.
    pub(super) fn confidential(&self) -> Vec<Vec<u8>> {
        let mut all = Vec::from_iter(self.secrets.keys().map(Vec::from));
        if let Some(credentials) = &self.credentials {
            all.push(STANDARD.encode(credentials).into());
            all.extend(credentials.splitn(2, |&byte| byte == b':').map(Vec::from));
        }
        let path = self.url.path().split('/');
        let query = self.url.query().unwrap_or_default().split('&');
        for part in path.chain(query).filter(|part| part.len() >= TOKEN_BYTES) {
            all.extend([part.into(), decoded(part)]);
        }
        all
    }
}

fn decoded(text: &str) -> Vec<u8> {
    percent_decode_str(text).collect()
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Endpoint")
            .field("origin", &self.origin())
            .finish_non_exhaustive()
    }
}
