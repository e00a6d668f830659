//! What each process saw, in one file that they all append to.
//!
//! It lies outside the database, so it is no part of what is measured. Each entry is one write, so
//! their order is the order in which they happened.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, bail};

const FILE: &str = "journal";
/// A kill can cut a write short only where it crosses a page. Lines of this length never do.
const LINE_BYTES: usize = 128;

#[derive(Debug)]
pub(super) enum Entry {
    /// A put has committed. `key` is its ordering or coalescing key, or empty.
    Put {
        number: u64,
        name: String,
        key: String,
    },
    RolledBack(u64),
    /// A handler is about to succeed.
    Ran(u64),
    /// A handler is about to fail for good.
    Failed(u64),
    /// The job `id` ran for a schedule's tick.
    Tick {
        tick: String,
        id: String,
    },
    /// A worker met an error of this kind, and went on.
    StoreError(String),
    /// A handler saw something that must never be.
    Fault(String),
}

#[derive(Clone)]
pub(super) struct Journal(Arc<File>);

impl Journal {
    pub(super) fn open(folder: &Path) -> Result<Self> {
        let mut options = File::options();
        let file = options.create(true).append(true).open(folder.join(FILE))?;
        Ok(Self(Arc::new(file)))
    }

    pub(super) fn add(&self, entry: Entry) -> std::io::Result<()> {
        let line = match entry {
            Entry::Put { number, name, key } => format!("put\t{number}\t{name}\t{key}"),
            Entry::RolledBack(number) => format!("rolled back\t{number}"),
            Entry::Ran(number) => format!("ran\t{number}"),
            Entry::Failed(number) => format!("failed\t{number}"),
            Entry::Tick { tick, id } => format!("tick\t{tick}\t{id}"),
            Entry::StoreError(kind) => format!("store error\t{kind}"),
            Entry::Fault(what) => format!("fault\t{what}"),
        };
        let line = format!("{line:width$.width$}\n", width = LINE_BYTES - 1);
        (&*self.0).write_all(line.as_bytes())
    }
}

/// Call it once every process that writes has ended.
pub(super) fn read(folder: &Path) -> Result<Vec<Entry>> {
    let text = std::fs::read_to_string(folder.join(FILE))?;
    text.lines().map(parse).collect()
}

fn parse(line: &str) -> Result<Entry> {
    Ok(
        match Vec::from_iter(line.trim_end_matches(' ').split('\t'))[..] {
            ["put", number, name, key] => Entry::Put {
                number: number.parse()?,
                name: name.into(),
                key: key.into(),
            },
            ["rolled back", number] => Entry::RolledBack(number.parse()?),
            ["ran", number] => Entry::Ran(number.parse()?),
            ["failed", number] => Entry::Failed(number.parse()?),
            ["tick", tick, id] => Entry::Tick {
                tick: tick.into(),
                id: id.into(),
            },
            ["store error", kind] => Entry::StoreError(kind.into()),
            ["fault", what] => Entry::Fault(what.into()),
            _ => bail!("the journal has the line {line:?}"),
        },
    )
}
