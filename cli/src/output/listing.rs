//! The rows of a listing, as tables.

use std::marker::PhantomData;

use anyhow::Result;
use storage_core::{Cursor, Timestamp};

use super::Output;
use super::table::Table;

/// A table is aligned as a whole, so a longer listing is printed as several.
const TABLE_ROWS: usize = 1000;

/// A column's header, and one row's value.
pub(crate) type OptionalCell = (&'static str, Option<String>);

/// What a listing can print.
pub(crate) trait Row {
    const COLUMNS: &[&str];

    /// One value for each of the columns.
    fn cells(&self, now: Timestamp) -> Vec<String>;

    /// Columns that a table has only if one of its rows has a value. Every row gives the same ones.
    fn optional_cells(&self, _now: Timestamp) -> Vec<OptionalCell> {
        Vec::new()
    }

    fn print_json(&self, out: &mut Output, cursor: Cursor) -> Result<()>;
}

/// The rows that are yet to be printed.
pub(crate) struct Rows<R> {
    rows: Vec<(Vec<String>, Vec<OptionalCell>)>,
    of: PhantomData<R>,
}

impl<R: Row> Rows<R> {
    pub(crate) fn new() -> Self {
        Self {
            rows: Vec::new(),
            of: PhantomData,
        }
    }

    /// Prints the rows so far first, if they fill a table.
    pub(crate) fn add(&mut self, out: &mut Output, row: &R, now: Timestamp) -> Result<()> {
        if self.rows.len() == TABLE_ROWS {
            self.print(out)?;
        }
        self.rows.push((row.cells(now), row.optional_cells(now)));
        Ok(())
    }

    /// Prints the header even if there are no rows.
    pub(crate) fn print(&mut self, out: &mut Output) -> Result<()> {
        let rows = std::mem::take(&mut self.rows);
        let is_used = |&column: &usize| rows.iter().any(|(_, it)| it[column].1.is_some());
        let optional = rows.first().map_or(&[][..], |(_, optional)| optional);
        let used = Vec::from_iter((0..optional.len()).filter(is_used));

        let mut table = Table::new();
        let headers = used.iter().map(|&column| optional[column].0);
        table.row(before_last(R::COLUMNS, headers))?;
        for (cells, optional) in &rows {
            let value = |&column: &usize| optional[column].1.as_deref().unwrap_or("-");
            table.row(before_last(cells, used.iter().map(value)))?;
        }
        table.print(out)
    }
}

/// The last column is the widest, and so stays last.
fn before_last<'a>(
    cells: &'a [impl AsRef<str>],
    more: impl Iterator<Item = &'a str>,
) -> impl Iterator<Item = &'a str> {
    let mut cells = cells.iter().map(AsRef::as_ref);
    let last = cells.next_back();
    cells.chain(more).chain(last)
}
