//! What happens next. A thread of a real worker is a chain of steps here.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use super::state::World;
use super::time;
use crate::trace::ProcessNo;

/// More steps than this with no time between them are a loop.
const MOST_STEPS_AT_ONCE: usize = 100_000;

pub(super) type Step = Box<dyn FnOnce(&World)>;

#[derive(Default)]
pub(super) struct Agenda {
    /// By their times, and then in the order in which they were added.
    steps: BTreeMap<(Duration, u64), (Option<ProcessNo>, Step)>,
    added: u64,
    taken_at_once: usize,
}

impl World {
    /// Takes `step` at `time`. If its `owner` is frozen then, it waits; if gone, it is dropped.
    pub(super) fn at(
        &self,
        time: Duration,
        owner: Option<ProcessNo>,
        step: impl FnOnce(&Self) + 'static,
    ) {
        let agenda = &mut *self.agenda.borrow_mut();
        agenda.added += 1;
        let place = (time, agenda.added);
        agenda.steps.insert(place, (owner, Box::new(step)));
    }

    /// Takes `step` after the plan's latency.
    pub(super) fn soon(&self, owner: ProcessNo, step: impl FnOnce(&Self) + 'static) {
        self.at(time::now() + self.latency(), Some(owner), step);
    }

    pub(super) fn step(&self) {
        let mut agenda = self.agenda.borrow_mut();
        let ((at, _), (owner, step)) = agenda.steps.pop_first().unwrap();
        if at > time::now() {
            time::advance_to(at);
            agenda.taken_at_once = 0;
        }
        agenda.taken_at_once += 1;
        let is_loop = agenda.taken_at_once > MOST_STEPS_AT_ONCE;
        drop(agenda);

        let thaws_at = owner.map(|owner| self.process(owner).frozen_until.get());
        match thaws_at {
            _ if is_loop => self.halt("something spins, and no time passes"),
            _ if !self.goes_on(owner) => {}
            Some(thaws_at) if thaws_at > at => self.at(thaws_at + self.latency(), owner, step),
            _ => step(self),
        }
    }

    /// Blocks a thread that is inside a transaction's closure, where it cannot be made a step. The
    /// rest of the world goes on beneath this call, until `duration` is over or `is_cut_short`.
    pub(super) fn block_unless(
        &self,
        owner: Option<ProcessNo>,
        duration: Duration,
        is_cut_short: impl Fn() -> bool,
    ) {
        let is_over = Rc::new(Cell::new(duration.is_zero()));
        let flag = Rc::clone(&is_over);
        self.at(time::now() + duration, owner, move |_| flag.set(true));
        let is_frozen =
            || owner.is_some_and(|own| self.process(own).frozen_until.get() > time::now());
        while self.goes_on(owner) && (is_frozen() || !(is_over.get() || is_cut_short())) {
            self.step();
        }
    }

    pub(super) fn block(&self, owner: Option<ProcessNo>, duration: Duration) {
        if !duration.is_zero() {
            self.block_unless(owner, duration, || false);
        }
    }
}
