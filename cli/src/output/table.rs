//! Aligned columns.

use std::io::Write;

use anyhow::Result;
use tabwriter::TabWriter;

use super::{Output, text};

/// Rows to print with their columns aligned.
pub(crate) struct Table {
    cells: TabWriter<Vec<u8>>,
    rows: usize,
}

impl Table {
    pub(crate) fn new() -> Self {
        Self {
            cells: TabWriter::new(Vec::new()),
            rows: 0,
        }
    }

    pub(crate) fn rows(&self) -> usize {
        self.rows
    }

    /// Adds a row, with its cells escaped.
    pub(crate) fn row(&mut self, cells: impl IntoIterator<Item: AsRef<[u8]>>) -> Result<()> {
        let cells: Vec<_> = cells.into_iter().map(text::escape).collect();
        self.rows += 1;
        Ok(writeln!(self.cells, "{}", cells.join("\t"))?)
    }

    /// Prints the rows, and leaves the table empty.
    pub(crate) fn print(&mut self, out: &mut Output) -> Result<()> {
        let Self { mut cells, .. } = std::mem::replace(self, Self::new());
        cells.flush()?;
        out.bytes(&cells.into_inner()?)
    }
}
