//! Aligned columns.

use std::io::Write;

use anyhow::Result;
use tabwriter::TabWriter;

use super::{Output, text};

/// Rows to print with their columns aligned.
pub(crate) struct Table {
    cells: TabWriter<Vec<u8>>,
}

impl Table {
    pub(crate) fn new() -> Self {
        Self {
            cells: TabWriter::new(Vec::new()),
        }
    }

    /// Adds a row, with its cells escaped.
    pub(crate) fn row(&mut self, cells: impl IntoIterator<Item: AsRef<[u8]>>) -> Result<()> {
        let cells: Vec<_> = cells.into_iter().map(text::escape).collect();
        Ok(writeln!(self.cells, "{}", cells.join("\t"))?)
    }

    /// Prints the rows, and leaves the table empty.
    pub(crate) fn print(&mut self, out: &mut Output) -> Result<()> {
        let Self { mut cells } = std::mem::replace(self, Self::new());
        cells.flush()?;
        out.bytes(&cells.into_inner()?)
    }
}
