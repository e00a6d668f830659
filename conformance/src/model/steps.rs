//! Running and shrinking the histories of a model that plays one step at a time, on two handles.

use std::fmt::Debug;

use fastrand::Rng;

use super::random::{HISTORIES_PER_OUTBOX, failure};
use crate::check::{Outcome, mismatch, unexpected};
use crate::rig::{Factory, Rig};
use crate::settings;

pub(super) trait Script {
    type Step: Debug;

    fn draw(seed: u64) -> Vec<Self::Step>;

    /// Plays one history. Its names start with `prefix`, since others have used the outbox.
    fn player(hosts: &[Rig; 2], prefix: String) -> impl FnMut(&Self::Step) -> Outcome;
}

pub(super) fn one_of<T: Copy>(random: &mut Rng, items: &[T]) -> T {
    items[random.usize(..items.len())]
}

pub(super) fn agrees<S: Script>(factory: Factory) -> Outcome {
    let (count, first_seed) = (settings::HISTORIES.get()?, settings::SEED.get()?);
    let mut stage = hosts(factory)?;
    for number in 0..count {
        if number > 0 && number % HISTORIES_PER_OUTBOX == 0 {
            drop(stage);
            stage = hosts(factory)?;
        }
        let seed = first_seed.wrapping_add(number);
        let steps = S::draw(seed);
        if let Err(story) = play::<S>(&stage, format!("{number}."), &steps) {
            return failure(&shrink::<S>(&stage, steps, story), seed, 1);
        }
    }
    Ok(())
}

fn hosts(factory: Factory) -> Outcome<[Rig; 2]> {
    let first = factory()?;
    Ok([first.second_handle()?, first])
}

/// Fails with the steps so far and the rule that was broken. Jobs are numbered in put order, from 1.
fn play<S: Script>(hosts: &[Rig; 2], prefix: String, steps: &[S::Step]) -> Result<(), String> {
    let (mut play, mut story) = (S::player(hosts, prefix), String::new());
    for step in steps {
        story += &format!("    {step:?}\n");
        if let Err(error) = play(step) {
            let of_store = error.downcast_ref().map(unexpected);
            return Err(story + &of_store.unwrap_or_else(|| error.to_string()));
        }
    }
    Ok(())
}

/// Drops each step without which the history still fails.
fn shrink<S: Script>(hosts: &[Rig; 2], mut steps: Vec<S::Step>, mut story: String) -> String {
    for index in (0..steps.len()).rev() {
        let step = steps.remove(index);
        match play::<S>(hosts, format!("without-{index}."), &steps) {
            Ok(()) => steps.insert(index, step),
            Err(shorter) => story = shorter,
        }
    }
    story
}

/// Fails a step, with no panic, so that the history can be shrunk.
pub(super) fn agree<T: PartialEq + Debug>(came: T, expected: T, rule: &str) -> Outcome {
    if came == expected {
        Ok(())
    } else {
        Err(mismatch(rule, expected, came).into())
    }
}
