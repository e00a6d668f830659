//! Which database a path or a URL names.

#[cfg(feature = "sqlite-system")]
mod sqlite;

use std::ffi::OsStr;
use std::fmt;

use storage_core::Result;

#[cfg(feature = "sqlite-system")]
pub use self::sqlite::password_start;

/// A database, as a setting or an argument names it.
///
/// [`open`](crate::open) and [`migrate`](crate::migrate) use a backend's default settings. For
/// others, match on this and call that backend's builder.
#[derive(Clone)]
#[non_exhaustive]
pub enum Address {
    /// A path, or a `sqlite:` or `file:` URL.
    #[cfg(feature = "sqlite-system")]
    Sqlite(storage_sqlite::database::Location),
    /// A `postgres:` or `postgresql:` URL.
    Postgres(String),
}

impl Address {
    /// Reads a path or a URL.
    ///
    /// # Errors
    ///
    /// [`Invalid`](storage_core::ErrorKind::Invalid) for what is more likely a mistake than a file's
    /// name, such as a URL of another database or a path in quotes; a `./` before it makes it a
    /// path. [`Unsupported`](storage_core::ErrorKind::Unsupported) for a file, in a build without
    /// SQLite. No error quotes `address`, which may hold a password.
    pub fn parse(address: impl AsRef<OsStr>) -> Result<Self> {
        let text = address.as_ref().to_string_lossy();
        let (scheme, rest) = text.split_once(':').unwrap_or_default();
        match &*scheme.to_ascii_lowercase() {
            // libpq knows a scheme only in lower case.
            scheme @ ("postgres" | "postgresql") => {
                Ok(Self::Postgres(format!("{scheme}:{}", rest.trim_end())))
            }
            #[cfg(feature = "sqlite-system")]
            scheme => sqlite::parse(address.as_ref(), scheme, rest).map(Self::Sqlite),
            #[cfg(not(feature = "sqlite-system"))]
            _ => Err(crate::connect::needs_feature("sqlite")),
        }
    }
}

/// It leaves out a PostgreSQL URL, which may hold a password.
impl fmt::Debug for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            #[cfg(feature = "sqlite-system")]
            Self::Sqlite(location) => f.debug_tuple("Sqlite").field(location).finish(),
            Self::Postgres(_) => f.debug_tuple("Postgres").finish_non_exhaustive(),
        }
    }
}
