//! What `--db` names.
//!
//! Nearly any text is a valid file name, so `migrate` would turn a mistake into a new, empty outbox
//! that no worker reads. So the common mistakes are refused.

use std::ffi::OsStr;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use storage_sqlite::database::Location;

const FORMS: &str = "give a path, sqlite:PATH or postgres://user@host:5432/database; \
                     write a file of just this name as ./NAME";

/// What a libpq connection string usually starts with.
const LIBPQ_SETTINGS: [&str; 6] = ["dbname", "host", "hostaddr", "port", "service", "sslmode"];

/// What other drivers put before a path, where no `//` follows.
const DRIVERS: [&str; 4] = ["file:", "jdbc:", "sqlite:", "sqlite3:"];

pub(super) enum Target {
    Sqlite(Location),
    #[cfg(feature = "postgres")]
    Postgres(String),
}

impl Target {
    /// No error here quotes `target`, which may hold a password.
    pub(super) fn parse(target: &OsStr) -> Result<Self> {
        let text = target.to_string_lossy();
        let (scheme, rest) = text.split_once(':').unwrap_or_default();
        match &*scheme.to_ascii_lowercase() {
            // libpq knows a scheme only in lower case.
            #[cfg(feature = "postgres")]
            scheme @ ("postgres" | "postgresql") => {
                Ok(Self::Postgres(format!("{scheme}:{}", rest.trim_end())))
            }
            #[cfg(not(feature = "postgres"))]
            "postgres" | "postgresql" => bail!(
                "this `outbox` was built without PostgreSQL; \
                 install it again with `--features postgres`"
            ),
            "sqlite" => sqlite_url(target, rest).map(Self::Sqlite),
            "file" => {
                // Release 1 took this for a path, and that file may hold jobs.
                ensure!(
                    !Path::new(target).exists(),
                    "the database is a file: URL, but a file has that very name; write \
                     ./file:NAME for that file, or sqlite:NAME for the one that the URL names"
                );
                sqlite_url(target, rest).map(Self::Sqlite)
            }
            _ => match mistake_in_path(&text, Path::new(target)) {
                Some(mistake) => bail!("the database {mistake}; {FORMS}"),
                None => Ok(Self::Sqlite(Location::path(target))),
            },
        }
    }
}

fn sqlite_url(url: &OsStr, after_scheme: &str) -> Result<Location> {
    let url = url.to_str();
    let url = url.context("the SQLite URL is not UTF-8; give a plain path")?;
    let path = after_scheme.split('?').next().unwrap_or_default();
    let path = path.strip_prefix("//").unwrap_or(path);
    let is_odd = has_stray_ends(path) || starts_with_driver(path) || password_start(path).is_some();
    ensure!(
        !has_credentials(after_scheme),
        "a SQLite URL has no user or password; in a file's name, write @ as %40"
    );
    ensure!(
        !is_odd || Path::new(path).exists(),
        "the SQLite URL has a space, a quote, a setting or a second scheme around its path; \
         remove it, or write it as a % escape"
    );
    Ok(Location::url(url)?)
}

/// What `text`, which is also `path`, seems to be instead of a path.
fn mistake_in_path(text: &str, path: &Path) -> Option<&'static str> {
    const SETTINGS: &str = "is a list of settings";
    let first_folder = text.split_once('/').map(|(first, _)| Path::new(first));
    let is_in_folder = text.starts_with('/') || first_folder.is_some_and(Path::is_dir);
    let setting = text.split_once('=').filter(|_| !is_in_folder);
    let is_libpq = |(name, _): (&str, _)| LIBPQ_SETTINGS.contains(&name.trim());
    // Release 1 made a file of such a name, so that one exists proves nothing.
    if setting.is_some_and(is_libpq) {
        return Some(SETTINGS);
    }
    if path.exists() || (text.starts_with("./") && !text.ends_with(char::is_whitespace)) {
        return None;
    }

    let file_name = text.rsplit('/').next().unwrap_or_default();
    let query = file_name.split_once('?').map_or("", |(_, query)| query);
    if has_stray_ends(text) {
        Some("starts or ends with a space, a quote or an invisible character")
    } else if password_start(text).is_some() || setting.is_some_and(starts_settings) {
        Some(SETTINGS)
    } else if text.contains("://") || starts_with_driver(text) {
        Some("URL has an unknown scheme")
    } else if has_credentials(text) && (!is_in_folder || text.starts_with("//")) {
        Some("looks like a URL without its scheme")
    } else if query.contains('=') {
        Some("has parameters, but no scheme that takes them")
    } else {
        None
    }
}

/// Whether a second setting follows, or the name has capitals as `OUTBOX_DB` and `Data Source` do.
/// `tenant=42.db` is a file.
fn starts_settings((name, rest): (&str, &str)) -> bool {
    name.starts_with(char::is_uppercase) || (rest.contains('=') && rest.contains([' ', ';']))
}

fn starts_with_driver(text: &str) -> bool {
    DRIVERS.iter().any(|driver| text.starts_with(driver))
}

/// Such ends are left by an environment file that has quotes, CRLF or a byte order mark.
fn has_stray_ends(text: &str) -> bool {
    let is_stray = |c: char| c.is_whitespace() || c.is_control() || "\"'`“”‘’\u{feff}".contains(c);
    text.starts_with(is_stray) || text.ends_with(is_stray)
}

/// Whether `text` holds something like `user:password@`.
fn has_credentials(text: &str) -> bool {
    let credentials = text.rsplit_once('@');
    credentials.is_some_and(|(credentials, _)| credentials.contains(':'))
}

/// Where the value of the first setting like `password=` or `PWD =` starts.
pub(crate) fn password_start(text: &str) -> Option<usize> {
    let lower = text.to_ascii_lowercase();
    let mut signs = lower.match_indices('=').map(|(index, _)| index);
    let sign = signs.find(|&index| {
        let name = lower[..index].trim_end();
        let names = ["password", "passwd", "pwd"];
        names.iter().any(|it| name.ends_with(it))
    });
    sign.map(|index| index + 1)
}
