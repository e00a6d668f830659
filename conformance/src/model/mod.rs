//! A backend against the reference model.
//!
//! `reference` is the specification, and `twin` and `reads` make each call on both it and the
//! backend. A `player` plays one history on a `stage`, with the texts of one `vocabulary`.
//!
//! `draw` makes up the steps of a `history`, `calls` turns them into requests, and `random` runs
//! and shrinks them. `scripts` make the calls that chance would seldom make.
//!
//! `compare` and `story` tell of a failure, and `reach` counts the hard states.
//!
//! `policies`, `outcomes`, `keys` and `workflows` are models of their own, for the backends with those
//! parts. `steps` runs them.

mod calls;
mod compare;
mod draw;
mod history;
mod keys;
mod outcomes;
mod player;
mod policies;
mod random;
mod reach;
mod reads;
mod record;
mod reference;
mod scripts;
mod stage;
mod steps;
mod story;
mod twin;
mod vocabulary;
mod workflows;

pub(crate) use keys::keys_agree_with_the_model;
pub(crate) use outcomes::history_agrees_with_the_model;
pub(crate) use policies::agrees_with_the_model;
pub(crate) use random::{agrees_from_large_states, agrees_over_random_histories};
pub(crate) use scripts::{agrees_on_near_numbers, agrees_on_near_texts};
pub(crate) use workflows::workflows_agree_with_the_model;
