//! How likely each step of a history is.
//!
//! A history has few kinds, keys and lengths of time, so that they meet often.

use proptest::collection::vec;
use proptest::option::weighted;
use proptest::prelude::{Just, Strategy, prop_oneof};
use proptest::{bool, prop_compose, sample::select};
use storage_core::backend::KeySpace;
use storage_core::{JobState, Priority};

use super::history::{
    Ask, Call, Due, Ending, Fate, History, Holder, JobSieve, Keys, Letters, Look, Pages, Pick,
    Publish, Put, Sieve, Step, Subject, Tag, Unique,
};
use super::vocabulary::{FAMILIES, KINDS, KindIndex, PAYLOADS, WORDS, Word, large_numbers};
use crate::suite::Parts;

pub(super) fn histories(parts: Parts, most_steps: usize) -> impl Strategy<Value = History> {
    let steps = vec(step(parts), 1..=most_steps);
    let clock_power = select(&[0, 8, 16, 31, 32][..]);
    (steps, select(&FAMILIES[..]), clock_power).prop_map(|(steps, family, clock_power)| History {
        family,
        clock_power,
        steps,
    })
}

fn step(parts: Parts) -> impl Strategy<Value = Step> {
    let write = |calls, rollbacks| {
        let ending = weighted(rollbacks, Just(Ending::RollBack));
        (0..2_usize, vec((tag(), call(parts)), calls), ending).prop_map(
            |(handle, calls, ending)| Step::Write {
                handle,
                calls,
                ending: ending.unwrap_or(Ending::Commit),
            },
        )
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
    let settle = vec((holder(), fate()), 1..4).prop_map(Call::Settle);
    let mut calls = vec![
        (16, vec(put(), 1..4).prop_map(Call::Put).boxed()),
        (24, ask().prop_map(Call::Claim).boxed()),
        (6, extend().boxed()),
        (22, settle.boxed()),
        (6, letters().prop_map(Call::Replay).boxed()),
        (3, letters().prop_map(Call::Purge).boxed()),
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
            (1, subject().prop_map(Call::TakePage).boxed()),
        ]);
    }
    proptest::strategy::Union::new_weighted(calls)
}

fn look() -> impl Strategy<Value = Look> {
    prop_oneof![
        4 => (job_sieve(), pages()).prop_map(|(sieve, pages)| Look::Jobs(sieve, pages)),
        3 => (sieve(), pages()).prop_map(|(sieve, pages)| Look::Letters(sieve, pages)),
        1 => subject().prop_map(Look::Job),
        1 => word().prop_map(Look::JobByKey),
        1 => vec(kind(), 0..3).prop_map(Look::NextDue),
        1 => Just(Look::Stats),
    ]
    .boxed()
}

fn tag() -> impl Strategy<Value = Tag> {
    proptest::num::u64::ANY.no_shrink()
}

fn pick() -> impl Strategy<Value = Pick> {
    tag().prop_map(Pick)
}

fn kind() -> impl Strategy<Value = KindIndex> {
    0..KINDS
}

fn word() -> impl Strategy<Value = Word> {
    0..WORDS
}

/// A word that is more often the first, so that jobs share it.
fn common_word() -> impl Strategy<Value = Word> {
    select(&[0, 0, 0, 1, 1, 2][..])
}

fn space() -> impl Strategy<Value = KeySpace> {
    use KeySpace::{Job, Tick};
    select(&[Job, Job, Job, Job, Job, Job, Tick, Tick][..])
}

fn priority() -> impl Strategy<Value = Priority> {
    use Priority::{High, Low, Normal};
    select(&[Normal, Normal, Normal, High, Low][..])
}

fn large_number() -> impl Strategy<Value = u64> {
    select(large_numbers())
}

/// How many rows a call may take.
fn limit() -> impl Strategy<Value = usize> {
    select(&[1, 2, 3, 1, 2, 3, 256, 257][..])
}

fn byte_budget() -> impl Strategy<Value = Option<u64>> {
    weighted(0.25, prop_oneof![4 => 0..6_u64, 1 => large_number()])
}

fn due() -> impl Strategy<Value = Due> {
    use Due::{After, At, Instant};
    prop_oneof![
        16 => Just(After(0)),
        8 => select(&[After(1), After(5), After(30), At(0), At(-5), At(10)][..]),
        1 => large_number().prop_map(After),
        1 => large_number().prop_map(Instant),
    ]
    .boxed()
}

fn lease() -> impl Strategy<Value = u64> {
    prop_oneof![10 => select(&[10, 1, 5, 30][..]), 1 => large_number()]
}

