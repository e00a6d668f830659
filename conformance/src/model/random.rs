//! Running random histories, and shrinking one that fails.

use std::time::{Duration, Instant};

use proptest::strategy::{Strategy, ValueTree};
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};

use super::draw::histories;
use super::history::{History, Step};
use super::player::WAKE_RULE;
use super::reach::{Reach, Reached};
use super::scripts::{BACKLOGS, Backlog};
use super::stage::Stage;
use crate::check::Outcome;
use crate::rig::{Factory, MOMENT};
use crate::settings;
use crate::suite::Parts;

/// Making an outbox can cost more than a history, so each serves this many.
pub(super) const HISTORIES_PER_OUTBOX: u64 = 50;
const MOST_STEPS: usize = 50;
/// Each step costs more in a large state.
const MOST_STEPS_WHEN_LARGE: usize = 16;
/// After this long, a failure is reported as short as it has become.
const SHRINKING: Duration = Duration::from_secs(60);

pub(crate) fn agrees_over_random_histories(factory: Factory, parts: Parts) -> Outcome {
    let (count, first_seed) = (settings::HISTORIES.get()?, settings::SEED.get()?);
    let (histories, mut reach) = (histories(parts, MOST_STEPS), Reach::new(parts));
    let mut stage = Stage::new(factory, parts)?;
    for number in 0..count {
        if number > 0 && number % HISTORIES_PER_OUTBOX == 0 {
            drop(stage);
            stage = Stage::new(factory, parts)?;
        }
        let seed = first_seed.wrapping_add(number);
        let tree = draw(&histories, seed)?;
        let story = match play_and_empty(&mut stage, &tree.current()) {
            Ok(reached) => {
                reach.add_history(reached);
                continue;
            }
            Err(story) => story,
        };
        drop(stage);
        let before = number % HISTORIES_PER_OUTBOX;
        return match shrink(tree, factory, for_shrinking(parts, &story), play_and_empty) {
            Some(shortest) => failure(&shortest, seed, 1),
            // It needs what earlier histories left in the outbox, or it is a matter of chance.
            None => failure(&story, seed.wrapping_sub(before), before + 1),
        };
    }
    println!("{reach}");
    // A run that repeats one history cannot reach everything.
    if count >= settings::HISTORIES.default {
        reach.require_all()?;
    }
    Ok(())
}

/// A run of the default length starts once from each large state.
pub(crate) fn agrees_from_large_states(factory: Factory, parts: Parts) -> Outcome {
    let (first_seed, rows) = (settings::SEED.get()?, settings::BACKLOG.get()?);
    let (states, rows) = (BACKLOGS.len() as u64, usize::try_from(rows)?);
    let count = settings::HISTORIES.get()?.saturating_mul(states);
    let histories = histories(parts, MOST_STEPS_WHEN_LARGE);
    for number in 0..count.div_ceil(settings::HISTORIES.default) {
        let seed = first_seed.wrapping_add(number);
        let backlog = BACKLOGS[(seed % states) as usize];
        let play = |stage: &mut Stage, history: &History| play_large(stage, backlog, rows, history);
        let tree = draw(&histories, seed)?;
        let ended = play(&mut Stage::new(factory, parts)?, &tree.current());
        if let Err(story) = ended {
            let shortest = shrink(tree, factory, for_shrinking(parts, &story), play);
            return failure(&shortest.unwrap_or(story), seed, 1);
        }
    }
    Ok(())
}

fn play_and_empty(stage: &mut Stage, history: &History) -> Result<Reached, String> {
    stage.approach(history.clock_power);
    stage.play(history.family, |player| {
        player.steps(&history.steps)?;
        player.empty()
    })
}

fn play_large(
    stage: &mut Stage,
    backlog: Backlog,
    rows: usize,
    history: &History,
) -> Result<Reached, String> {
    stage.approach(history.clock_power);
    stage.play(history.family, |player| {
        backlog.play(player, rows, &history.steps)
    })
}

pub(super) fn failure(story: &str, seed: u64, count: u64) -> Outcome {
    Err(format!(
        "the backend and the model part ways in this history:\n{story}\n\
         repeat it with CONFORMANCE_SEED={seed} CONFORMANCE_HISTORIES={count}"
    )
    .into())
}

/// Each history has a seed of its own, so that it can be repeated alone.
fn draw<S: Strategy>(histories: &S, seed: u64) -> Outcome<S::Tree> {
    let mut bytes = [0; 16];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    let random = TestRng::from_seed(RngAlgorithm::XorShift, &bytes);
    let tree = histories.new_tree(&mut TestRunner::new_with_rng(Config::default(), random));
    Ok(tree.map_err(|reason| reason.to_string())?)
}

/// Once a wake-up is known to be missing, each attempt to shrink need not wait long for it.
fn for_shrinking(parts: Parts, story: &str) -> Parts {
    if story.contains(WAKE_RULE) {
        parts.wakes_within(parts.wake_patience().min(MOMENT))
    } else {
        parts
    }
}

/// The story of the shortest history that still fails; `None` if the whole does not fail again.
fn shrink(
    mut tree: impl ValueTree<Value = History>,
    factory: Factory,
    parts: Parts,
    play: impl Fn(&mut Stage, &History) -> Result<Reached, String>,
) -> Option<String> {
    let failure = |history: &History| play(&mut Stage::new(factory, parts).ok()?, history).err();
    let (mut shortest, start) = (tree.current(), Instant::now());
    let mut story = failure(&shortest)?;
    let no_steps = History {
        steps: Vec::new(),
        ..shortest
    };
    if let Some(story) = failure(&no_steps) {
        return Some(story);
    }
    let mut still_fails = |history: &History| {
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
fn with_one_less(history: &History) -> impl Iterator<Item = History> + use<> {
    let (mut fewer_steps, mut fewer_calls) = (Vec::new(), Vec::new());
    for (index, step) in history.steps.iter().enumerate() {
        let mut shorter = history.clone();
        shorter.steps.remove(index);
        fewer_steps.push(shorter);
        let Step::Write { calls, .. } = step else {
            continue;
        };
        for call in 0..calls.len() {
            let mut shorter = history.clone();
            if let Step::Write { calls, .. } = &mut shorter.steps[index] {
                calls.remove(call);
            }
            fewer_calls.push(shorter);
        }
    }
    fewer_steps.into_iter().chain(fewer_calls)
}
