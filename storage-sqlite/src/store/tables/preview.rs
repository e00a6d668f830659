//! What lies ahead of a replay, purge or prune, so that its next batch can be kept short.

use storage_core::Result;
use storage_core::backend::{KeySweep, Position, Sweep, SweepRow};

use super::Tables;
use super::dead_letters::ids_of;
use super::query::Row;
use super::rows::read_id;

/// The most rows in a preview, and so the most that a batch reads while it has the write lock.
const MOST_ROWS: usize = 2000;

fn read_row(row: &mut Row<'_>) -> SweepRow {
    let id = read_id(row);
    let position = Position {
        time: id.time(),
        id: id.join(),
    };
    let size = |bytes| usize::try_from(bytes).unwrap_or(usize::MAX);
    SweepRow::new(position, row.optional_int().map(size))
}

/// Given each row in turn, tells whether a batch of `limit` rows has room after it.
fn has_room(mut limit: usize) -> impl FnMut(&SweepRow) -> bool {
    move |row| {
        if row.bytes.is_some() {
            limit = limit.saturating_sub(1);
        }
        limit > 0
    }
}

impl Tables<'_> {
    pub(in crate::store) fn preview_dead(
        &mut self,
        sweep: &Sweep,
    ) -> Result<Option<Vec<SweepRow>>> {
        let (sql, goes_on) = (&self.sql.preview_dead, has_room(sweep.limit));
        self.select_dead(
            sql,
            &sweep.filter,
            ids_of(sweep),
            MOST_ROWS,
            read_row,
            goes_on,
        )
        .map(Some)
    }

    pub(in crate::store) fn preview_keys(
        &mut self,
        sweep: &KeySweep,
    ) -> Result<Option<Vec<SweepRow>>> {
        let (sql, goes_on) = (&self.sql.preview_keys, has_room(sweep.limit));
        self.select_keys(sql, sweep, MOST_ROWS, read_row, goes_on)
            .map(Some)
    }
}
