//! One migration, and a folder of them.

use std::borrow::Cow;
use std::path::Path;
use std::{fs, io};

use diesel::SqliteConnection;
use storage_core::{Error, ErrorKind, Result};

use crate::database::classify;

const MARKER: &str = "oldest-compatible:";

/// One step of a schema.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Script {
    pub(crate) version: i64,
    /// The oldest version of the code that can still use the schema after this step.
    pub(crate) oldest_compatible: i64,
    pub(crate) sql: Cow<'static, str>,
}

impl Script {
    /// Reads a first line of the form `-- oldest-compatible: N`; without one, N is `version`.
    pub(crate) fn parse(version: i64, sql: impl Into<Cow<'static, str>>) -> Result<Self> {
        let mut sql = sql.into();
        if sql.starts_with('\u{feff}') {
            sql.to_mut().remove(0);
        }
        let first_line = sql.trim_start().lines().next().unwrap_or_default();
        let comment = first_line.strip_prefix("--").map(str::trim);
        let oldest_compatible = match comment.and_then(|comment| comment.strip_prefix(MARKER)) {
            None => version,
            Some(number) => (number.trim().parse().ok())
                .filter(|oldest| (1..=version).contains(oldest))
                .ok_or_else(|| {
                    invalid(format!(
                        "migration {version} starts with {first_line:?}; \
                         give a version from 1 to {version}"
                    ))
                })?,
        };
        Ok(Self {
            version,
            oldest_compatible,
            sql,
        })
    }
}

/// Reads the `up.sql` of each folder such as `0001_name` in `path`, oldest first. Plain files and
/// hidden folders are skipped.
pub(crate) fn read_dir(path: impl AsRef<Path>) -> Result<Vec<Script>> {
    let path = path.as_ref();
    let unreadable = |path: &Path, error: io::Error| {
        let message = format!("cannot read migrations from {path:?}: {error}");
        Error::with_source(ErrorKind::Invalid, message, error)
    };
    let mut scripts = Vec::new();
    for entry in fs::read_dir(path).map_err(|error| unreadable(path, error))? {
        let folder = entry.map_err(|error| unreadable(path, error))?.path();
        let name = folder.file_name().unwrap_or_default().to_string_lossy();
        if name.starts_with('.') || !folder.is_dir() {
            continue;
        }
        let number = name.split('_').next().unwrap_or_default();
        let Ok(version) = number.parse() else {
            let problem = format!("{folder:?} has no version; name it like 0001_create_users");
            return Err(invalid(problem));
        };
        let file = folder.join("up.sql");
        let sql = fs::read_to_string(&file).map_err(|error| unreadable(&file, error))?;
        scripts.push(Script::parse(version, sql)?);
    }
    if scripts.is_empty() {
        let problem = format!("{path:?} holds no migrations; add one like 0001_name/up.sql");
        return Err(invalid(problem));
    }
    scripts.sort_by_key(|script| script.version);
    check_versions(scripts.iter().map(|script| script.version))?;
    Ok(scripts)
}

/// Checks versions that are in rising order.
pub(super) fn check_versions(versions: impl IntoIterator<Item = i64>) -> Result<()> {
    let mut last = 0;
    for version in versions {
        if version <= last {
            return Err(invalid(format!(
                "the migration version {version} is repeated or below 1; give each its own, from 1"
            )));
        }
        last = version;
    }
    Ok(())
}

/// Names the migration that `error` came from.
pub(super) fn failed(
    conn: &mut SqliteConnection,
    version: i64,
    error: diesel::result::Error,
) -> Error {
    let message = format!("migration {version} failed: {error}");
    let error = classify(conn, error);
    Error::with_source(error.kind(), message, error)
}

pub(super) fn invalid(message: String) -> Error {
    Error::new(ErrorKind::Invalid, message)
}
