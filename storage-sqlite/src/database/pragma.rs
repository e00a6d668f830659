//! Pragmas that users set, checked so that they stay text and leave ours alone.

/// The pragmas that every connection gets from us, and what to do instead of setting them.
const OURS: [(&str, &str); 4] = [
    ("journal_mode", "use `Builder::journal_mode`"),
    ("synchronous", "use `Builder::synchronous`"),
    ("busy_timeout", "use `Builder::busy_timeout`"),
    ("foreign_keys", "it is always on"),
];

/// The pragmas that would break the pool.
const REFUSED: [(&str, &str); 4] = [
    // These two write, so a new reader would wait for the writer.
    ("application_id", "set it in a migration"),
    ("user_version", "use `Database::migrate`"),
    ("locking_mode", "use `Database::write_exclusive`"),
    ("query_only", "use `Database::read`"),
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Pragma {
    name: String,
    value: String,
}

impl Pragma {
    /// The error is the problem, in words.
    pub(super) fn new(name: &str, value: &str) -> Result<Self, String> {
        let name = name.to_ascii_lowercase();
        if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
            return Err(format!("{name:?} is not the name of a pragma"));
        }
        if let Some((_, fix)) = OURS.iter().chain(&REFUSED).find(|(ours, _)| *ours == name) {
            return Err(format!("the pragma {name} cannot be set directly; {fix}"));
        }
        if value.contains('\0') {
            return Err(format!("the value of the pragma {name} holds a NUL"));
        }
        let value = value.to_owned();
        Ok(Self { name, value })
    }

    /// Reads `name(value)` or `name=value`. One of ours gives `None`: URLs are often shared with
    /// other programs, so it is overruled and not refused.
    pub(super) fn from_url(text: &str) -> Result<Option<Self>, String> {
        let call = text.strip_suffix(')').and_then(|text| text.split_once('('));
        let call = call.filter(|(name, _)| !name.contains('='));
        let Some((name, value)) = call.or_else(|| text.split_once('=')) else {
            return Err("write each _pragma as name(value)".to_owned());
        };
        let (name, value) = (name.trim(), value.trim());
        if OURS.iter().any(|(ours, _)| ours.eq_ignore_ascii_case(name)) {
            return Ok(None);
        }
        Self::new(name, value.trim_matches(['\'', '"'])).map(Some)
    }

    pub(super) fn name(&self) -> &str {
        &self.name
    }

    /// Whether it describes a new file, and so must come before the switch to WAL writes one.
    pub(super) fn shapes_the_file(&self) -> bool {
        matches!(&*self.name, "page_size" | "auto_vacuum" | "encoding")
    }

    pub(super) fn sql(&self) -> String {
        format!(
            "PRAGMA {} = '{}'",
            self.name,
            self.value.replace('\'', "''")
        )
    }
}
