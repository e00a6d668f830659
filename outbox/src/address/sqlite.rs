//! The path or the URL of a SQLite file.
//!
//! Nearly any text is a valid file name, so `migrate` would turn a mistake into a new, empty outbox
//! that no worker reads. So the common mistakes are refused.

use std::ffi::OsStr;
use std::path::Path;

use storage_core::{Error, ErrorKind, Result};
use storage_sqlite::database::Location;

const FORMS: &str = "give a path, sqlite:PATH or postgres://user@host:5432/database; \
                     write a file of just this name as ./NAME";

/// What a libpq connection string usually starts with.
const LIBPQ_SETTINGS: [&str; 6] = ["dbname", "host", "hostaddr", "port", "service", "sslmode"];

/// What other drivers put before a path, where no `//` follows.
const DRIVERS: [&str; 4] = ["file:", "jdbc:", "sqlite:", "sqlite3:"];

/// `scheme` is what `address` has before its first colon, in lower case, and `rest` what follows.
pub(super) fn parse(address: &OsStr, scheme: &str, rest: &str) -> Result<Location> {
    let path = Path::new(address);
    match scheme {
        // Release 1 took this for a path, and that file may hold jobs.
        "file" if path.exists() => Err(invalid(
            "the database is a file: URL, but a file has that very name; write \
             ./file:NAME for that file, or sqlite:NAME for the one that the URL names",
        )),
        "file" | "sqlite" => parse_url(address, rest),
        _ => match mistake_in_path(&address.to_string_lossy(), path) {
            Some(mistake) => Err(invalid(&format!("the database {mistake}; {FORMS}"))),
            None => Ok(Location::path(path)),
        },
    }
}

fn parse_url(url: &OsStr, after_scheme: &str) -> Result<Location> {
    let Some(url) = url.to_str() else {
        return Err(invalid("the SQLite URL is not UTF-8; give a plain path"));
    };
    if has_credentials(after_scheme) {
        return Err(invalid(
            "a SQLite URL has no user or password; in a file's name, write @ as %40",
        ));
    }
    let path = after_scheme.split('?').next().unwrap_or_default();
    let path = path.strip_prefix("//").unwrap_or(path);
    let is_odd = has_stray_ends(path) || starts_with_driver(path) || password_start(path).is_some();
    if is_odd && !Path::new(path).exists() {
        return Err(invalid(
            "the SQLite URL has a space, a quote, a setting or a second scheme around its path; \
             remove it, or write it as a % escape",
        ));
    }
    Location::url(url)
}

fn invalid(message: &str) -> Error {
    Error::new(ErrorKind::Invalid, message)
}

/// What `text`, which is also `path`, seems to be instead of a path.
fn mistake_in_path(text: &str, path: &Path) -> Option<&'static str> {
    const SETTINGS: &str = "is a list of settings";
    let first_folder = text.split_once('/').map(|(first, _)| Path::new(first));
    let is_in_folder = path.has_root() || first_folder.is_some_and(Path::is_dir);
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
pub fn password_start(text: &str) -> Option<usize> {
    let lower = text.to_ascii_lowercase();
    let mut signs = lower.match_indices('=').map(|(index, _)| index);
    let sign = signs.find(|&index| {
        let name = lower[..index].trim_end();
        let names = ["password", "passwd", "pwd"];
        names.iter().any(|it| name.ends_with(it))
    });
    sign.map(|index| index + 1)
}
