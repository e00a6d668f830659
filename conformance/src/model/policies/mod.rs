//! Random histories under policies. A policy leaves a claim some freedom, so this `reference` judges
//! what a claim took, where the other predicts it.

mod player;
mod reference;
mod steps;

use self::player::Player;
use self::steps::{HOSTS, Step};
use super::random::{HISTORIES_PER_OUTBOX, failure};
use crate::check::{Outcome, unexpected};
use crate::rig::{Factory, Rig};
use crate::settings;
use crate::suite::Parts;

pub(crate) fn agrees_with_the_model(factory: Factory, _: Parts) -> Outcome {
    let (count, first_seed) = (settings::HISTORIES.get()?, settings::SEED.get()?);
    let mut stage = hosts(factory)?;
    for number in 0..count {
        if number > 0 && number % HISTORIES_PER_OUTBOX == 0 {
            drop(stage);
            stage = hosts(factory)?;
        }
        let seed = first_seed.wrapping_add(number);
        let steps = steps::draw(seed);
        if let Err(story) = play(&stage, &format!("{number}."), &steps) {
            return failure(&shrink(&stage, steps, story), seed, 1);
        }
    }
    Ok(())
}

fn hosts(factory: Factory) -> Outcome<[Rig; HOSTS]> {
    let first = factory()?;
    Ok([first.second_handle()?, first])
}

/// Fails with the steps so far and the rule that was broken. Jobs are numbered in put order, from 1.
fn play(hosts: &[Rig; HOSTS], prefix: &str, steps: &[Step]) -> Result<(), String> {
    let (mut player, mut story) = (Player::new(hosts, prefix.to_owned()), String::new());
    for step in steps {
        story += &format!("    {step:?}\n");
        if let Err(error) = player.play(step) {
            let of_store = error.downcast_ref().map(unexpected);
            return Err(story + &of_store.unwrap_or_else(|| error.to_string()));
        }
    }
    Ok(())
}

/// Drops each step without which the history still fails.
fn shrink(hosts: &[Rig; HOSTS], mut steps: Vec<Step>, mut story: String) -> String {
    for index in (0..steps.len()).rev() {
        let step = steps.remove(index);
        match play(hosts, &format!("without-{index}."), &steps) {
            Ok(()) => steps.insert(index, step),
            Err(shorter) => story = shorter,
        }
    }
    story
}
