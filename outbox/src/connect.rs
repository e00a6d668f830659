//! Opening a store whose backend is chosen at run time.

use std::ffi::OsStr;

use storage_core::{AnyStore, Error, ErrorKind, Result};

use crate::Address;

/// Opens an outbox that exists. It creates nothing and migrates nothing.
///
/// | `address` | Backend | Feature |
/// |---|---|---|
/// | `shop.db`, `sqlite:shop.db`, `sqlite:///var/shop.db` | SQLite | `sqlite` |
/// | `postgres://user@host/database` | PostgreSQL | `postgres` |
/// | `memory:` | A new, empty store in memory | `memory` |
///
/// It blocks, so async code should call it before it serves, or on a blocking thread.
///
/// # Errors
///
/// As [`Address::parse`], then as the backend's `open`; or [`ErrorKind::Unsupported`] if the
/// backend's feature is off.
pub fn open(address: impl AsRef<OsStr>) -> Result<AnyStore> {
    connect(address.as_ref(), Step::Open)
}

/// Like [`open`], but first creates the outbox's tables, and a SQLite file, or brings them up to
/// date. Any number of processes may do so at once.
///
/// ```
/// use outbox::prelude::*;
///
/// # let folder = tempfile::tempdir()?;
/// # let url = format!("sqlite:{}", folder.path().join("shop.db").display());
/// let store = outbox::migrate(&url)?;
/// store.put(NewJob::new("receipt.send", "order 17"))?;
/// assert_eq!(outbox::open(&url)?.stats()?.counts.available, 1);
/// # anyhow::Ok(())
/// ```
///
/// # Errors
///
/// As [`open`], or that of a migration, which then changes nothing.
pub fn migrate(address: impl AsRef<OsStr>) -> Result<AnyStore> {
    connect(address.as_ref(), Step::Migrate)
}

enum Step {
    Open,
    Migrate,
}

#[allow(unused_variables, reason = "each backend is optional")]
fn connect(address: &OsStr, step: Step) -> Result<AnyStore> {
    if address == "memory:" {
        #[cfg(feature = "memory")]
        return Ok(AnyStore::new(crate::MemoryStore::new()));
        #[cfg(not(feature = "memory"))]
        return Err(needs_feature("memory"));
    }
    match Address::parse(address)? {
        #[cfg(feature = "sqlite-system")]
        Address::Sqlite(location) => {
            let builder = crate::SqliteStore::builder(location);
            Ok(AnyStore::new(match step {
                Step::Open => builder.open()?,
                Step::Migrate => builder.migrate()?,
            }))
        }
        #[cfg(feature = "postgres")]
        Address::Postgres(url) => {
            let builder = crate::PostgresStore::builder(&url);
            Ok(AnyStore::new(match step {
                Step::Open => builder.open()?,
                Step::Migrate => builder.migrate()?,
            }))
        }
        #[cfg(not(feature = "postgres"))]
        Address::Postgres(_) => Err(needs_feature("postgres")),
    }
}

#[allow(dead_code, reason = "a build may have every backend")]
pub(crate) fn needs_feature(feature: &str) -> Error {
    let message = format!(
        "this program was built without the backend that the address names; \
         switch on the feature `{feature}` of the crate `outbox`"
    );
    Error::new(ErrorKind::Unsupported, message)
}
