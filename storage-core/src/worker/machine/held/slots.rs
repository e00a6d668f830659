//! The calls that hold the worker's slots.

use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use crate::time::{after, earliest};
use crate::worker::call::{Call, CallId};
use crate::worker::settings::{RouteIndex, Settings};

/// However short its timeout, a call has this long to reach its thread or its runtime.
const LEAST_TIME_TO_START: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CallState {
    /// Handed to the driver. It may be waiting for a runtime, or for the store's lock.
    Dispatched {
        at: Instant,
    },
    Started {
        at: Instant,
        deadline: Instant,
    },
    /// A transactional handler returned in time, and the rest is up to the store.
    Committing {
        started_at: Instant,
    },
}

impl CallState {
    /// Whether its handler was still running at its deadline, and that has come by `time`.
    pub(crate) fn has_timed_out(self, time: Instant) -> bool {
        matches!(self, Self::Started { deadline, .. } if deadline <= time)
    }

    pub(crate) fn started_at(self) -> Option<Instant> {
        match self {
            Self::Dispatched { .. } => None,
            Self::Started { at, .. } | Self::Committing { started_at: at } => Some(at),
        }
    }

    /// When a call of `route` in this state loses its slot.
    fn overdue_at(self, settings: &Settings, route: RouteIndex) -> Option<Instant> {
        match self {
            Self::Dispatched { at } => {
                let timeout = settings.routes[route].policy.timeout;
                let patience = timeout.saturating_add(settings.grace);
                Some(after(at, patience.max(LEAST_TIME_TO_START)))
            }
            Self::Started { deadline, .. } => Some(after(deadline, settings.grace)),
            Self::Committing { .. } => None,
        }
    }
}

/// What a call was when its driver came back with it.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Returned {
    InSlot(CallState),
    /// It had lost its slot in this state, and its jobs were dealt with then.
    GivenUp(CallState),
}

#[derive(Debug)]
pub(crate) struct Slots {
    calls: FxHashMap<CallId, (Call, CallState)>,
    per_route: Vec<usize>,
    given_up: FxHashMap<CallId, CallState>,
    /// No call is overdue before this.
    overdue_at: Option<Instant>,
}

impl Slots {
    pub(crate) fn new(settings: &Settings) -> Self {
        Self {
            calls: FxHashMap::default(),
            per_route: vec![0; settings.routes.len()],
            given_up: FxHashMap::default(),
            overdue_at: None,
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.calls.is_empty()
    }

    /// Whether a call that lost its slot has yet to return.
    pub(crate) fn has_given_up(&self) -> bool {
        !self.given_up.is_empty()
    }

    pub(crate) fn taken_by(&self, route: RouteIndex) -> usize {
        self.per_route[route]
    }

    pub(crate) fn free(&self, settings: &Settings) -> usize {
        settings.concurrency - self.calls.len()
    }

    /// The free slots that `route` may take.
    pub(crate) fn free_for(&self, settings: &Settings, route: RouteIndex) -> usize {
        let own = settings.routes[route].concurrency - self.per_route[route];
        own.min(self.free(settings))
    }

    pub(crate) fn state(&self, call: CallId) -> Option<CallState> {
        self.calls.get(&call).map(|&(_, state)| state)
    }

    pub(crate) fn dispatch(&mut self, settings: &Settings, call: Call, now: Instant) {
        let state = CallState::Dispatched { at: now };
        self.overdue_at = earliest([self.overdue_at, state.overdue_at(settings, call.route)]);
        self.per_route[call.route] += 1;
        self.calls.insert(call.id, (call, state));
    }

    pub(crate) fn set_state(&mut self, settings: &Settings, call: CallId, state: CallState) {
        if let Some((call, current)) = self.calls.get_mut(&call) {
            *current = state;
            self.overdue_at = earliest([self.overdue_at, state.overdue_at(settings, call.route)]);
        }
    }

    /// Frees the slot of a call that has returned, if it still has one.
    pub(crate) fn end(&mut self, call: CallId) -> Option<Returned> {
        let Some((call, state)) = self.calls.remove(&call) else {
            return self.given_up.remove(&call).map(Returned::GivenUp);
        };
        self.per_route[call.route] -= 1;
        Some(Returned::InSlot(state))
    }

    /// Takes the slot from a call that has not returned.
    pub(crate) fn give_up(&mut self, call: CallId) {
        if let Some(Returned::InSlot(state)) = self.end(call) {
            self.given_up.insert(call, state);
        }
    }

    /// Every call in a slot, oldest first.
    pub(crate) fn all(&self) -> Vec<(Call, CallState)> {
        let mut calls: Vec<_> = self.calls.values().cloned().collect();
        calls.sort_unstable_by_key(|(call, _)| call.id);
        calls
    }

    pub(crate) fn overdue_at(&self) -> Option<Instant> {
        self.overdue_at
    }

    /// Gives up the calls that are overdue, and returns them, oldest first.
    pub(crate) fn give_up_overdue(
        &mut self,
        settings: &Settings,
        now: Instant,
    ) -> Vec<(Call, CallState)> {
        if self.overdue_at.take_if(|at| *at <= now).is_none() {
            return Vec::new();
        }
        let mut overdue = Vec::new();
        for (call, state) in self.calls.values() {
            match state.overdue_at(settings, call.route) {
                Some(at) if at <= now => overdue.push((call.clone(), *state)),
                later => self.overdue_at = earliest([self.overdue_at, later]),
            }
        }
        overdue.sort_unstable_by_key(|(call, _)| call.id);
        for (call, _) in &overdue {
            self.give_up(call.id);
        }
        overdue
    }
}
