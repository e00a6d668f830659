//! The steps of a history, and how likely each is.
//!
//! A step never names an id. It picks among what exists when it runs, and does nothing if there is
//! none, so that what is left of a history after shrinking is a history too. Few kinds, keys and
//! lengths of time are used, so that they meet often.

use proptest::collection::vec;
use proptest::option::weighted;
use proptest::prelude::{Just, Strategy, prop_oneof};
use proptest::{bool, prop_compose, sample::select};
use storage_core::{JobState, Priority};

use crate::suite::Parts;

/// Two versions of one name, and another name.
pub(super) const KINDS: [(&str, u32); 3] = [("a", 1), ("a", 2), ("b", 1)];

/// A random number that a call passes on to the jobs, leases and letters that it makes.
pub(super) type Tag = u64;

/// A choice among tagged things. It stays the same when others are taken away, so shrinking can
/// drop every step that has no part in a failure.
#[derive(Clone, Copy, Debug)]
pub(super) struct Pick(u64);

impl Pick {
    pub(super) fn among<T: Copy>(self, items: &[(Tag, T)], fits: impl Fn(T) -> bool) -> Option<T> {
        let rank = |tag: Tag| fastrand::Rng::with_seed(self.0 ^ tag).u64(..);
        let fitting = items.iter().filter(|&&(_, item)| fits(item));
        fitting
            .max_by_key(|(tag, _)| rank(*tag))
            .map(|&(_, item)| item)
    }
}

/// An index into [`KINDS`], followed by the kinds of events and of deliveries.
pub(super) type KindIndex = usize;

