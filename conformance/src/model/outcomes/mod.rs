//! Random histories of jobs whose ends are recorded. Real workers run the jobs, and `reference` says
//! what the records must then be.

mod player;
mod reference;
mod steps;

use self::player::Player;
use super::steps::{Script, agrees};
use crate::check::Outcome;
use crate::rig::{Factory, Rig};
use crate::suite::Parts;

struct Outcomes;

impl Script for Outcomes {
    type Step = steps::Step;

    fn draw(seed: u64) -> Vec<Self::Step> {
        steps::draw(seed)
    }

    fn player(hosts: &[Rig; 2], prefix: String) -> impl FnMut(&Self::Step) -> Outcome {
        let mut player = Player::new(hosts, prefix);
        move |step| player.play(step)
    }
}

pub(crate) fn history_agrees_with_the_model(factory: Factory, _: Parts) -> Outcome {
    agrees::<Outcomes>(factory)
}
