//! What can be wrong with a relay's settings or a target's snapshot.

/// A setting or a snapshot that cannot be used. Its text quotes no URL and no secret.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The URL does not parse.
    #[error("the URL is not valid ({0}); give one such as https://example.com/hook")]
    BadUrl(String),
    /// The URL is for another protocol.
    #[error("the URL's scheme is refused; use http or https")]
    BadScheme,
    /// The text has no secret.
    #[error("there is no secret; give `whsec_` and 24 to 64 random bytes in base64")]
    NoSecret,
    /// The secret at this position, from 1, does not decode.
    #[error("secret {0} is not valid; give `whsec_` and 24 to 64 random bytes in base64")]
    BadSecret(usize),
    /// There are more secrets than this, which is the limit.
    #[error("there are more than {0} secrets; remove the old ones")]
    TooManySecrets(usize),
    /// The snapshot has another form.
    #[error(r#"{0}; give JSON such as {{"url":"https://example.com/hook","secret":"whsec_..."}}"#)]
    BadSnapshot(&'static str),
    /// The network does not parse.
    #[error("that is not a network; give one such as 10.0.0.0/8, fd00::/8 or 127.0.0.1")]
    BadNetwork,
    /// The client cannot be set up.
    #[error("cannot set up the HTTP client")]
    Client(#[source] storage_core::BoxError),
}
