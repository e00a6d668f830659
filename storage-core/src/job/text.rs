//! Checked text: names, keys and error messages.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use crate::{Error, Result, limits};

/// Refuses empty or oversized text, and control characters.
pub(crate) fn check(what: &str, text: &str, limit: usize) -> Result<()> {
    limits::at_most(what, text.len(), limit, "bytes")?;
    if text.is_empty() {
        return Err(Error::invalid(format!(
            "{what} is empty; give at least one character"
        )));
    }
    if text.contains(char::is_control) {
        return Err(Error::invalid(format!(
            "{what} {text:?} has a control character; remove it"
        )));
    }
    Ok(())
}

macro_rules! text_type {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(Arc<str>);

        impl $name {
            /// The text itself.
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl AsRef<str> for $name {
            fn as_ref(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Debug::fmt(&*self.0, f)
            }
        }
    };
    ($(#[$doc:meta])* $name:ident, $what:literal, $limit:expr) => {
        text_type!($(#[$doc])* $name);

        impl $name {
            /// Checks `text`.
            ///
            /// # Errors
            ///
            /// [`ErrorKind::Invalid`](crate::ErrorKind::Invalid) if it is empty, too long, or has
            /// a control character.
            pub fn new(text: impl AsRef<str>) -> Result<Self> {
                Self::named($what, text.as_ref())
            }

            /// Like `new`, calling the text `what` in an error.
            pub(crate) fn named(what: &str, text: &str) -> Result<Self> {
                check(what, text, $limit).map(|()| Self(text.into()))
            }

            /// The nearest valid text to stored bytes that are not valid.
            pub(crate) fn salvage(bytes: &[u8]) -> Self {
                let text = String::from_utf8_lossy(bytes).replace(char::is_control, "\u{fffd}");
                Self(if text.is_empty() { "\u{fffd}" } else { cut(&text, $limit) }.into())
            }
        }

        impl FromStr for $name {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self> {
                Self::new(text)
            }
        }
    };
}

text_type!(
    /// What a job is called: 1 to 255 bytes of UTF-8 without control characters, compared exactly.
    Name,
    "the name",
    limits::NAME_BYTES
);
text_type!(
    /// A unique key, an ordering key or a group: 1 to 1,024 bytes of UTF-8 without control
    /// characters, compared exactly.
    Key,
    "the key",
    limits::KEY_BYTES
);
text_type!(
    /// Why an attempt failed or a job died. Any text is accepted: NUL is replaced, and it is cut at
    /// 16 KiB on a character boundary.
    ErrorText
);

impl ErrorText {
    /// Makes `text` storable.
    pub fn new(text: impl AsRef<str>) -> Self {
        let text = cut(text.as_ref(), limits::ERROR_BYTES).replace('\0', "\u{fffd}");
        Self(cut(&text, limits::ERROR_BYTES).into())
    }
}

impl Name {
    pub(crate) fn reserved(name: &'static str) -> Self {
        Self(name.into())
    }
}

/// The longest start of `text` that has at most `limit` bytes.
pub(crate) fn cut(text: &str, limit: usize) -> &str {
    let end = (0..=limit.min(text.len())).rfind(|&end| text.is_char_boundary(end));
    &text[..end.unwrap_or(0)]
}