#[derive(Clone, Debug)]
pub(super) enum Step {
    Write {
        handle: usize,
        calls: Vec<(Tag, Call)>,
        rolls_back: bool,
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

#[derive(Clone, Debug)]
pub(super) enum Call {
    Put(Vec<Put>),
    Publish(Publish),
    Dispatch,
    TakePage(Pick),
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
    /// Follows a listing's cursors to its end, from a place that may be gone.
    Jobs(Sieve, Option<JobState>, Option<Pick>, usize),
    Letters(Sieve, Option<Pick>, usize),
    Job(Subject),
    JobByKey(u8),
    NextDue(Vec<KindIndex>),
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Due {
    After(u64),
    /// Milliseconds from the start of the history.
    At(i64),
}

#[derive(Clone, Debug)]
pub(super) struct Put {
    pub(super) kind: KindIndex,
    pub(super) bytes: usize,
    pub(super) priority: Priority,
    pub(super) due: Due,
    pub(super) ordering_key: Option<u8>,
    pub(super) group: Option<u8>,
    pub(super) has_header: bool,
    /// A unique key, and whether to repeat the content that it last had in this history.
    pub(super) unique: Option<(u8, bool)>,
}

#[derive(Clone, Debug)]
pub(super) struct Publish {
    pub(super) id: u8,
    pub(super) targets: u8,
    pub(super) due: Due,
    pub(super) ordering_key: Option<u8>,
}

#[derive(Clone, Debug)]
pub(super) struct Ask {
    pub(super) total: usize,
    pub(super) lease: u64,
    /// One for each [`KindIndex`].
    pub(super) maxima: Vec<usize>,
    pub(super) byte_budget: Option<usize>,
    pub(super) lowest_priority: Option<Priority>,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Holder {
    Current(Pick),
    /// A lease that is lost, on a job that is in the queue.
    Stale(Pick),
    /// Any lease that a claim returned, even one that was rolled back.
    Any(Pick),
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Subject {
    Queued(Pick),
    /// Any job that a put returned.
    Any(Pick),
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Fate {
    Done,
    Dead,
    Retry(Due),
    Defer(Due),
    Release,
}

/// The parts that both filters have.
#[derive(Clone, Debug)]
pub(super) struct Sieve {
    /// A kind, and whether its version counts.
    pub(super) kind: Option<(KindIndex, bool)>,
    pub(super) group: Option<u8>,
    pub(super) ordering_key: Option<u8>,
}

#[derive(Clone, Debug)]
pub(super) enum Letters {
    /// By the id of any letter that there has been.
    One(Pick),
    Batch {
        sieve: Sieve,
        after: Option<Pick>,
        through: Option<Pick>,
        limit: usize,
    },
}

#[derive(Clone, Debug)]
pub(super) struct Keys {
    pub(super) of_events: bool,
    pub(super) from_age: Option<i64>,
    pub(super) through_age: i64,
    pub(super) limit: usize,
}

pub(super) fn histories(parts: Parts) -> impl Strategy<Value = Vec<Step>> {
    vec(step(parts), 1..=50)
}

fn step(parts: Parts) -> impl Strategy<Value = Step> {
    let write = |calls, rollbacks| {
        (
            0..2_usize,
            vec((tag(), call(parts)), calls),
            bool::weighted(rollbacks),
        )
            .prop_map(|(handle, calls, rolls_back)| Step::Write {
                handle,
                calls,
                rolls_back,
            })
    };
    prop_oneof![
        40 => write(1..2, 0.03),
        24 => write(2..7, 0.2),
        12 => (0..2_usize, tag(), vec(put(), 1..5))
            .prop_map(|(handle, tag, jobs)| Step::CommitJobs(handle, tag, jobs)),
        6 => look().prop_map(Step::Read),
        9 => select(&[1, 5, 10, 30, 30, -1, -5, -30][..]).prop_map(Step::Clock),
        8 => (pick(), select(&[0, 0, -1, 1][..])).prop_map(|(job, by)| Step::ClockToEdge(job, by)),
        1 => Just(Step::Reopen),
    ]
    .boxed()
}

fn call(parts: Parts) -> impl Strategy<Value = Call> {
    let mut calls = vec![
        (16, vec(put(), 1..4).prop_map(Call::Put).boxed()),
        (24, ask().prop_map(Call::Claim).boxed()),
        (6, extend().boxed()),
        (
            22,
            vec((holder(), fate()), 1..4).prop_map(Call::Settle).boxed(),
        ),
        (6, letters().prop_map(Call::Replay).boxed()),
        (2, letters().prop_map(Call::Purge).boxed()),
        (4, keys().prop_map(Call::Prune).boxed()),
        (4, cancel().boxed()),
        (3, subject().prop_map(Call::RunNow).boxed()),
        (3, set_paused().boxed()),
        (4, look().prop_map(Call::Look).boxed()),
    ];
    if parts.fanout {
        calls.extend([
            (4, publish().prop_map(Call::Publish).boxed()),
            (5, Just(Call::Dispatch).boxed()),
            (1, pick().prop_map(Call::TakePage).boxed()),
        ]);
    }
    proptest::strategy::Union::new_weighted(calls)
}

fn look() -> impl Strategy<Value = Look> {
    use JobState::{Available, Blocked, Processing, Scheduled};
    let state = weighted(
        0.4,
        select(&[Available, Scheduled, Blocked, Processing][..]),
    );
    prop_oneof![
        4 => (sieve(), state, weighted(0.3, pick()), 1..4_usize)
            .prop_map(|(sieve, state, after, limit)| Look::Jobs(sieve, state, after, limit)),
        3 => (sieve(), weighted(0.3, pick()), 1..3_usize)
            .prop_map(|(sieve, after, limit)| Look::Letters(sieve, after, limit)),
        1 => subject().prop_map(Look::Job),
        1 => (0..3_u8).prop_map(Look::JobByKey),
        1 => vec(kind(), 0..3).prop_map(Look::NextDue),
    ]
}

fn tag() -> impl Strategy<Value = Tag> {
    proptest::num::u64::ANY.no_shrink()
}

fn pick() -> impl Strategy<Value = Pick> {
    tag().prop_map(Pick)
}

fn kind() -> impl Strategy<Value = KindIndex> {
    0..KINDS.len() + 2
}

fn priority() -> impl Strategy<Value = Priority> {
    use Priority::{High, Low, Normal};
    select(&[Normal, Normal, Normal, High, Low][..])
}

fn due() -> impl Strategy<Value = Due> {
    use Due::{After, At};
    prop_oneof![
        2 => Just(After(0)),
        1 => select(&[After(1), After(5), After(30), At(0), At(-5), At(10)][..]),
    ]
}

fn lease() -> impl Strategy<Value = u64> {
    select(&[10, 1, 5, 30][..])
}

fn holder() -> impl Strategy<Value = Holder> {
    prop_oneof![
        6 => pick().prop_map(Holder::Current),
        2 => pick().prop_map(Holder::Stale),
        1 => pick().prop_map(Holder::Any),
    ]
}

fn subject() -> impl Strategy<Value = Subject> {
    prop_oneof![4 => pick().prop_map(Subject::Queued), 1 => pick().prop_map(Subject::Any)]
}

fn fate() -> impl Strategy<Value = Fate> {
    prop_oneof![
        3 => Just(Fate::Done),
        4 => Just(Fate::Dead),
        2 => due().prop_map(Fate::Retry),
        1 => due().prop_map(Fate::Defer),
        1 => Just(Fate::Release),
    ]
}

fn letters() -> impl Strategy<Value = Letters> {
    let batch = (
        sieve(),
        weighted(0.2, pick()),
        weighted(0.3, pick()),
        1..4_usize,
    );
    prop_oneof![
        pick().prop_map(Letters::One),
        batch.prop_map(|(sieve, after, through, limit)| Letters::Batch {
            sieve,
            after,
            through,
            limit
        }),
    ]
}

prop_compose! {
    fn put()(
        kind in select(&[0, 0, 1, 2][..]),
        bytes in 0..4_usize,
        priority in priority(),
        due in due(),
        ordering_key in weighted(0.4, 0..2_u8),
        group in weighted(0.3, 0..2_u8),
        has_header in bool::weighted(0.2),
        unique in weighted(0.3, (0..3_u8, bool::weighted(0.7))),
    ) -> Put {
        Put { kind, bytes, priority, due, ordering_key, group, has_header, unique }
    }
}

prop_compose! {
    fn publish()(
        id in 0..3_u8,
        targets in select(&[2, 2, 2, 0, 1, 3][..]),
        due in due(),
        ordering_key in weighted(0.2, 0..2_u8),
    ) -> Publish {
        Publish { id, targets, due, ordering_key }
    }
}

prop_compose! {
    fn ask()(
        total in select(&[8, 1, 2, 3][..]),
        lease in lease(),
        maxima in vec(select(&[8, 8, 8, 0, 1, 2][..]), KINDS.len() + 2),
        byte_budget in weighted(0.2, 0..6_usize),
        lowest_priority in weighted(0.15, priority()),
    ) -> Ask {
        Ask { total, lease, maxima, byte_budget, lowest_priority }
    }
}

prop_compose! {
    fn sieve()(
        kind in weighted(0.25, (kind(), bool::ANY)),
        group in weighted(0.15, 0..2_u8),
        ordering_key in weighted(0.15, 0..2_u8),
    ) -> Sieve {
        Sieve { kind, group, ordering_key }
    }
}

prop_compose! {
    fn keys()(
        of_events in bool::weighted(0.25),
        from_age in weighted(0.2, select(&[30, 5, 0][..])),
        through_age in select(&[0, 0, 1, 10][..]),
        limit in 1..4_usize,
    ) -> Keys {
        Keys { of_events, from_age, through_age, limit }
    }
}

prop_compose! {
    fn extend()(holders in vec(holder(), 1..4), length in lease()) -> Call {
        Call::Extend(holders, length)
    }
}

prop_compose! {
    fn cancel()(job in subject(), force in bool::ANY) -> Call {
        Call::Cancel(job, force)
    }
}

prop_compose! {
    fn set_paused()(kind in kind(), paused in bool::weighted(0.4)) -> Call {
        Call::SetPaused(kind, paused)
    }
}
