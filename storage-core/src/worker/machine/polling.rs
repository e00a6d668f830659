//! Asking when there is next work, without the write lock.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::discovery::QueuedKinds;
use super::housekeeping::TaskIndex;
use super::narrowing::KindList;
use super::policies::RulesSeen;
use super::status::Status;
use super::store_backoff::{StoreBackoff, pause_after_misses};
use crate::editing::agenda::Upkeep;
use crate::worker::kinds::Kinds;
use crate::worker::settings::Until;
use crate::{JobId, Key, Kind, LeaseTtl, Timestamp};

/// While the worker wants no jobs, a stream of commits causes no more polls than this allows.
const HOUSEKEEPING_PACE: Duration = Duration::from_millis(10);

/// After this many polls in a row have found no job, the commits that wake the worker are likely
/// for other kinds. Following each would take a whole core, so polls keep to [`EMPTY_PACE`].
const EMPTY_POLLS: u32 = 8;
const EMPTY_PACE: Duration = Duration::from_millis(1);

/// This many claims in a row may miss a job because another worker was quicker. After that, the job
/// is likely in a locked row, and will stay there for a while.
const LOST_RACES: u32 = 3;
/// While a due job's row is locked, a new job waits at most this long for a poll.
const LOCKED_PACE: Duration = Duration::from_millis(64);
/// So many misses in a row, with their pauses, take about two seconds.
const MISSES_TO_REPORT: u32 = 12;

/// A call to the store that is not a round.
#[derive(Debug)]
pub(crate) enum Query {
    Poll(PollRequest),
    Task(TaskIndex),
    Status(Status),
}

/// What to read, in one snapshot.
#[derive(Debug)]
pub(crate) struct PollRequest {
    /// Every kind of the worker, by the positions that the result is to use.
    pub(crate) known: Arc<Kinds>,
    /// Whether to look for new kinds, even if the run does not end.
    pub(crate) discovers: bool,
    /// The kinds whose jobs the worker waits for.
    pub(crate) kinds: Vec<Kind>,
    /// Present if it is worth listing the kinds in the queue first: the most to list.
    pub(crate) list_up_to: Option<usize>,
    /// Other kinds, which limits hold back.
    pub(crate) held: Vec<Kind>,
    /// What the poll must find for the run to end, if it can end the run.
    pub(crate) ends_run: Option<Until>,
    /// Whether to look for paused and blocked jobs of those kinds, if they have no others.
    pub(crate) count_unclaimable: bool,
    /// The kinds of markers that count as such jobs too.
    pub(crate) markers: Vec<Kind>,
    /// The kinds whose due jobs are work for a housekeeping task.
    pub(crate) triggers: Vec<(TaskIndex, Kind)>,
    /// The suspect that the worker is making room for.
    pub(crate) suspect: Option<JobId>,
    /// The kinds and ordering keys of jobs that wait for their batch to fill.
    pub(crate) keys: Vec<(Kind, Key)>,
    pub(crate) reads_agenda: bool,
}

#[derive(Debug)]
pub(crate) struct PollResult {
    /// The store's time.
    pub(crate) now: Timestamp,
    /// When a claim can next take a job.
    pub(crate) next_job: Option<Timestamp>,
    pub(crate) has_unclaimable: bool,
    pub(crate) rules: RulesSeen,
    /// Present if it has searched.
    pub(crate) queued_kinds: Option<QueuedKinds>,
    pub(crate) list: Option<KindList>,
    /// When a job for a task is next due.
    pub(crate) next_trigger: Option<Timestamp>,
    /// The tasks that have a due job.
    pub(crate) triggered: Vec<TaskIndex>,
    /// The suspect, if no claim can take it any more.
    pub(crate) gone_suspect: Option<JobId>,
    /// Those of the keys that hold back a due job of the same kind.
    pub(crate) blocking_keys: Vec<Key>,
    /// When another of the keys will.
    pub(crate) next_blocked: Option<Timestamp>,
    /// Present if it has read the agenda.
    pub(crate) upkeep: Option<Upkeep>,
}

/// What a worker would do about a commit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Interest {
    Jobs,
    /// Only jobs that a limit holds back, and most commits will not end that.
    HeldJobs,
    HousekeepingOnly,
}

#[derive(Debug)]
pub(super) struct PollTimer {
    due: Option<Instant>,
    last: Option<Instant>,
    /// Polls since the last claim.
    empty_polls: u32,
    /// Claims in a row that missed what a poll had seen.
    misses: u32,
    pub(super) backoff: StoreBackoff,
}

impl PollTimer {
    pub(super) fn new(lease: LeaseTtl) -> Self {
        Self {
            due: None,
            last: None,
            empty_polls: 0,
            misses: 0,
            backoff: StoreBackoff::new(lease),
        }
    }

    pub(super) fn due(&self) -> Option<Instant> {
        self.due.map(|due| self.backoff.postpone(due))
    }

    /// Brings the next poll forward to `time`, if it is later.
    pub(super) fn poll_by(&mut self, time: Instant) {
        self.due = Some(self.due.map_or(time, |due| due.min(time)));
    }

    pub(super) fn poll_began(&mut self, now: Instant) {
        (self.due, self.last) = (None, Some(now));
        self.empty_polls = self.empty_polls.saturating_add(1);
    }

    pub(super) fn store_changed(&mut self, interest: Interest, now: Instant) {
        let pace = match interest {
            // The commit may be that of the worker's own empty claim.
            _ if self.misses > LOST_RACES => pause_after_misses(self.misses).min(LOCKED_PACE),
            Interest::Jobs | Interest::HeldJobs if self.empty_polls < EMPTY_POLLS => Duration::ZERO,
            Interest::Jobs => EMPTY_PACE,
            Interest::HeldJobs | Interest::HousekeepingOnly => HOUSEKEEPING_PACE,
        };
        self.poll_by(self.last.map_or(now, |last| last + pace));
    }

    pub(super) fn claim_ended(&mut self) {
        (self.empty_polls, self.misses) = (0, 0);
    }

    /// A claim got nothing, although a poll had seen a due job.
    pub(super) fn claim_missed(&mut self, now: Instant) {
        self.misses = self.misses.saturating_add(1);
        self.poll_by(now + pause_after_misses(self.misses));
    }

    /// Polls at once, unless claims keep missing a job whose row is locked.
    pub(super) fn poll_unless_missing(&mut self, now: Instant) {
        if self.misses <= LOST_RACES {
            self.poll_by(now);
        }
    }

    /// What the last claims missed was a permit or a slot that another worker took.
    pub(super) fn race_was_lost(&mut self) {
        self.misses = 0;
    }

    /// True once for each long run of misses.
    pub(super) fn should_report_misses(&self) -> bool {
        self.misses == MISSES_TO_REPORT
    }
}
