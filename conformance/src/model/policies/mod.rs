//! Random histories under policies. A policy leaves a claim some freedom, so this `reference` judges
//! what a claim took, where the other predicts it.

mod player;
mod reference;
mod steps;

use self::player::Player;
use self::steps::{HOSTS, Step};
use super::steps::{Script, agrees};
use crate::check::Outcome;
use crate::rig::{Factory, Rig};
use crate::suite::Parts;

struct Policies;

impl Script for Policies {
    type Step = Step;

    fn draw(seed: u64) -> Vec<Step> {
        steps::draw(seed)
    }

    fn player(hosts: &[Rig; HOSTS], prefix: String) -> impl FnMut(&Step) -> Outcome {
        let mut player = Player::new(hosts, prefix);
        move |step| player.play(step)
    }
}

pub(crate) fn agrees_with_the_model(factory: Factory, _: Parts) -> Outcome {
    agrees::<Policies>(factory)
}
