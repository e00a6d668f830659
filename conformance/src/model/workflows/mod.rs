//! Random workflows. A real worker runs one chosen member at a time, an operator meddles, and
//! `reference` works out afresh, after each move, where every step must stand.

mod player;
mod reference;

use fastrand::Rng;

use self::player::Player;
use self::reference::Shape;
use super::steps::{Script, agrees};
use crate::check::Outcome;
use crate::rig::{Factory, Rig};
use crate::suite::Parts;

/// A number in a move picks among the jobs that the move can be made on.
#[derive(Clone, Debug)]
enum Move {
    Put(Vec<Shape>),
    /// It adds a job to each of these steps, whether or not it may.
    Succeed(usize, Vec<usize>),
    Fail(usize),
    Die(usize),
    Cancel(usize),
    Replay(usize),
    Purge(usize),
    /// A worker that knows no workflows finishes a job, and then one that does keeps house.
    FinishUnseen,
    ReplayAll,
    CancelAll,
}

struct Workflows;

impl Script for Workflows {
    type Step = Move;

    fn draw(seed: u64) -> Vec<Move> {
        let random = &mut Rng::with_seed(seed);
        let count = random.usize(1..=6);
        let shape = |index| Shape {
            jobs: random.usize(..=3),
            after: (0..index).filter(|_| random.u8(..5) < 2).collect(),
            even_after_failure: random.u8(..3) == 0,
        };
        let mut moves = vec![Move::Put((0..count).map(shape).collect())];
        for _ in 0..random.usize(4..20) {
            let job = random.usize(..12);
            moves.push(match random.u8(..40) {
                0..15 => Move::Succeed(job, Vec::new()),
                15..20 => Move::Succeed(job, vec![random.usize(..count); random.usize(1..3)]),
                20..22 => Move::Fail(job),
                22..28 => Move::Die(job),
                28..30 => Move::Cancel(job),
                30..34 => Move::Replay(job),
                34 => Move::Purge(job),
                35..37 => Move::FinishUnseen,
                37..39 => Move::ReplayAll,
                _ => Move::CancelAll,
            });
        }
        moves.push(Move::CancelAll);
        moves
    }

    fn player(hosts: &[Rig; 2], prefix: String) -> impl FnMut(&Move) -> Outcome {
        let mut player = Player::new(hosts, prefix);
        move |step| player.play(step)
    }
}

pub(crate) fn workflows_agree_with_the_model(factory: Factory, _: Parts) -> Outcome {
    agrees::<Workflows>(factory)
}
