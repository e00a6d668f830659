//! The outbox's steps as SQL, on a connection whose transaction someone else manages.
//!
//! The layout is explained in the migration; every statement is in `sql`.

mod candidate;
mod claim;
mod dead_letters;
mod editor;
mod groups;
mod history;
mod inspect;
mod lapsed;
mod lease;
mod listing;
#[cfg(test)]
mod plans;
mod preview;
mod put;
mod query;
mod records;
mod rows;
mod settle;
mod sql;
mod steer;

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};

use diesel::SqliteConnection;
use storage_core::backend::check_format;
use storage_core::{Clock, Prefix, Priority, Result};

pub(super) use self::history::Recording;
use self::lapsed::Lapsed;
use self::sql::Sql;
use crate::database::ledger;

/// The formats that this code works on.
pub(super) const FORMATS: RangeInclusive<i64> = 1..=2;

/// The lane of jobs that have a token. Each priority's lane is this plus its rank.
const LEASED: i64 = 10;
/// The lane of jobs that wait for an older job of their ordering key. Those that have no key wait
/// for a step of their workflow, and release 1 never lets them go.
const BLOCKED: i64 = 14;
/// The due time of a stopped job: just past the last time that there is.
const STOPPED: i64 = 253_402_300_800_000;

/// From this many neighbouring jobs, statements for them all beat one for each.
const SHORTEST_RUN: usize = 4;

fn lane_of(priority: Priority) -> i64 {
    LEASED + priority.rank()
}

/// What makes one outbox of a database: its tables' names, its clock and its lapsed leases.
pub(super) struct TableSet {
    prefix: Prefix,
    sql: Sql,
    clock: Box<dyn Clock>,
    file: Option<PathBuf>,
    pub(super) lapsed: Lapsed,
    /// Once it is seen, it is not looked for again.
    has_format_2: AtomicBool,
}

impl TableSet {
    pub(super) fn new(prefix: Prefix, clock: Box<dyn Clock>, file: Option<PathBuf>) -> Self {
        Self {
            sql: Sql::new(&prefix),
            prefix,
            clock,
            file,
            lapsed: Lapsed::default(),
            has_format_2: AtomicBool::new(false),
        }
    }

    pub(super) fn on<'a>(&'a self, conn: &'a mut SqliteConnection) -> Tables<'a> {
        Tables {
            conn,
            sql: &self.sql,
            set: self,
            made_work: false,
            recording: Recording::On,
        }
    }
}

impl std::fmt::Debug for TableSet {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("TableSet")
            .field("prefix", &self.prefix)
            .finish_non_exhaustive()
    }
}

/// One outbox on one connection, for the length of one call.
pub(super) struct Tables<'a> {
    conn: &'a mut SqliteConnection,
    sql: &'a Sql,
    set: &'a TableSet,
    made_work: bool,
    pub(super) recording: Recording,
}

impl Tables<'_> {
    /// Whether the call may have made a job claimable, or claimable sooner.
    pub(super) fn made_work(&self) -> bool {
        self.made_work
    }

    /// Refuses tables that were dropped, or migrated past this code, since the store was opened.
    pub(super) fn check_schema(&mut self) -> Result<()> {
        match self.exists(&self.sql.is_too_new, &[(*FORMATS.end()).into()]) {
            Ok(false) => Ok(()),
            unusable => {
                ledger::check(self.conn, &self.set.prefix, FORMATS)?;
                unusable.map(drop)
            }
        }
    }

    fn require_format_2(&mut self) -> Result<()> {
        if !self.set.has_format_2.load(Ordering::Relaxed) {
            if !self.exists(&self.sql.has_format, &[2_i64.into()])? {
                return check_format(2..=2, 1, 1);
            }
            self.set.has_format_2.store(true, Ordering::Relaxed);
        }
        Ok(())
    }

    /// In a deferred transaction, a read before the first write would forfeit the busy timeout.
    pub(super) fn take_write_lock(&mut self) -> Result<()> {
        self.execute(&self.sql.write_nothing, &[])
            .map(drop)
            .or_else(|error| {
                if error.kind() == storage_core::ErrorKind::Other {
                    self.check_schema()?;
                }
                Err(error)
            })
    }
}
