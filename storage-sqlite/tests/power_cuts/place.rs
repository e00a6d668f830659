//! Where in a run the power is cut.
//!
//! Most operations are writes to the log, so a few cuts made blindly would miss all the others.

use std::collections::BTreeSet;

use fastrand::Rng;

use crate::disk::{Change, File, Operation};
use crate::history::{History, Stage};
use crate::setting::Mode;

/// A class of operations. One operation can be in several.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Place {
    Anywhere,
    During(Stage),
    /// Recovery changes the database file.
    Repair,
    /// With a WAL, this is a checkpoint.
    DatabaseWrite,
    DatabaseSync,
    /// A sync of the WAL or the journal.
    LogSync,
    /// A log's header is overwritten: the WAL starts over, or the journal becomes valid.
    LogHeader,
    /// A file is created or deleted, or the folder is synced.
    Folder,
}

impl Place {
    /// Without a WAL, closing writes nothing.
    pub(crate) fn exists_in(self, mode: Mode) -> bool {
        mode.is_wal() || self != Self::During(Stage::Close)
    }

    pub(crate) fn is_reached(self, history: &History) -> bool {
        (0..history.now()).any(|number| self.holds(history, number))
    }

    /// The number of a random operation in this class. Half of the time, a rare sort of operation
    /// is as likely as a common one.
    pub(crate) fn choose(self, history: &History, random: &mut Rng) -> Option<usize> {
        let mut numbers = Vec::from_iter(0..history.now());
        numbers.retain(|number| self.holds(history, *number));
        if random.bool() {
            let sort_of = |number: &usize| history.operations[*number].to_string();
            let sort = random.choice(BTreeSet::from_iter(numbers.iter().map(sort_of)))?;
            numbers.retain(|number| sort_of(number) == sort);
        }
        random.choice(numbers)
    }

    fn holds(self, history: &History, number: usize) -> bool {
        use Operation::{Create, Delete, Sync, SyncFolder};
        match (self, &history.operations[number]) {
            (Self::Anywhere, _) => true,
            (Self::During(stage), _) => history.stage_of(number) == Some(stage),
            (Self::Repair, Operation::Change(File::Database, _) | Sync(File::Database)) => {
                history.stage_of(number) == Some(Stage::Recover)
            }
            (Self::DatabaseWrite, Operation::Change(File::Database, _)) => true,
            (Self::DatabaseSync, Sync(File::Database)) => true,
            (Self::LogSync, Sync(File::Wal | File::Journal)) => true,
            (Self::LogHeader, Operation::Change(file, Change::Write { offset: 0, .. })) => {
                // Opening writes to a journal even in WAL mode, which is not the log that is meant.
                *file != File::Database
                    && history.stage_of(number) != Some(Stage::Open)
                    && was_written(*file, &history.operations[..number])
            }
            (Self::Folder, Create(_) | Delete(_) | SyncFolder) => true,
            _ => false,
        }
    }
}

/// Whether `file` has been written to since it was created.
fn was_written(file: File, operations: &[Operation]) -> bool {
    let latest = operations.iter().rev().find_map(|it| match it {
        Operation::Change(changed, _) if *changed == file => Some(true),
        Operation::Create(created) if *created == file => Some(false),
        _ => None,
    });
    latest.unwrap_or(false)
}
