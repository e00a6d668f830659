//! Keeping one busy kind from starving another.
//!
//! A plain claim takes the oldest jobs, which may all be of one kind. So while there is a backlog,
//! every second round first claims only the kinds that have had no turn, and no job of a lower
//! priority than the backlog's.

use crate::Priority;

pub(super) struct Rotation {
    served: Vec<bool>,
    /// Set after a plain claim that brought jobs: the lowest priority among them.
    backlog: Option<Priority>,
    /// Turns to skip, so that idle kinds do not double the cost of every round.
    rest: u8,
}

impl Rotation {
    pub(super) fn new(lanes: usize) -> Self {
        Self {
            served: vec![false; lanes],
            backlog: None,
            rest: 0,
        }
    }

    /// If it is the turn of the lanes that were passed over: their rooms, and the lowest priority.
    pub(super) fn turn(&mut self, rooms: &[usize]) -> Option<(Vec<usize>, Priority)> {
        let lowest = self.backlog.take()?;
        if self.rest > 0 {
            self.rest -= 1;
            return None;
        }
        let rooms: Vec<_> = rooms
            .iter()
            .zip(&self.served)
            .map(|(&room, &served)| if served { 0 } else { room })
            .collect();
        if rooms.iter().all(|&room| room == 0) {
            self.served.fill(false);
            return None;
        }
        Some((rooms, lowest))
    }

    pub(super) fn serve(&mut self, lane: usize) {
        self.served[lane] = true;
    }

    /// The lanes that were passed over turned out to have no work.
    pub(super) fn start_over(&mut self) {
        self.served.fill(false);
        self.rest = 2;
    }

    pub(super) fn note_backlog(&mut self, lowest: Priority) {
        self.backlog = Some(lowest);
    }
}
