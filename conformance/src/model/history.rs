//! The steps of a history.
//!
//! A step never names an id or a text. It picks among what exists when it runs, and does nothing if
//! there is none, so that what is left of a history after shrinking is a history too.

use storage_core::backend::KeySpace;
use storage_core::{JobState, Priority};

use super::vocabulary::{Family, KindIndex, Word};

/// A random number that a call passes on to the jobs, leases and letters that it makes.
pub(super) type Tag = u64;

/// A choice among tagged things. It stays the same when others are taken away, so shrinking can
/// drop every step that has no part in a failure.
#[derive(Clone, Copy, Debug)]
pub(super) struct Pick(pub(super) u64);

impl Pick {
    pub(super) fn among<T: Copy>(self, items: &[(Tag, T)], fits: impl Fn(T) -> bool) -> Option<T> {
        let rank = |tag: Tag| fastrand::Rng::with_seed(self.0 ^ tag).u64(..);
        let fitting = items.iter().filter(|&&(_, item)| fits(item));
        fitting
            .max_by_key(|(tag, _)| rank(*tag))
            .map(|&(_, item)| item)
    }
}

#[derive(Clone, Debug)]
pub(super) struct History {
    pub(super) family: Family,
    /// It starts just before the clock reads a multiple of two to this power.
    pub(super) clock_power: u32,
    pub(super) steps: Vec<Step>,
}

#[derive(Clone, Debug)]
pub(super) enum Step {
    Write {
        handle: usize,
        calls: Vec<(Tag, Call)>,
        ending: Ending,
    },
    /// A put that brings its own transaction.
    CommitJobs(usize, Tag, Vec<Put>),
    Read(Look),
    /// Moves the clock by so many milliseconds.
    Clock(i64),
    /// Moves the clock to a job's lease end or due time, plus so many milliseconds.
    ClockToEdge(Pick, i64),
    Reopen,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Ending {
    Commit,
    RollBack,
}

#[derive(Clone, Debug)]
pub(super) enum Call {
    Put(Vec<Put>),
    Publish(Publish),
    Dispatch,
    TakePage(Subject),
    Claim(Ask),
    Extend(Vec<Holder>, u64),
    Settle(Vec<(Holder, Fate)>),
    Replay(Letters),
    Purge(Letters),
    Prune(Keys),
    Cancel(Subject, bool),
    RunNow(Subject),
    SetPaused(KindIndex, bool),
    Look(Look),
}

#[derive(Clone, Debug)]
pub(super) enum Look {
    Jobs(JobSieve, Pages),
    Letters(Sieve, Pages),
    Job(Subject),
    JobByKey(Word),
    NextDue(Vec<KindIndex>),
    Stats,
}

/// How to follow a listing's cursors, from a place that may be gone.
#[derive(Clone, Copy, Debug)]
pub(super) struct Pages {
    pub(super) after: Option<Pick>,
    pub(super) limit: usize,
    pub(super) byte_budget: Option<u64>,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Due {
    After(u64),
    /// Milliseconds from the start of the history.
    At(i64),
    /// Milliseconds from the start of 1970.
    Instant(u64),
}

#[derive(Clone, Debug)]
pub(super) struct Put {
    pub(super) kind: KindIndex,
    /// Which of [`PAYLOADS`](super::vocabulary::PAYLOADS).
    pub(super) payload: usize,
    pub(super) priority: Priority,
    pub(super) due: Due,
    pub(super) ordering_key: Option<Word>,
    pub(super) group: Option<Word>,
    /// Names and values. A value may be empty.
    pub(super) headers: Vec<(Word, Option<Word>)>,
    pub(super) unique: Option<Unique>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Unique {
    pub(super) space: KeySpace,
    pub(super) key: Word,
    /// Whether the put has the content that its key last had in this history.
    pub(super) repeats: bool,
}

#[derive(Clone, Debug)]
pub(super) struct Publish {
    pub(super) id: Word,
    pub(super) targets: usize,
    pub(super) priority: Priority,
    pub(super) due: Due,
    pub(super) ordering_key: Option<Word>,
    pub(super) header: Option<Word>,
}

impl Publish {
    /// Due at once, with no options.
    pub(super) fn plain(id: Word, targets: usize) -> Self {
        Self {
            id,
            targets,
            priority: Priority::Normal,
            due: Due::After(0),
            ordering_key: None,
            header: None,
        }
    }
}

#[derive(Clone, Debug)]
pub(super) struct Ask {
    pub(super) total: usize,
    pub(super) lease: u64,
    /// One for each [`KindIndex`].
    pub(super) maxima: Vec<usize>,
    pub(super) byte_budget: Option<u64>,
    pub(super) lowest_priority: Option<Priority>,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Holder {
    Current(Pick),
    /// A lease that is lost, on a job that is in the queue.
    Stale(Pick),
    /// Any lease that a claim returned, even one that was rolled back.
    Any(Pick),
    /// A current lease, with this bit of its token flipped.
    NearMiss(Pick, u32),
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Subject {
    Queued(Pick),
    /// Any job that a put returned.
    Any(Pick),
    /// The id of a queued job, with this bit flipped.
    NearMiss(Pick, u32),
}

/// A verdict. Its error text may be empty.
#[derive(Clone, Copy, Debug)]
pub(super) enum Fate {
    Done,
    Dead(Option<Word>),
    Retry(Due, Option<Word>),
    Defer(Due),
    Release,
}

/// The parts that both filters have. The name and the version are those of a kind.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Sieve {
    pub(super) name: Option<KindIndex>,
    pub(super) version: Option<KindIndex>,
    pub(super) group: Option<Word>,
    pub(super) ordering_key: Option<Word>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct JobSieve {
    pub(super) parts: Sieve,
    pub(super) state: Option<JobState>,
    pub(super) id: Option<Subject>,
    pub(super) unique_key: Option<Word>,
}

#[derive(Clone, Debug)]
pub(super) enum Letters {
    /// By the id of any letter that there has been.
    One(Pick, Sieve),
    Batch {
        sieve: Sieve,
        after: Option<Pick>,
        through: Option<Pick>,
        limit: usize,
    },
}

#[derive(Clone, Debug)]
pub(super) struct Keys {
    pub(super) space: KeySpace,
    pub(super) from_age: Option<i64>,
    pub(super) through_age: i64,
    pub(super) limit: usize,
}
