//! The steps of a history whose ends are recorded, and how they are drawn.

use fastrand::Rng;
use storage_core::{AttemptVerdict, JobOutcome};

use crate::model::steps::one_of;

/// The last has no history.
pub(super) const NAMES: [&str; 3] = ["a_x", "a.x", "plain"];
pub(super) const GROUPS: [Option<&str>; 3] = [None, Some("g"), Some("G")];
const STEPS: usize = 16;

#[derive(Clone, Debug)]
pub(super) enum Step {
    /// The name and the group of each job.
    Put(Vec<(&'static str, Option<&'static str>)>),
    /// A worker runs all of a name's due jobs, and each attempt ends so.
    Work(&'static str, AttemptVerdict),
    /// A claim of all of a name's due jobs, whose holder is never heard from again.
    Abandon {
        name: &'static str,
        commits: bool,
    },
    /// Of a job, counted from the newest.
    Cancel {
        job: usize,
        commits: bool,
    },
    Replay(&'static str),
    Purge(&'static str),
    Advance(u64),
    /// Reads every page of a name's history.
    List {
        name: &'static str,
        group: Option<&'static str>,
        outcome: Option<JobOutcome>,
        rows: usize,
    },
    /// Looks every job up, and reads the tallies.
    Audit,
}

pub(super) fn draw(seed: u64) -> Vec<Step> {
    let random = &mut Rng::with_seed(seed);
    let mut steps = vec![put(random)];
    steps.extend((0..STEPS).map(|_| step(random)));
    steps.push(Step::Audit);
    steps
}

/// Mostly the first, so that its jobs have several attempts.
fn name(random: &mut Rng) -> &'static str {
    NAMES[random.usize(..NAMES.len()) * random.usize(..2)]
}

fn put(random: &mut Rng) -> Step {
    let count = random.usize(1..=4);
    Step::Put(Vec::from_iter(
        (0..count).map(|_| (name(random), one_of(random, &GROUPS))),
    ))
}

fn step(random: &mut Rng) -> Step {
    use AttemptVerdict::{Dead, Defer, Done, Retry};
    let (name, commits) = (name(random), random.u8(..5) > 0);
    match random.u8(..20) {
        0..=2 => put(random),
        3..=6 => Step::Work(name, one_of(random, &[Done, Dead, Dead, Retry, Defer])),
        7..=8 => Step::Abandon { name, commits },
        9..=10 => Step::Cancel {
            job: random.usize(..5),
            commits,
        },
        11..=12 => Step::Replay(name),
        13 => Step::Purge(name),
        14..=16 => Step::Advance(one_of(random, &[9, 10, 10, 60_000])),
        _ => Step::List {
            name,
            group: one_of(random, &GROUPS).filter(|_| random.bool()),
            outcome: random.bool().then(|| one_of(random, JobOutcome::ALL)),
            rows: one_of(random, &[1, 2, 20]),
        },
    }
}