fn holder() -> impl Strategy<Value = Holder> {
    prop_oneof![
        12 => pick().prop_map(Holder::Current),
        4 => pick().prop_map(Holder::Stale),
        2 => pick().prop_map(Holder::Any),
        1 => (pick(), 0..63_u32).prop_map(|(lease, bit)| Holder::NearMiss(lease, bit)),
    ]
}

fn subject() -> impl Strategy<Value = Subject> {
    prop_oneof![
        8 => pick().prop_map(Subject::Queued),
        2 => pick().prop_map(Subject::Any),
        1 => (pick(), 0..128_u32).prop_map(|(job, bit)| Subject::NearMiss(job, bit)),
    ]
}

fn fate() -> impl Strategy<Value = Fate> {
    let error = || weighted(0.8, word());
    prop_oneof![
        3 => Just(Fate::Done),
        4 => error().prop_map(Fate::Dead),
        2 => (due(), error()).prop_map(|(due, error)| Fate::Retry(due, error)),
        1 => due().prop_map(Fate::Defer),
        1 => Just(Fate::Release),
    ]
}

fn letters() -> impl Strategy<Value = Letters> {
    let one = (pick(), weighted(0.3, sieve()));
    let range = (weighted(0.2, pick()), weighted(0.3, pick()));
    prop_oneof![
        one.prop_map(|(letter, sieve)| Letters::One(letter, sieve.unwrap_or_default())),
        (sieve(), range, limit()).prop_map(|(sieve, (after, through), limit)| Letters::Batch {
            sieve,
            after,
            through,
            limit
        }),
    ]
}

prop_compose! {
    fn put()(
        kind in select(&[0, 0, 0, 1, 2, 3][..]),
        payload in 0..PAYLOADS.len(),
        priority in priority(),
        due in due(),
        ordering_key in weighted(0.4, common_word()),
        group in weighted(0.4, word()),
        headers in weighted(0.2, vec((word(), weighted(0.7, word())), 1..3)),
        unique in weighted(0.3, unique()),
    ) -> Put {
        let headers = headers.unwrap_or_default();
        Put { kind, payload, priority, due, ordering_key, group, headers, unique }
    }
}

prop_compose! {
    fn unique()(space in space(), key in word(), repeats in bool::weighted(0.7)) -> Unique {
        Unique { space, key, repeats }
    }
}

prop_compose! {
    fn publish()(
        id in word(),
        targets in select(&[2, 2, 2, 2, 0, 1, 3, 12][..]),
        priority in priority(),
        due in due(),
        ordering_key in weighted(0.2, common_word()),
        header in weighted(0.2, word()),
    ) -> Publish {
        Publish { id, targets, priority, due, ordering_key, header }
    }
}

prop_compose! {
    fn ask()(
        total in select(&[8, 8, 1, 1, 2, 2, 3, 256, 257][..]),
        lease in lease(),
        maxima in vec(select(&[1000, 1000, 256, 0, 1, 2][..]), KINDS),
        byte_budget in byte_budget(),
        lowest_priority in weighted(0.15, priority()),
    ) -> Ask {
        Ask { total, lease, maxima, byte_budget, lowest_priority }
    }
}

prop_compose! {
    fn sieve()(
        kind in kind(),
        (has_name, has_version) in (bool::weighted(0.25), bool::weighted(0.15)),
        group in weighted(0.2, word()),
        ordering_key in weighted(0.15, word()),
    ) -> Sieve {
        let (name, version) = (has_name.then_some(kind), has_version.then_some(kind));
        Sieve { name, version, group, ordering_key }
    }
}

prop_compose! {
    fn job_sieve()(
        parts in sieve(),
        state in weighted(0.4, select(&STATES[..])),
        id in weighted(0.1, subject()),
        unique_key in weighted(0.1, word()),
    ) -> JobSieve {
        JobSieve { parts, state, id, unique_key }
    }
}

pub(super) const STATES: [JobState; 4] = [
    JobState::Available,
    JobState::Scheduled,
    JobState::Blocked,
    JobState::Processing,
];

prop_compose! {
    fn pages()(
        after in weighted(0.3, pick()),
        limit in limit(),
        byte_budget in byte_budget(),
    ) -> Pages {
        Pages { after, limit, byte_budget }
    }
}

prop_compose! {
    fn keys()(
        space in prop_oneof![3 => space(), 1 => Just(KeySpace::Event)],
        from_age in weighted(0.2, select(&[30, 5, 0][..])),
        through_age in select(&[0, 0, 1, 10][..]),
        limit in limit(),
    ) -> Keys {
        Keys { space, from_age, through_age, limit }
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
