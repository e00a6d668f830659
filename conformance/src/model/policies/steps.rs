//! The steps of a history under policies, and how they are drawn.

use fastrand::Rng;
use storage_core::Priority;

use super::reference::{Caps, Group, POLICIES, Rates};
use crate::model::steps::one_of;

pub(super) const NAMES: [&str; 4] = ["a_x", "a_y", "abx", "b"];
pub(super) const GROUPS: [Group; 4] = [None, Some("g"), Some("G"), Some("g ")];
pub(super) const HOSTS: usize = 2;
const STEPS: usize = 30;

#[derive(Clone, Copy, Debug)]
pub(super) struct Put {
    pub(super) name: &'static str,
    pub(super) group: Group,
    pub(super) priority: Priority,
    pub(super) key: Option<u8>,
    pub(super) due_in: i64,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Action {
    Finish,
    Retry,
    Release,
    Extend,
}

#[derive(Clone, Debug)]
pub(super) enum Step {
    /// Only at the start, since a span's bound is for one rate.
    SetRates {
        rates: [Rates; 3],
        burst: u32,
    },
    SetCaps {
        policy: usize,
        caps: Caps,
    },
    Pause {
        name: &'static str,
        group: Group,
        millis: u64,
    },
    Put(Vec<Put>),
    Claim {
        host: usize,
        names: Vec<&'static str>,
        total: usize,
        millis: u64,
        commits: bool,
    },
    /// On a lease that has not been settled, counted from the newest.
    Act(Action, usize),
    Advance(u64),
    /// Compares the probes of a name's line with the reference.
    Probe(&'static str),
}

pub(super) fn draw(seed: u64) -> Vec<Step> {
    let random = &mut Rng::with_seed(seed);
    let rate = |random: &mut Rng| (random.u8(..8) == 0).then(|| random.i64(2..20));
    let rates = POLICIES.map(|_| Rates {
        in_all: rate(random),
        each_group: rate(random),
    });
    let burst = random.u32(1..=3);
    let mut steps = vec![Step::SetRates { rates, burst }, set_caps(random)];
    steps.push(put(random, 12));
    steps.extend((0..STEPS).map(|_| step(random)));
    steps
}

/// Mostly the first, so that its line has several jobs.
fn name(random: &mut Rng) -> &'static str {
    NAMES[random.usize(..NAMES.len()) * random.usize(..2)]
}

fn step(random: &mut Rng) -> Step {
    use Action::{Extend, Finish, Release, Retry};
    match random.u8(..20) {
        0 => set_caps(random),
        1 => Step::Pause {
            name: name(random),
            group: one_of(random, &GROUPS),
            millis: random.u64(..15),
        },
        2..=4 => put(random, 5),
        5..=11 => Step::Claim {
            host: random.usize(..HOSTS),
            names: Vec::from_iter(NAMES.into_iter().filter(|_| random.u8(..4) > 0)),
            total: one_of(random, &[1, 1, 2, 3, 20]),
            millis: one_of(random, &[5, 20, 1000]),
            commits: random.u8(..6) > 0,
        },
        12..=15 => {
            let action = one_of(random, &[Finish, Finish, Retry, Release, Extend]);
            Step::Act(action, random.usize(..4))
        }
        16..=18 => Step::Advance(one_of(random, &[1, 4, 5, 10, 20])),
        _ => Step::Probe(name(random)),
    }
}

fn set_caps(random: &mut Rng) -> Step {
    let mut cap = |most| random.bool().then(|| random.u32(1..=most));
    let (in_all, each_group, overridden) = (cap(6), cap(2), cap(3));
    Step::SetCaps {
        policy: random.usize(..POLICIES.len()),
        caps: Caps {
            in_all,
            each_group,
            overridden,
            fair: one_of(random, &[None, Some(true), Some(true), Some(false)]),
        },
    }
}

fn put(random: &mut Rng, most: usize) -> Step {
    use Priority::{High, Low, Normal};
    let count = random.usize(most / 2..=most);
    let job = |_| Put {
        name: name(random),
        group: one_of(random, &GROUPS),
        priority: one_of(random, &[High, Low, Normal, Normal, Normal, Normal, Normal]),
        key: (random.u8(..5) == 0).then(|| random.u8(..2)),
        due_in: one_of(random, &[0, 0, 0, 0, -3, 5]),
    };
    Step::Put((0..count).map(job).collect())
}
