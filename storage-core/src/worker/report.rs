//! What a worker says when it has stopped.

use crate::{JobId, Verdict};

/// What a run did, and what it left.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Report {
    /// Jobs saved as done.
    pub done: u64,
    /// Failed attempts that will be retried.
    pub retried: u64,
    /// Jobs put off by their handlers, or by a store that failed their transactions.
    pub deferred: u64,
    /// Jobs moved to the dead letters.
    pub dead: u64,
    /// Leases lost to another claim or a cancel.
    pub lost: u64,
    /// Jobs whose handlers were cut off by the end of the run. Those that stopped at once were
    /// released; the others come again when their leases end.
    pub still_running: Vec<JobId>,
    /// Jobs whose outcome or release was not known to be saved. They may come again too.
    pub unsaved: Vec<JobId>,
}

impl Report {
    pub(crate) fn count(&mut self, verdict: &Verdict) {
        match verdict {
            Verdict::Done => self.done += 1,
            Verdict::Retry(..) => self.retried += 1,
            Verdict::Defer(_) => self.deferred += 1,
            Verdict::Dead(_) => self.dead += 1,
            Verdict::Release => {}
        }
    }
}
