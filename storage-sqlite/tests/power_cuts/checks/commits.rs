//! The database holds exactly what one of the commits left, and a late enough one.

use anyhow::Result;

use super::Fault;
use crate::disk::{File, Operation};
use crate::history::{History, before};
use crate::setting::Mode;
use crate::state::State;

/// Which commits outlasted a power cut.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kept {
    /// Only `Normal` allows this.
    FewerThanHadReturned,
    AllThatHadReturned,
    AlsoTheOneUnderWay,
}

/// The run that `history` tells began with `start`, and the cut left `found`.
pub(super) fn check(
    mode: Mode,
    start: &State,
    history: &History,
    cut: usize,
    found: &State,
) -> Result<Kept> {
    let returned = before(cut, &history.commits).len();
    // The state at index `n` is that after `n` commits.
    let mut states = vec![start];
    states.extend((history.commits.iter().take(returned + 1)).map(|(_, state)| state));

    let Some(kept) = states.iter().rposition(|state| *state == found) else {
        return Fault::NotAPrefix.found(format!("none of {} states matches", states.len()));
    };
    let promised = if mode.is_full() {
        returned
    } else {
        checkpointed(history, cut)
    };
    if kept < promised {
        return Fault::Lost.found(format!("{promised} commits had to last, and {kept} did"));
    }
    Ok(if kept < returned {
        Kept::FewerThanHadReturned
    } else if states[returned] == found {
        Kept::AllThatHadReturned
    } else {
        Kept::AlsoTheOneUnderWay
    })
}

/// How many commits came before the last complete checkpoint, which ends by syncing the database.
fn checkpointed(history: &History, cut: usize) -> usize {
    let is_end = |operation: &Operation| matches!(operation, Operation::Sync(File::Database));
    let end = history.operations[..cut].iter().rposition(is_end);
    end.map_or(0, |end| before(end, &history.commits).len())
}
