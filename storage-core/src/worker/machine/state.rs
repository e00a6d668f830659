//! All that a worker knows. `transitions` changes it.

use std::sync::Arc;
use std::time::Instant;

use fastrand::Rng;

use super::agenda::AgendaReads;
use super::availability::Availability;
use super::discovery::Discovery;
use super::fairness::Fairness;
use super::held::HeldJobs;
use super::housekeeping::{Housekeeping, TaskIndex, TaskSpec};
use super::isolation::Isolation;
use super::narrowing::Narrowing;
use super::notice::Notice;
use super::phase::{Mode, Phase};
use super::policies::Policies;
use super::polling::PollTimer;
use super::renewal::Renewal;
use super::reserve::RunTimes;
use super::round::{Purpose, Round, WorkflowLocks};
use super::status::StatusTimers;
use super::store_backoff::StoreBackoff;
use super::supply::Supply;
use super::verdict::StoreFailures;
use crate::worker::kinds::Kinds;
use crate::worker::report::Report;
use crate::worker::settings::Settings;
use crate::{Error, LeaseTtl};

/// The query that a driver is running.
#[derive(Clone, Copy, Debug)]
pub(super) enum QueryUnderWay {
    /// A poll by a worker that had nothing else to do, so that it may end the run.
    IdlePoll {
        began: Instant,
    },
    Poll {
        began: Instant,
    },
    Task(TaskIndex),
    Status,
}

#[derive(Debug)]
pub(super) struct KindState {
    pub(super) availability: Availability,
    /// For the transactions of its handler.
    pub(super) backoff: StoreBackoff,
    /// When a claim or a search for kinds last met a job of it.
    pub(super) seen_at: Option<Instant>,
    pub(super) run_times: RunTimes,
}

impl KindState {
    pub(super) fn new(lease: LeaseTtl) -> Self {
        Self {
            availability: Availability::Open,
            backoff: StoreBackoff::new(lease),
            seen_at: None,
            run_times: RunTimes::default(),
        }
    }
}

#[derive(Debug)]
pub(crate) struct Machine {
    pub(super) settings: Arc<Settings>,
    pub(super) random: Rng,
    pub(super) mode: Mode,
    pub(super) phase: Phase,

    /// Shared with the poll under way, which keeps the copy that it began with.
    pub(super) kinds: Arc<Kinds>,
    pub(super) kind_states: Vec<KindState>,
    /// No kind that is closed for a time opens before this.
    pub(super) next_opening: Option<Instant>,
    pub(super) discovery: Discovery,
    pub(super) held: HeldJobs,
    /// The automatic batch of the slowest kind that has waited or ended since the last claim. It
    /// limits the others too. Otherwise a claim would run out of room for slow urgent jobs, and fill
    /// up with less urgent ones.
    pub(super) shared_batch: usize,
    /// When an automatic batch gives back the jobs that are still waiting.
    pub(super) reserved_until: Option<Instant>,
    pub(super) store_failures: StoreFailures,
    /// When the machine last looked for a call to dispatch.
    pub(super) looked_for_calls_at: Option<Instant>,

    pub(super) supply: Supply,
    pub(super) policies: Policies,
    pub(super) fairness: Fairness,
    pub(super) narrowing: Narrowing,
    pub(super) isolation: Isolation,
    pub(super) renewal: Renewal,

    /// Boxed, since each of its transitions takes it out and puts it back.
    pub(super) round: Option<Box<Round>>,
    pub(super) last_purpose: Purpose,
    /// For every round, while the store fails as a whole.
    pub(super) round_backoff: StoreBackoff,
    pub(super) claim_backoff: StoreBackoff,
    /// The last claim that failed was tried by itself, and found the store full.
    pub(super) was_too_full_to_claim: bool,

    pub(super) query: Option<QueryUnderWay>,
    pub(super) polls: PollTimer,
    pub(super) housekeeping: Housekeeping,
    pub(super) agenda: AgendaReads,
    pub(super) workflow_locks: WorkflowLocks,
    pub(super) status: StatusTimers,
    /// Present from the end of the run until the worker has left the list: how long that may take.
    pub(super) departure: Option<Instant>,

    pub(super) notices: Vec<Notice>,
    pub(super) report: Report,
    /// What the run will return in place of its report.
    pub(super) error: Option<Error>,
}

impl Machine {
    pub(crate) fn new(settings: Arc<Settings>, tasks: Vec<TaskSpec>, random: Rng) -> Self {
        let (lease, kinds) = (settings.lease, Arc::new(Kinds::new(&settings)));
        Self {
            random,
            mode: Mode::Inline,
            phase: Phase::Running,
            held: HeldJobs::new(&kinds),
            kind_states: (0..kinds.len()).map(|_| KindState::new(lease)).collect(),
            next_opening: None,
            discovery: Discovery::default(),
            shared_batch: usize::MAX,
            reserved_until: None,
            store_failures: StoreFailures::default(),
            looked_for_calls_at: None,
            supply: Supply::Exhausted,
            policies: Policies::new(kinds.len()),
            fairness: Fairness::default(),
            narrowing: Narrowing::default(),
            isolation: Isolation::Off,
            renewal: Renewal::new(lease),
            round: None,
            last_purpose: Purpose::RetryClaim,
            round_backoff: StoreBackoff::new(lease),
            claim_backoff: StoreBackoff::new(lease),
            was_too_full_to_claim: false,
            query: None,
            polls: PollTimer::new(lease),
            housekeeping: Housekeeping::new(tasks, lease),
            agenda: AgendaReads::default(),
            workflow_locks: WorkflowLocks::Awaited,
            status: StatusTimers::default(),
            departure: None,
            notices: Vec::new(),
            report: Report::default(),
            error: None,
            settings,
            kinds,
        }
    }

    /// What the last transitions have to say. Take them before another thread can.
    pub(crate) fn take_notices(&mut self) -> Vec<Notice> {
        std::mem::take(&mut self.notices)
    }

    pub(crate) fn has_notices(&self) -> bool {
        !self.notices.is_empty()
    }
}
