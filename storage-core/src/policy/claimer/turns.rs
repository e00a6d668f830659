//! The groups of one line that may have due jobs, in the order in which they are tried.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use crate::backend::Place;
use crate::{Key, Timestamp};

/// A group, or the jobs that have none.
pub(super) type Group = Option<Key>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Order {
    /// By each group's first job, so that the line keeps its order.
    #[default]
    Oldest,
    /// A group that has had a job goes to the back.
    Fair,
}

/// Lower goes first. By [`Order::Oldest`] it is a place no later than that of the group's first
/// job; by [`Order::Fair`] its `seq` numbers the turn.
type Rank = Place;

#[derive(Clone, Copy, Debug)]
struct Entry {
    rank: Rank,
    sleeps_until: Option<Timestamp>,
}

#[derive(Debug, Default)]
pub(super) struct Turns {
    order: Order,
    entries: FxHashMap<Group, Entry>,
    awake: BTreeSet<(Rank, Group)>,
    /// Groups that a limit holds back. They cost a claim nothing until their time.
    asleep: BTreeSet<(Timestamp, Group)>,
    /// Turns at the back count up from zero, and those at the front down.
    turns_given: i64,
}

impl Turns {
    pub(super) fn new(order: Order) -> Self {
        Self {
            order,
            ..Self::default()
        }
    }

    pub(super) fn order(&self) -> Order {
        self.order
    }

    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// The groups that are awake, in order.
    pub(super) fn iter(&self) -> impl Iterator<Item = &Group> {
        self.awake.iter().map(|(_, group)| group)
    }

    pub(super) fn first_wake(&self) -> Option<Timestamp> {
        self.asleep.first().map(|&(time, _)| time)
    }

    /// `group` has a due job at `place`.
    pub(super) fn note(&mut self, group: &Group, place: Place) {
        match (self.entries.get(group), self.order) {
            (None, _) => self.served(group, place),
            (Some(entry), Order::Oldest) if place < entry.rank => self.set_rank(group, place),
            (Some(_), _) => {}
        }
    }

    /// `group` has had a job, and its next is at `place` or later.
    pub(super) fn served(&mut self, group: &Group, place: Place) {
        let rank = match self.order {
            Order::Oldest => place,
            Order::Fair => self.turn(1),
        };
        self.set_rank(group, rank);
    }

    /// The job at `place` was not used after all, so neither was the turn.
    pub(super) fn unserved(&mut self, group: &Group, place: Place) {
        match self.order {
            Order::Oldest => self.note(group, place),
            Order::Fair => {
                let rank = self.turn(-1);
                self.set_rank(group, rank);
            }
        }
        self.set_sleep(group, None);
    }

    /// The first job of `group` is at `place`. Returns whether that changes its rank.
    pub(super) fn correct(&mut self, group: &Group, place: Place) -> bool {
        let is_wrong = |entry: &Entry| entry.rank != place;
        let is_wrong = self.order == Order::Oldest && self.entries.get(group).is_some_and(is_wrong);
        if is_wrong {
            self.set_rank(group, place);
        }
        is_wrong
    }

    fn turn(&mut self, direction: i64) -> Rank {
        self.turns_given += 1;
        Place {
            due: 0,
            seq: direction * self.turns_given,
        }
    }

    /// Wakes the groups whose time is `now` or earlier. Each has kept its rank.
    pub(super) fn wake(&mut self, now: Timestamp) {
        while let Some((_, group)) = self.asleep.first().filter(|(time, _)| *time <= now) {
            self.set_sleep(&group.clone(), None);
        }
    }

    pub(super) fn set_sleep(&mut self, group: &Group, sleeps_until: Option<Timestamp>) {
        if let Some(entry) = self.remove(group) {
            let rank = entry.rank;
            self.insert(group, Entry { rank, sleeps_until });
        }
    }

    fn set_rank(&mut self, group: &Group, rank: Rank) {
        let sleeps_until = self.remove(group).and_then(|entry| entry.sleeps_until);
        self.insert(group, Entry { rank, sleeps_until });
    }

    pub(super) fn forget(&mut self, group: &Group) {
        self.remove(group);
    }

    fn insert(&mut self, group: &Group, entry: Entry) {
        match entry.sleeps_until {
            None => self.awake.insert((entry.rank, group.clone())),
            Some(time) => self.asleep.insert((time, group.clone())),
        };
        self.entries.insert(group.clone(), entry);
    }

    fn remove(&mut self, group: &Group) -> Option<Entry> {
        let (group, entry) = self.entries.remove_entry(group)?;
        match entry.sleeps_until {
            None => self.awake.remove(&(entry.rank, group)),
            Some(time) => self.asleep.remove(&(time, group)),
        };
        Some(entry)
    }
}
