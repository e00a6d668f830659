//! Where a database is: a path, a URL or memory.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, percent_encode};
use storage_core::{Error, ErrorKind, Result};

use super::pragma::Pragma;

const MEMORY: &str = ":memory:";

/// Where a database is.
///
/// A string or a path converts to a plain [`path`](Self::path) and is never read as a URL.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Location {
    path: PathBuf,
    /// For SQLite, decoded.
    parameters: Vec<(String, String)>,
    pragmas: Vec<Pragma>,
}

impl Location {
    /// A file. `?`, `#`, `%` and a leading `file:` are part of its name.
    ///
    /// As everywhere in SQLite, exactly `:memory:` means [`memory`](Self::memory); a file of that
    /// name is `./:memory:`.
    pub fn path(path: impl Into<PathBuf>) -> Self {
        Self {
            path: path.into(),
            parameters: Vec::new(),
            pragmas: Vec::new(),
        }
    }

    /// A database in memory. Each open makes a new one, which lasts as long as its handle.
    pub fn memory() -> Self {
        Self::path(MEMORY)
    }

    /// Reads `sqlite://relative.db`, `sqlite:///absolute.db`, `sqlite::memory:` or one of SQLite's
    /// own `file:` URIs.
    ///
    /// Each `_pragma=name(value)` or `_pragma=name=value` parameter sets a pragma on every
    /// connection, unless it is `journal_mode`, `synchronous`, `busy_timeout` or `foreign_keys`,
    /// where the [`Builder`](super::Builder) wins. `cache=shared` applies only in memory. Other
    /// parameters go to SQLite.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Invalid`] if `url` is malformed, or has a user and a password. The error does
    /// not quote `url`, which may be another database's and hold its password.
    pub fn url(url: &str) -> Result<Self> {
        Self::parse(url).map_err(|problem| {
            let message = format!("the SQLite URL is not valid: {problem}");
            Error::new(ErrorKind::Invalid, message)
        })
    }

    fn parse(url: &str) -> Result<Self, String> {
        if has_password(url) {
            return Err("SQLite has no user or password; in a file's name, write @ as %40".into());
        }
        if url.contains('#') {
            return Err("write `#` as %23".to_owned());
        }
        let (address, query) = url.split_once('?').unwrap_or((url, ""));
        let mut location = Self::path(decode(path_of(address)?)?);
        if location.path.as_os_str().is_empty() {
            return Err("it names no file".to_owned());
        }
        for parameter in query.split('&').filter(|parameter| !parameter.is_empty()) {
            let (name, value) = parameter.split_once('=').unwrap_or((parameter, ""));
            let (name, value) = (decode(name)?, decode(value)?);
            if name == "_pragma" {
                location.pragmas.extend(Pragma::from_url(&value)?);
            } else {
                location.parameters.push((name, value));
            }
        }
        Ok(location)
    }

    pub(super) fn pragmas(&self) -> &[Pragma] {
        &self.pragmas
    }

    fn has(&self, name: &str, value: &str) -> bool {
        let last = self.parameters.iter().rfind(|(given, _)| given == name);
        last.is_some_and(|(_, given)| given == value)
    }

    fn is_memory(&self) -> bool {
        self.path.as_os_str() == MEMORY || self.has("mode", "memory") || self.has("vfs", "memdb")
    }

    /// The file's path, unless the database is in memory.
    pub(super) fn file(&self) -> Option<&Path> {
        (!self.is_memory()).then_some(&self.path)
    }

    /// Whether the path starts with `scheme://`, and no folder is called `scheme:`. Opening it
    /// would fail with an error that quotes it, password and all.
    fn is_url_by_mistake(&self) -> bool {
        let text = self.file().map(Path::to_string_lossy).unwrap_or_default();
        text.split_once("://").is_some_and(|(scheme, _)| {
            // One letter is a drive on Windows.
            scheme.len() > 1 && !Path::new(&format!("{scheme}:")).is_dir()
        })
    }

