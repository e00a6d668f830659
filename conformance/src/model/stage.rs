//! The outbox on which histories are played.

use std::panic::{AssertUnwindSafe, catch_unwind};

use storage_core::{Clock, ManualClock, Timestamp, Transactor, Watch};

use super::player::Player;
use super::reach::Reached;
use super::vocabulary::{Family, Vocabulary};
use crate::check::Outcome;
use crate::rig::{Factory, Rig};
use crate::suite::Parts;

/// An outbox with two handles.
pub(super) struct Stage {
    pub(super) handles: Vec<Handle>,
    pub(super) clock: ManualClock,
    pub(super) parts: Parts,
}

pub(super) struct Handle {
    pub(super) watch: Watch,
    pub(super) store: Rig,
}

impl Handle {
    fn new(store: Rig) -> Self {
        let watch = store.watch();
        Self { watch, store }
    }
}

impl Stage {
    pub(super) fn new(factory: Factory, parts: Parts) -> Outcome<Self> {
        let first = factory()?;
        Ok(Self {
            clock: first.clock.clone(),
            handles: vec![Handle::new(first.second_handle()?), Handle::new(first)],
            parts,
        })
    }

    /// Moves the clock on until it is a few milliseconds short of a multiple of `2^power`.
    pub(super) fn approach(&self, power: u32) {
        let (now, lead) = (self.clock.now().as_millis(), 7);
        let multiple = (((now + lead) >> power) + 1) << power;
        self.clock.set(Timestamp::clamped(multiple - lead));
    }

    /// Returns the hard states that `script` reached, or the story of its failure. The outbox must
    /// be empty.
    pub(super) fn play(
        &mut self,
        family: Family,
        script: impl FnOnce(&mut Player<'_>) -> Outcome,
    ) -> Result<Reached, String> {
        let start = self.clock.now();
        let words = Vocabulary::new(family).map_err(|error| error.to_string())?;
        let mut player = Player::new(self, words);
        let ending = match catch_unwind(AssertUnwindSafe(|| script(&mut player))) {
            Ok(Ok(())) => return Ok(player.record.reached),
            Ok(Err(error)) => error.to_string(),
            Err(_) => "the call panicked".to_owned(),
        };
        Err(player.record.story.render(start, &ending))
    }

    /// A backend that is not durable keeps one handle open.
    pub(super) fn reopen(&mut self) -> Outcome {
        self.handles.truncate(1);
        if self.parts.durability {
            let Handle { watch, store } = self.handles.remove(0);
            drop(watch);
            self.handles.push(Handle::new(store.reopen()?));
        }
        let second = self.handles[0].store.second_handle()?;
        self.handles.push(Handle::new(second));
        Ok(())
    }
}
