//! Reading files and standard input.

mod json_line;
mod lines;
mod spool;
mod targets;
mod time;
mod workflow;

use std::ffi::OsString;
use std::fmt;
use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use storage_core::limits::PAYLOAD_BYTES;

pub(crate) use self::lines::Lines;
pub(crate) use self::spool::Spool;
pub(crate) use self::targets::Targets;
pub(crate) use self::time::time;
pub(crate) use self::workflow::read_steps;

/// A file named on the command line, where `-` is standard input.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Source {
    Stdin,
    File(PathBuf),
}

impl Source {
    fn open(&self) -> Result<Box<dyn Read>> {
        Ok(match self {
            Self::Stdin => Box::new(io::stdin()),
            Self::File(path) => Box::new(File::open(path).with_context(|| self.unreadable())?),
        })
    }

    fn unreadable(&self) -> String {
        format!("cannot read {self}")
    }

    fn line(&self, number: u64) -> String {
        format!("line {number} of {self}")
    }

    /// Whether someone is typing it.
    pub(crate) fn is_terminal(&self) -> bool {
        *self == Self::Stdin && io::stdin().is_terminal()
    }

    /// All of it, byte for byte.
    fn payload(&self) -> Result<Vec<u8>> {
        let mut payload = Vec::new();
        self.open()?
            .take(PAYLOAD_BYTES as u64 + 1)
            .read_to_end(&mut payload)
            .with_context(|| self.unreadable())?;
        ensure!(payload.len() <= PAYLOAD_BYTES, too_long(self));
        Ok(payload)
    }
}

fn too_long(what: impl fmt::Display) -> String {
    format!(
        "{what} is longer than the payload limit of {PAYLOAD_BYTES} bytes ({} MiB)",
        PAYLOAD_BYTES >> 20
    )
}

fn at_most(what: &str, value: usize, limit: usize, unit: &str) -> Result<()> {
    ensure!(
        value <= limit,
        "{what} has {value} {unit}; the limit is {limit}"
    );
    Ok(())
}

impl From<OsString> for Source {
    fn from(name: OsString) -> Self {
        if name == "-" {
            Self::Stdin
        } else {
            Self::File(name.into())
        }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stdin => f.write_str("standard input"),
            Self::File(path) => write!(f, "{path:?}"),
        }
    }
}

// One payload, from the command line or a file.
#[derive(Debug, clap::Args)]
#[group(id = "one_payload", multiple = false)]
pub(crate) struct Payload {
    /// The payload itself; `-` is standard input
    #[arg(allow_negative_numbers = true)]
    payload: Option<OsString>,

    /// Take the payload from FILE, byte for byte; `-` is standard input
    #[arg(long, value_hint = clap::ValueHint::FilePath)]
    file: Option<Source>,
}

impl Payload {
    pub(crate) fn is_given(&self) -> bool {
        self.payload.is_some() || self.file.is_some()
    }

    pub(crate) fn is_stdin(&self) -> bool {
        self.file == Some(Source::Stdin) || self.payload.as_ref().is_some_and(|text| text == "-")
    }

    /// Empty if none was given.
    pub(crate) fn read(&self) -> Result<Vec<u8>> {
        if self.is_stdin() {
            return Source::Stdin.payload();
        }
        match &self.file {
            Some(file) => file.payload(),
            None => Ok(self
                .payload
                .clone()
                .unwrap_or_default()
                .into_encoded_bytes()),
        }
    }
}
