//! What the SQL backends share about their tables: the prefix, and the version check.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use crate::{Error, ErrorKind, Result};

/// What every table and index name of one outbox starts with; `outbox_` by default.
///
/// It matches `[a-z_][a-z0-9_]*` and has at most 24 bytes, so it is safe to place in SQL.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Prefix(String);

impl Prefix {
    const MAX_BYTES: usize = 24;

    /// Checks `prefix`.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Invalid`] if it has another form.
    pub fn new(prefix: &str) -> Result<Self> {
        crate::limits::at_most("the table prefix", prefix.len(), Self::MAX_BYTES, "bytes")?;
        let letter = |c: char| c.is_ascii_lowercase() || c == '_';
        if prefix.starts_with(letter) && prefix.chars().all(|c| letter(c) || c.is_ascii_digit()) {
            return Ok(Self(prefix.to_owned()));
        }
        Err(Error::invalid(format!(
            "the table prefix {prefix:?} must match [a-z_][a-z0-9_]*"
        )))
    }

    /// Renames the tables in `sql`, which is written with the default prefix.
    pub fn apply(&self, sql: &str) -> String {
        sql.replace("outbox_", &self.0)
    }

    /// The prefix itself.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl Default for Prefix {
    fn default() -> Self {
        Self("outbox_".to_owned())
    }
}

impl FromStr for Prefix {
    type Err = Error;

    fn from_str(prefix: &str) -> Result<Self> {
        Self::new(prefix)
    }
}

impl fmt::Display for Prefix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Checks that code written for schema version `known` can use a database.
///
/// `applied` is the newest version in its ledger (0 for none), and `oldest_compatible` the oldest
/// version of the code that the ledger says can still use it.
///
/// # Errors
///
/// [`ErrorKind::NotMigrated`] or [`ErrorKind::SchemaTooNew`].
pub fn check_schema(known: i64, applied: i64, oldest_compatible: i64) -> Result<()> {
    check_format(known..=known, applied, oldest_compatible)
}

/// Like [`check_schema`], for code that works on each of the versions in `usable`.
///
/// # Errors
///
/// [`ErrorKind::NotMigrated`] or [`ErrorKind::SchemaTooNew`].
pub fn check_format(
    usable: RangeInclusive<i64>,
    applied: i64,
    oldest_compatible: i64,
) -> Result<()> {
    let (needed, known) = usable.into_inner();
    if oldest_compatible > known {
        let cause = format!("it needs version {oldest_compatible}, and this code knows {known}");
        return Err(Error::classified(ErrorKind::SchemaTooNew, cause));
    }
    if applied < needed {
        let cause = format!("its schema is at version {applied}, and this code needs {needed}");
        return Err(Error::classified(ErrorKind::NotMigrated, cause));
    }
    Ok(())
}

/// Checks the version that a caller says its database has, to export the migrations after it.
///
/// # Errors
///
/// [`ErrorKind::Invalid`] if it is past `known`.
pub fn check_applied_format(applied: u32, known: i64) -> Result<()> {
    if i64::from(applied) > known {
        return Err(Error::invalid(format!(
            "this release has no format {applied}; give 1 to {known}, or 0 for a new database"
        )));
    }
    Ok(())
}
