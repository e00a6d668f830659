//! What a backend with an [`Editor`] calls from inside its own calls, for the jobs whose headers
//! [have marks](crate::Headers::has_marks).
//!
//! | In | Call |
//! |---|---|
//! | [`cancel`](crate::Steer::cancel) and [`purge_batch`](crate::DeadLetterStore::purge_batch) | [`removed`] |
//! | [`replay_batch`](crate::DeadLetterStore::replay_batch) | [`replayed`] |
//!
//! Call each after the change and after any call to [`history`](super::history), in the same
//! transaction, and pass its error on. Of each job it needs only the id, the kind and the headers.
//!
//! Checked by `coalescing::*`, `expiry::*` and `workflows::*`.
#![allow(clippy::missing_errors_doc, reason = "they are those of the store")]

use crate::backend::Editor;
use crate::editing::follow_up::{Event, Fate, follow_up};
use crate::store::records::unless_lacking;
use crate::{Job, Result};

/// `jobs` were cancelled, or their dead letters were purged.
pub fn removed(tx: &mut dyn Editor, jobs: &[Job]) -> Result<()> {
    report(tx, jobs, Fate::Dropped)
}

/// `jobs` were put back from the dead letters.
pub fn replayed(tx: &mut dyn Editor, jobs: &[Job]) -> Result<()> {
    report(tx, jobs, Fate::Replayed)
}

fn report(tx: &mut dyn Editor, jobs: &[Job], fate: Fate<'_>) -> Result<()> {
    let events = jobs.iter().map(|job| Event { job, fate });
    unless_lacking(follow_up(tx, events)).map(drop)
}