    /// Fixes the meaning for good, so that every connection reaches the same database whatever
    /// the working directory becomes.
    pub(super) fn pin(&self) -> Result<Self> {
        static NEXT_NAME: AtomicU64 = AtomicU64::new(0);
        let mut pinned = self.clone();
        let bytes = self.path.as_os_str().as_encoded_bytes();
        if bytes.is_empty() || bytes.contains(&0) {
            let message = format!("{:?} is not a file name; give a path", self.path);
            return Err(Error::new(ErrorKind::Invalid, message));
        }
        if self.is_url_by_mistake() {
            let message = "the path of the SQLite file is a URL; give a plain path, or read a \
                           sqlite: or file: URL with `Location::url`";
            return Err(Error::new(ErrorKind::Invalid, message));
        }
        let is_shared =
            self.has("cache", "shared") || self.has("vfs", "memdb") && bytes.starts_with(b"/");
        if !self.is_memory() {
            pinned.path = std::path::absolute(&self.path)
                .map_err(|error| Error::classified(ErrorKind::Unavailable, error))?;
            // Connections that share a cache share one snapshot, and lock each other out of tables.
            pinned.parameters.push(("cache".into(), "private".into()));
        } else if !is_shared {
            // A private database would end with the first connection that we have to discard.
            let number = NEXT_NAME.fetch_add(1, Ordering::Relaxed);
            pinned.path = format!("storage-sqlite-memory-{number}").into();
            let shared = [("mode", "memory"), ("cache", "shared")];
            let shared = shared.map(|(name, value)| (name.to_owned(), value.to_owned()));
            pinned.parameters.extend(shared);
        }
        Ok(pinned)
    }

    /// The URI to hand to SQLite.
    pub(super) fn uri(&self, create: bool) -> String {
        let encode = |bytes| percent_encode(bytes, NON_ALPHANUMERIC);
        let may_create = create || self.is_memory();
        let parameters = self.parameters.iter();
        let parameters = parameters
            .filter(|(name, value)| may_create || name != "mode" || value != "rwc")
            .map(|(name, value)| {
                format!("{}={}", encode(name.as_bytes()), encode(value.as_bytes()))
            });
        // First, because SQLite lets a later mode narrow an earlier one but not widen it.
        let mode = (!may_create).then(|| "mode=rw".to_owned());
        let query: Vec<_> = mode.into_iter().chain(parameters).collect();
        let path = encode(self.path.as_os_str().as_encoded_bytes());
        format!("file:{path}?{}", query.join("&"))
    }
}

/// Whether `url` starts like `sqlite://user:password@`.
fn has_password(url: &str) -> bool {
    let Some((scheme, rest)) = url.split_once("://") else {
        return false;
    };
    let user = rest.rsplit_once('@').and_then(|(it, _)| it.split_once(':'));
    // One letter is a drive on Windows.
    let is_user = |user: &str| !user.contains(['/', '?']) && (user.len() != 1 || !cfg!(windows));
    scheme.eq_ignore_ascii_case("sqlite") && user.is_some_and(|(user, _)| is_user(user))
}

/// The still encoded path in the part of a URL before its query.
fn path_of(address: &str) -> Result<&str, String> {
    let (scheme, rest) = address.split_once(':').unwrap_or_default();
    match (&*scheme.to_ascii_lowercase(), rest.strip_prefix("//")) {
        ("sqlite" | "file", None) => Ok(rest),
        ("sqlite", Some(path)) => Ok(path),
        ("file", Some(rest)) => match rest.split_at(rest.find('/').unwrap_or(rest.len())) {
            ("" | "localhost", path) => Ok(path),
            _ => Err("what follows // reads as a host; write file:///path".to_owned()),
        },
        _ => Err("it must start with sqlite: or file:".to_owned()),
    }
    .map(|path| match path.as_bytes() {
        [b'/', _, b':', ..] if cfg!(windows) => &path[1..],
        _ => path,
    })
}

fn decode(text: &str) -> Result<String, String> {
    match percent_decode_str(text).decode_utf8() {
        Ok(decoded) if !decoded.contains('\0') => Ok(decoded.into_owned()),
        _ => Err("a % escape does not decode to UTF-8 without NUL".to_owned()),
    }
}

/// Shows the path, without a URL's parameters.
impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.path.display().fmt(f)
    }
}

impl<P: AsRef<Path> + ?Sized> From<&P> for Location {
    fn from(path: &P) -> Self {
        Self::path(path.as_ref())
    }
}

impl From<PathBuf> for Location {
    fn from(path: PathBuf) -> Self {
        Self::path(path)
    }
}

impl From<String> for Location {
    fn from(path: String) -> Self {
        Self::path(path)
    }
}
