//! The names that a policy is for.

use std::fmt;
use std::str::FromStr;

use crate::{Error, Name, Result};

/// One job name, or every name with a prefix. As text, a prefix is followed by `*`.
///
/// No prefix matches the names of events that await dispatch, or of schedules' markers.
///
/// ```
/// use storage_core::{Name, Names};
///
/// let names: Names = "email.*".parse()?;
/// assert!(names.matches(&Name::new("email.send")?));
/// assert!(!names.matches(&Name::new("sms.send")?));
/// # Ok::<(), storage_core::Error>(())
/// ```
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Names {
    text: String,
    is_prefix: bool,
}

impl Names {
    /// Just `name`, even if it ends in `*`.
    pub fn exact(name: &Name) -> Self {
        Self {
            text: name.to_string(),
            is_prefix: false,
        }
    }

    /// Every name that starts with `prefix`, which may be empty.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Invalid`](crate::ErrorKind::Invalid) if no name can.
    pub fn prefix(prefix: &str) -> Result<Self> {
        if !prefix.is_empty() {
            Name::named("the prefix", prefix)?;
        }
        Ok(Self {
            text: prefix.to_owned(),
            is_prefix: true,
        })
    }

    /// The name, or the prefix without its `*`.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// Whether it is a prefix.
    pub fn is_prefix(&self) -> bool {
        self.is_prefix
    }

    /// Whether `name` is one of these.
    pub fn matches(&self, name: &Name) -> bool {
        if self.is_prefix {
            name.as_str().starts_with(&self.text) && !is_reserved(name.as_str())
        } else {
            name.as_str() == self.text
        }
    }

    /// Everything that matches `name`, longest first.
    pub(super) fn matching(name: &Name) -> impl Iterator<Item = Self> {
        let text = name.as_str();
        let ends = (0..=text.len()).rev();
        let prefixes = ends.filter_map(|end| text.get(..end)).map(|prefix| Self {
            text: prefix.to_owned(),
            is_prefix: true,
        });
        let all = std::iter::once(Self::exact(name)).chain(prefixes);
        all.filter(|names| names.matches(name))
    }
}

fn is_reserved(name: &str) -> bool {
    name == "outbox.fanout" || name.starts_with("outbox.schedule.")
}

/// Housekeeping claims these jobs, and follows no policy.
pub(super) fn refuse_reserved(name: &str) -> Result<()> {
    if is_reserved(name) {
        return Err(Error::invalid(format!(
            "the name {name:?} is reserved, and takes only a plain pause; \
             name the jobs that it leads to"
        )));
    }
    Ok(())
}

impl FromStr for Names {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.strip_suffix('*') {
            Some(prefix) => Self::prefix(prefix),
            None => Ok(Self::exact(&Name::new(text)?)),
        }
    }
}

impl fmt::Display for Names {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let star = if self.is_prefix { "*" } else { "" };
        f.pad(&format!("{}{star}", self.text))
    }
}

impl fmt::Debug for Names {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.to_string(), f)
    }
}

/// A way to write [`Names`]: text such as `"email.send"` or `"email.*"`, or a `Names`.
pub trait IntoNames {
    /// The checked names.
    ///
    /// # Errors
    ///
    /// As [`Name::new`].
    fn into_names(self) -> Result<Names>;
}

impl IntoNames for Names {
    fn into_names(self) -> Result<Names> {
        Ok(self)
    }
}

impl IntoNames for &Names {
    fn into_names(self) -> Result<Names> {
        Ok(self.clone())
    }
}

macro_rules! parsed {
    ($($text:ty),*) => {$(
        impl IntoNames for $text {
            fn into_names(self) -> Result<Names> {
                self.parse()
            }
        }
    )*};
}
parsed!(&str, String, &String);
