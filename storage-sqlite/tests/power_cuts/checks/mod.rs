//! What must hold of the files that a power cut leaves.

mod commits;
mod requests;
mod tests;

use std::collections::BTreeSet;

use anyhow::Result;
use diesel::connection::SimpleConnection;
use storage_core::ManualClock;
use storage_sqlite::database::{Builder, Database};

pub(crate) use self::commits::Kept;
use crate::application::{self, Request};
use crate::disk::{File, Image};
use crate::history::{History, before};
use crate::setting::Mode;
use crate::state::State;
use crate::support::Sql;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    /// The file does not open, or fails SQLite's own check.
    Unsound,
    /// The file holds a state that no commit left.
    NotAPrefix,
    /// Something that was promised to last is gone.
    Lost,
    /// A row is without its job, or a job without its row.
    Apart,
    /// An effect or a delivery is missing or repeated.
    NotOnce,
    OutOfOrder,
}

#[derive(Debug, thiserror::Error)]
#[error("{fault:?}: {details}")]
pub(crate) struct Violation {
    pub(crate) fault: Fault,
    details: String,
}

impl Fault {
    fn found<T>(self, details: String) -> Result<T> {
        let fault = self;
        Err(Violation { fault, details }.into())
    }
}

/// What the runs on one disk have done, each up to its power cut.
#[derive(Default)]
pub(crate) struct Expected {
    /// What the latest cut left.
    state: State,
    /// Those that `Full` promises to keep.
    acknowledged: BTreeSet<Request>,
    /// The notices that handlers have sent.
    sent: BTreeSet<String>,
}

impl Expected {
    /// Checks the `image` that a power cut left during the operation `cut` of `history`.
    ///
    /// It works on a copy, so the next run still finds the files as the cut left them.
    pub(crate) fn check(
        &mut self,
        mode: Mode,
        history: &History,
        cut: usize,
        image: &Image,
        clock: &ManualClock,
    ) -> Result<Kept> {
        if mode.is_full() {
            let requests = before(cut, &history.acknowledged).iter();
            self.acknowledged.extend(requests.map(|(_, it)| *it));
        }
        let notices = before(cut, &history.sent).iter();
        self.sent.extend(notices.map(|(_, it)| it.clone()));

        let folder = image.write_to_new_folder()?;
        let builder = (mode.database(folder.path().join(File::Database.name())))
            // The copy is thrown away, so it need not wait for the real disk.
            .on_open(|conn| conn.batch_execute("PRAGMA synchronous = OFF"));
        let database = match open_sound(builder) {
            Ok(database) => database,
            Err(error) => return Fault::Unsound.found(format!("{error:#}")),
        };
        let state = database.read(State::read)?;
        let kept = commits::check(mode, &self.state, history, cut, &state)?;
        self.state = state;

        let store = application::open(database, clock)?;
        let saved = requests::saved(&store)?;
        if let Some(request) = self.acknowledged.difference(&saved).next() {
            return Fault::Lost.found(format!("{request} was acknowledged, and is gone"));
        }
        requests::drain_and_check(&store, clock, &saved, &self.sent)?;
        Ok(kept)
    }
}

fn open_sound(builder: Builder) -> Result<Database> {
    let database = builder.open()?;
    let report = database.read(|conn| conn.texts("PRAGMA integrity_check(1)"))?;
    anyhow::ensure!(report == ["ok"], "{report:?}");
    Ok(database)
}
