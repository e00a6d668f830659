//! Into the dead letters, and out again.

use std::ops::Bound;
use std::sync::Arc;

use storage_core::backend::{Hold, IdParts, IdSource, Position, Sweep, history, marked};
use storage_core::{
    DeadLetter, DeadLetterId, DeadLetterStore, ErrorText, Job, JobId, Result, Timestamp,
};

use crate::MemoryTx;
use crate::state::State;

impl DeadLetterStore for MemoryTx {
    fn replay_batch(&mut self, sweep: &Sweep) -> Result<Vec<Position>> {
        let (state, now) = self.open();
        let (mut jobs, mut with_marks) = (Vec::new(), Vec::new());
        let positions = state.sweep(sweep, |state, letter| {
            let mut job = letter.job.clone();
            job.due = now;
            jobs.push(job.id);
            with_marks.extend(if_marked(letter));
            state.enqueue(job, Hold::None);
        });
        history::replayed(self, &jobs)?;
        marked::replayed(self, &with_marks).map(|()| positions)
    }

    fn purge_batch(&mut self, sweep: &Sweep) -> Result<Vec<Position>> {
        let mut with_marks = Vec::new();
        let positions = self.0.state.sweep(sweep, |state, letter| {
            state.pages.remove(&letter.job.id);
            with_marks.extend(if_marked(letter));
        });
        marked::removed(self, &with_marks).map(|()| positions)
    }
}

fn if_marked(letter: &DeadLetter) -> Option<Job> {
    letter.job.headers.has_marks().then(|| letter.job.clone())
}

impl State {
    pub(crate) fn bury(&mut self, job: JobId, reason: &ErrorText, now: Timestamp) -> Result<()> {
        // The clock may have left this millisecond and come back, so count on from its last death.
        let mut ids = IdSource::new(now)?;
        let last = self.dead.get_prev(&Position {
            time: now,
            id: u128::MAX,
        });
        if let Some(last) = last.and_then(|(position, _)| IdParts::split(position.id)) {
            ids.resume_after(last.head);
        }
        // Letters that were replayed count too: a replay under way stops at the newest that it saw.
        ids.resume_after(self.last_id_head);
        let parts = ids.make();
        self.last_id_head = parts.head;
        let id = DeadLetterId::from_u128(parts.join());
        if let Some(entry) = self.dequeue(job) {
            let letter = DeadLetter::new(id, now, reason.clone(), entry.job());
            self.dead_jobs.insert(job, Position::from(&letter));
            self.dead.insert(Position::from(&letter), Arc::new(letter));
        }
        Ok(())
    }

    /// The dead letters in the range of `sweep`, whether they match or not, oldest first.
    pub(crate) fn dead_in(&self, sweep: &Sweep) -> impl Iterator<Item = &DeadLetter> {
        let from = sweep.after.map_or(Bound::Unbounded, Bound::Excluded);
        self.dead
            .range((from, Bound::Unbounded))
            .take_while(|(position, _)| **position <= sweep.through)
            .map(|(_, letter)| &**letter)
    }

    /// About how much a replay copies, or a purge frees.
    pub(crate) fn bytes_of(&self, letter: &DeadLetter) -> usize {
        let pages = self.pages.get(&letter.job.id).into_iter().flatten();
        let content = letter.job.payload.len() + letter.job.headers.to_bytes().len();
        content + pages.map(|page| page.len()).sum::<usize>()
    }

    /// Removes the batch's dead letters, oldest first, and hands each to `dispose`.
    fn sweep(
        &mut self,
        sweep: &Sweep,
        mut dispose: impl FnMut(&mut Self, &DeadLetter),
    ) -> Vec<Position> {
        let before = self.clone();
        before
            .dead_in(sweep)
            .filter(|letter| sweep.filter.matches(letter))
            .take(sweep.limit)
            .map(|letter| {
                let position = Position::from(letter);
                self.dead.remove(&position);
                self.dead_jobs.remove(&letter.job.id);
                dispose(self, letter);
                position
            })
            .collect()
    }
}
