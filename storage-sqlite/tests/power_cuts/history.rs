//! What happened in one run of the application, in order.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard};

use anyhow::Result;

use crate::application::Request;
use crate::disk::{File, Image, Operation};
use crate::state::State;

/// How many operations the disk had been asked for when something happened. A power cut during
/// operation number `n`, counted from 0, comes after all moments up to `n`.
pub(crate) type Moment = usize;

/// What the application was doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Stage {
    /// Opening the store, which creates and migrates it if need be.
    Open,
    /// Opening the files that a power cut left.
    Recover,
    Put,
    /// One commit for the puts of several threads.
    SharedCommit,
    /// Publishing an event with several pages of targets.
    PublishPages,
    Dispatch,
    Work,
    /// Producers and a worker at once.
    Threads,
    Close,
}

#[derive(Default)]
pub(crate) struct History {
    pub(crate) operations: Vec<Operation>,
    /// When each `COMMIT` returned, and what the database then held.
    pub(crate) commits: Vec<(Moment, State)>,
    /// When the application was told that a request is saved.
    pub(crate) acknowledged: Vec<(Moment, Request)>,
    /// When a handler had an effect outside the database.
    pub(crate) sent: Vec<(Moment, String)>,
    /// When each stage ended.
    pub(crate) stages: Vec<(Moment, Stage)>,
    /// The first failure to read a commit's state. It cannot be returned from inside SQLite.
    pub(crate) failure: Option<anyhow::Error>,
    existing: BTreeSet<File>,
}

impl History {
    pub(crate) fn now(&self) -> Moment {
        self.operations.len()
    }

    pub(crate) fn stage_of(&self, operation: usize) -> Option<Stage> {
        let index = self.stages.partition_point(|(end, _)| *end <= operation);
        self.stages.get(index).map(|(_, stage)| *stage)
    }
}

/// The entries that came before a power cut during the operation `cut`.
pub(crate) fn before<T>(cut: usize, entries: &[(Moment, T)]) -> &[(Moment, T)] {
    &entries[..entries.partition_point(|(moment, _)| *moment <= cut)]
}

/// Writes a [`History`] from many threads. Clones write the same one.
#[derive(Clone)]
pub(crate) struct Recorder(Arc<Mutex<History>>);

impl Recorder {
    pub(crate) fn starting_from(image: &Image) -> Self {
        Self(Arc::new(Mutex::new(History {
            existing: image.0.keys().copied().collect(),
            ..History::default()
        })))
    }

    pub(crate) fn history(&self) -> MutexGuard<'_, History> {
        self.0.lock().expect("no thread panics while it records")
    }

    /// Leaves out the creation of a file that exists, which only opens it.
    pub(crate) fn operation(&self, operation: Operation) {
        let mut history = self.history();
        let has_effect = match operation {
            Operation::Create(file) => history.existing.insert(file),
            Operation::Delete(file) => history.existing.remove(&file),
            _ => true,
        };
        if has_effect {
            history.operations.push(operation);
        }
    }

    pub(crate) fn committed(&self, state: Result<State>) {
        let history = &mut *self.history();
        match state {
            Ok(state) => history.commits.push((history.now(), state)),
            Err(error) => history.failure = history.failure.take().or(Some(error)),
        }
    }

    pub(crate) fn acknowledged(&self, request: Request) {
        let history = &mut *self.history();
        history.acknowledged.push((history.now(), request));
    }

    pub(crate) fn sent(&self, message: String) {
        let history = &mut *self.history();
        history.sent.push((history.now(), message));
    }

    /// Gives `stage` the operations since the last stage ended.
    pub(crate) fn ended(&self, stage: Stage) {
        let history = &mut *self.history();
        history.stages.push((history.now(), stage));
    }
}
