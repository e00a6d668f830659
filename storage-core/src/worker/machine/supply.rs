//! What a worker knows about due jobs in the store.

/// It decides between a claim, which takes the write lock, and a poll, which does not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Supply {
    /// The last claim came short. The worker polls until it sees a due job.
    Exhausted,
    /// The last claim was full, or the worker has gained room since. It claims without a poll.
    Likely,
    /// A poll saw a due job.
    Seen,
}

impl Supply {
    /// There is new room, and perhaps a freed ordering key or a follow-up job to fill it.
    pub(super) fn room_gained(&mut self) {
        if *self == Self::Exhausted {
            *self = Self::Likely;
        }
    }

    pub(super) fn poll_saw_a_job(&mut self) {
        *self = Self::Seen;
    }

    pub(super) fn claim_was_full(&mut self) {
        *self = Self::Likely;
    }

    pub(super) fn claim_came_short(&mut self) {
        *self = Self::Exhausted;
    }
}
