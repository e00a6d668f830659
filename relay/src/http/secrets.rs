//! Signing.

use std::fmt;
use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

use super::Error;

/// Each one adds a signature to every request.
const MOST_SECRETS: usize = 16;
/// In base64, well past the 64 bytes that the specification allows.
const LONGEST_SECRET: usize = 1024;

/// The secrets that sign a request: one, or several while a receiver changes to a new one.
///
/// As text they are separated by spaces. Each is `whsec_` and the key in base64.
#[derive(Clone)]
pub struct Secrets(Vec<Secret>);

#[derive(Clone)]
struct Secret {
    /// Without its prefix and its padding.
    base64: String,
    mac: Hmac<Sha256>,
}

impl Secret {
    fn parse(text: &str) -> Option<Self> {
        let base64 = text.strip_prefix("whsec_").unwrap_or(text);
        let base64 = base64.trim_end_matches('=');
        if base64.is_empty() || base64.len() > LONGEST_SECRET {
            return None;
        }
        let key = STANDARD_NO_PAD.decode(base64).ok()?;
        Some(Self {
            base64: base64.to_owned(),
            mac: Hmac::new_from_slice(&key).ok()?,
        })
    }
}

impl Secrets {
    /// The value of `webhook-signature`.
    pub(super) fn sign(&self, id: &str, timestamp: u64, body: &[u8]) -> String {
        let start = format!("{id}.{timestamp}.");
        let sign = |secret: &Secret| {
            let mac = secret.mac.clone().chain_update(&start).chain_update(body);
            format!("v1,{}", STANDARD.encode(mac.finalize().into_bytes()))
        };
        Vec::from_iter(self.0.iter().map(sign)).join(" ")
    }

    /// The part of each that must not be shown.
    pub(super) fn keys(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|secret| secret.base64.as_str())
    }

    /// The text that parses as these.
    pub(super) fn reveal(&self) -> String {
        let padded = |key: &str| format!("whsec_{key:=<0$}", key.len().next_multiple_of(4));
        Vec::from_iter(self.keys().map(padded)).join(" ")
    }
}

impl FromStr for Secrets {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let mut secrets = Vec::new();
        for (index, word) in text.split_whitespace().enumerate() {
            if index == MOST_SECRETS {
                return Err(Error::TooManySecrets(MOST_SECRETS));
            }
            secrets.push(Secret::parse(word).ok_or(Error::BadSecret(index + 1))?);
        }
        if secrets.is_empty() {
            return Err(Error::NoSecret);
        }
        Ok(Self(secrets))
    }
}

impl fmt::Debug for Secrets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Secrets({} hidden)", self.0.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECRET: &str = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw";

    #[test]
    fn the_specifications_vector_is_signed_as_it_says() {
        let secrets: Secrets = SECRET.parse().unwrap();
        let (id, body) = ("msg_p5jXN8AQM9LWM0D4loKWxJek", br#"{"test": 2432232314}"#);
        assert_eq!(
            secrets.sign(id, 1_614_265_330, body),
            "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE="
        );
    }

    #[test]
    fn prefixes_padding_and_line_endings_make_no_difference() {
        for text in ["whsec_YWJjZA== whsec_YWJj", " YWJjZA\r\nYWJj\r\n"] {
            let secrets: Secrets = text.parse().unwrap();
            assert_eq!(secrets.reveal(), "whsec_YWJjZA== whsec_YWJj");
            assert_eq!(format!("{secrets:?}"), "Secrets(2 hidden)");
        }
    }

    #[test]
    fn a_bad_secret_is_named_by_its_position_alone() {
        for (text, start) in [
            (" ".to_owned(), "there is no secret;"),
            ("whsec_".to_owned(), "secret 1 is not valid;"),
            ("A".repeat(2000), "secret 1 is not valid;"),
            (format!("{SECRET} hunter-2"), "secret 2 is not valid;"),
            ([SECRET; 17].join(" "), "there are more than 16 secrets;"),
        ] {
            let error = text.parse::<Secrets>().unwrap_err().to_string();
            assert!(error.starts_with(start), "{error}");
        }
    }
}
