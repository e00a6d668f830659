//! The fields of a query or a form, within their limits.

use std::fmt::{self, Display};
use std::str::FromStr;
use std::time::Duration;

use storage_core::__private::parse_duration;
use storage_core::{Kind, Timestamp, When};

use super::Problem;

/// For a whole query, or a whole body.
pub(super) const MOST_BYTES: usize = 32 << 10;
const MOST_FIELDS: usize = 200;
/// The longest value is the address to go back to, with its filters.
const MOST_VALUE_BYTES: usize = 12 << 10;

/// An empty field counts as absent, since that is how a form sends one that was left blank.
#[derive(Clone, Debug, Default)]
pub(crate) struct Params(Vec<(String, String)>);

impl Params {
    pub(crate) fn parse(encoded: &[u8]) -> Result<Self, Problem> {
        if encoded.len() > MOST_BYTES {
            return Err(Problem::TooLarge(MOST_BYTES));
        }
        let fields = Vec::from_iter(form_urlencoded::parse(encoded).into_owned());
        if fields.len() > MOST_FIELDS {
            return Err(Problem::invalid(format!(
                "there are {} fields; the limit is {MOST_FIELDS}",
                fields.len()
            )));
        }
        if let Some((name, _)) = fields.iter().find(|it| it.1.len() > MOST_VALUE_BYTES) {
            return Err(Problem::invalid(format!(
                "{name} is too long; the limit is {MOST_VALUE_BYTES} bytes"
            )));
        }
        let filled = fields.into_iter().filter(|(_, value)| !value.is_empty());
        Ok(Self(filled.collect()))
    }

    /// The filter that finds the jobs of `kind`.
    pub(crate) fn of_kind(kind: &Kind) -> Self {
        let name = Self::default().with("name", kind.name());
        name.with("version", kind.version())
    }

    pub(crate) fn fields(&self) -> &[(String, String)] {
        &self.0
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        !self.text(name).is_empty()
    }

    /// Empty if it is absent.
    pub(crate) fn text(&self, name: &str) -> &str {
        let field = self.0.iter().find(|field| field.0 == name);
        field.map_or("", |(_, value)| value)
    }

    pub(crate) fn get<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Option<T>, Problem> {
        self.read(name, str::parse)
    }

    pub(crate) fn require<T: FromStr<Err: Display>>(&self, name: &str) -> Result<T, Problem> {
        self.get(name)?.ok_or_else(|| missing(name))
    }

    pub(crate) fn all<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Vec<T>, Problem> {
        let fields = self.0.iter().filter(|field| field.0 == name);
        let parsed = fields.map(|(_, value)| value.parse().map_err(|error| wrong(name, error)));
        parsed.collect()
    }

    pub(crate) fn duration(&self, name: &str) -> Result<Option<Duration>, Problem> {
        self.read(name, |text| {
            parse_duration(text)
                .map_err(|_| format!("{text:?} is not a duration; write it as 90s, 15m or 7d"))
        })
    }

    /// In UTC. The seconds are optional, as in a browser's own picker.
    pub(crate) fn time(&self, name: &str) -> Result<Option<Timestamp>, Problem> {
        self.read(name, |text| {
            parse_time(text)
                .ok_or_else(|| format!("{text:?} is not a UTC time; write it as 2030-01-31 09:00"))
        })
    }

    pub(crate) fn when(&self, name: &str) -> Result<Option<When>, Problem> {
        self.read(name, |text| {
            let delay = parse_duration(text).ok().map(When::After);
            delay.or(parse_time(text).map(When::At)).ok_or_else(|| {
                format!("{text:?} is no delay and no UTC time; write 15m, or 2030-01-31 09:00")
            })
        })
    }

    fn read<T, E: Display>(
        &self,
        name: &str,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<Option<T>, Problem> {
        let text = Some(self.text(name)).filter(|text| !text.is_empty());
        let parsed = text.map(parse).transpose();
        parsed.map_err(|error| wrong(name, error))
    }

    /// Sets a field. An empty value removes it.
    pub(crate) fn with(mut self, name: &str, value: impl Display) -> Self {
        self.0.retain(|field| field.0 != name);
        let value = value.to_string();
        if !value.is_empty() {
            self.0.push((name.to_owned(), value));
        }
        self
    }

    /// Gives a field any number of values.
    pub(crate) fn with_each(self, name: &str, values: impl IntoIterator<Item: Display>) -> Self {
        let mut params = self.with(name, "");
        let fields = values
            .into_iter()
            .map(|it| (name.to_owned(), it.to_string()));
        params.0.extend(fields);
        params
    }

    pub(crate) fn only(&self, names: &[&str]) -> Self {
        let kept = self.0.iter().filter(|it| names.contains(&it.0.as_str()));
        Self(kept.cloned().collect())
    }
}

/// As a query.
impl Display for Params {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut query = form_urlencoded::Serializer::new(String::new());
        f.write_str(&query.extend_pairs(&self.0).finish())
    }
}

fn parse_time(text: &str) -> Option<Timestamp> {
    let parse = |text: &str| humantime::parse_rfc3339_weak(text).ok();
    let time = parse(text.trim()).or_else(|| parse(&format!("{}:00", text.trim())))?;
    time.try_into().ok()
}

pub(crate) fn missing(name: &str) -> Problem {
    Problem::invalid(format!("the field “{name}” is missing; fill it in"))
}

fn wrong(name: &str, error: impl Display) -> Problem {
    Problem::invalid(format!("the field “{name}” is wrong: {error}"))
}
