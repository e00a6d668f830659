//! A backend against the reference model, over random histories.
//!
//! `reference` is the specification. `history` draws steps, `player` runs them, `calls` turns each
//! into a request, and `twin` makes it on both sides and compares. `story` tells of a failure, and
//! `reach` counts the hard states.

mod calls;
mod history;
mod player;
mod reach;
mod reference;
mod story;
mod twin;

use std::time::{Duration, Instant};

use proptest::strategy::{Strategy, ValueTree};
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};

use self::history::Step;
use self::player::Stage;
use self::reach::Reach;
use crate::check::Outcome;
use crate::rig::Factory;
use crate::settings;
use crate::suite::Parts;

/// Making an outbox can cost more than a history, so each serves this many.
const HISTORIES_PER_OUTBOX: u64 = 50;
/// After this long, a failure is reported as short as it has become.
const SHRINKING: Duration = Duration::from_secs(60);

pub(crate) fn agrees_over_random_histories(factory: Factory, parts: Parts) -> Outcome {
    let (count, first_seed) = (settings::HISTORIES.get()?, settings::SEED.get()?);
    let (histories, mut reach) = (history::histories(parts), Reach::new(parts));
    let mut stage = Stage::new(factory, parts)?;
    for number in 0..count {
        if number > 0 && number % HISTORIES_PER_OUTBOX == 0 {
            drop(stage);
            stage = Stage::new(factory, parts)?;
        }
        let seed = first_seed.wrapping_add(number);
        let tree = histories.new_tree(&mut runner(seed));
        let tree = tree.map_err(|reason| reason.to_string())?;
        let story = match stage.play(&tree.current()) {
            Ok(reached) => {
                reach.add_history(reached);
                continue;
            }
            Err(story) => story,
        };
        drop(stage);
        let failure = |history: &[Step]| Stage::new(factory, parts).ok()?.play(history).err();
        let before = number % HISTORIES_PER_OUTBOX;
        let (story, seed, count) = match shrink(tree, failure) {
            Some(shortest) => (shortest, seed, 1),
            // It needs what earlier histories left in the outbox, or it is a matter of chance.
            None => (story, seed.wrapping_sub(before), before + 1),
        };
        return Err(format!(
            "the backend and the model part ways in this history:\n{story}\n\
             repeat it with CONFORMANCE_SEED={seed} CONFORMANCE_HISTORIES={count}"
        )
        .into());
    }
    println!("{reach}");
    // A run that repeats one history cannot reach everything.
    if count >= settings::HISTORIES.default {
        reach.require_all()?;
    }
    Ok(())
}

/// Each history has a seed of its own, so that it can be repeated alone.
fn runner(seed: u64) -> TestRunner {
    let mut bytes = [0; 16];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    let random = TestRng::from_seed(RngAlgorithm::XorShift, &bytes);
    TestRunner::new_with_rng(Config::default(), random)
}

/// The story of the shortest history that still fails; `None` if the whole does not fail again.
fn shrink(
    mut tree: impl ValueTree<Value = Vec<Step>>,
    failure: impl Fn(&[Step]) -> Option<String>,
) -> Option<String> {
    let (mut shortest, start) = (tree.current(), Instant::now());
    let mut story = failure(&shortest)?;
    let mut still_fails = |history: &[Step]| {
        let failed = (start.elapsed() < SHRINKING).then(|| failure(history));
        failed.flatten().map(|told| story = told).is_some()
    };
    let mut goes_on = tree.simplify();
    while goes_on {
        let history = tree.current();
        goes_on = if still_fails(&history) {
            shortest = history;
            tree.simplify()
        } else {
            tree.complicate()
        };
    }
    // proptest tries once to drop each step and call, before it simplifies any. More can go after.
    while let Some(shorter) = with_one_less(&shortest).find(|shorter| still_fails(shorter)) {
        shortest = shorter;
    }
    Some(story)
}

/// `history` without each of its steps, then without each of their calls.
fn with_one_less(history: &[Step]) -> impl Iterator<Item = Vec<Step>> + use<> {
    let (mut fewer_steps, mut fewer_calls) = (Vec::new(), Vec::new());
    for (index, step) in history.iter().enumerate() {
        fewer_steps.push([&history[..index], &history[index + 1..]].concat());
        let Step::Write { calls, .. } = step else {
            continue;
        };
        for call in 0..calls.len() {
            let mut shorter = history.to_vec();
            if let Step::Write { calls, .. } = &mut shorter[index] {
                calls.remove(call);
            }
            fewer_calls.push(shorter);
        }
    }
    fewer_steps.into_iter().chain(fewer_calls)
}
