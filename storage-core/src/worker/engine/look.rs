//! Finding out when there is next work, without taking the write lock.

use std::time::Instant;

use super::{Engine, Guard};
use crate::backend::Scan;
use crate::sync::{after, lock};
use crate::worker::Until;
use crate::{JobFilter, Kind, Result, Timestamp, Transactor};

struct Sight {
    now: Timestamp,
    next_job: Option<Timestamp>,
    next_event: Option<Timestamp>,
    /// The queue has jobs of these kinds that no claim can take yet. Only asked when it matters.
    has_stuck_jobs: bool,
}

impl Engine {
    /// Looks, does a step of the chores, and ends the run if `until` holds. Returns whether the
    /// worker holds nothing and nothing is due. Its error has been reported and planned for.
    pub(super) fn look(&self, mut state: Guard<'_>, until: Until) -> Result<bool> {
        let (plan, began) = (&self.plan, Instant::now());
        let has_room = |&lane: &usize| state.desk.room(plan, lane) > 0;
        let lanes = (0..plan.lanes.len())
            .filter(|_| state.starved)
            .filter(has_room);
        let kinds: Vec<_> = lanes.map(|lane| plan.lanes[lane].kind.clone()).collect();
        // Nothing can end that while this thread is away: there is no call to finish.
        let was_idle = state.is_idle() && !state.wants_claim(plan);
        (state.looking, state.last_look, state.next_look) = (true, began, after(began, plan.poll));
        state.vain_looks = state.vain_looks.saturating_add(1);
        drop(state);

        let mut chores = lock(&self.chores);
        let sight = self.see(&kinds, chores.dispatch, was_idle && until == Until::Empty);
        let next_chore = sight
            .as_ref()
            .map_err(Clone::clone)
            .and_then(|sight| chores.step(&self.store, sight.now, sight.next_event));
        drop(chores);
        next_chore
            .as_ref()
            .err()
            .into_iter()
            .for_each(|error| self.report(error));

        let mut state = self.lock();
        state.looking = false;
        if next_chore.is_err() {
            state.look_hold.fail(plan.lease, Instant::now());
            state.next_look = began;
        }
        let sight = sight?;
        let is_due = |time: Option<Timestamp>| time.is_some_and(|time| time <= sight.now);
        if is_due(sight.next_job) {
            (state.starved, state.expects_work) = (false, true);
        }
        let next_chore = next_chore?;
        state.look_hold.succeed();
        let next_job = sight.next_job.filter(|&time| time > sight.now);
        if let Some(next) = next_job.into_iter().chain(next_chore).min() {
            state.next_look = state.next_look.min(after(began, next.since(sight.now)));
        }

        let is_quiet = was_idle
            && ![sight.next_job, sight.next_event, next_chore]
                .into_iter()
                .any(is_due);
        let is_empty = sight.next_job.is_none() && !sight.has_stuck_jobs;
        if is_quiet && (until == Until::Idle || (until == Until::Empty && is_empty)) {
            self.end(&mut state, None);
        }
        Ok(is_quiet)
    }

    fn see(&self, kinds: &[Kind], events: bool, count_stuck: bool) -> Result<Sight> {
        self.store.read(|tx| {
            let next_job = if kinds.is_empty() {
                None
            } else {
                tx.next_due(kinds)?
            };
            let next_event = if events {
                tx.next_due(&[Kind::event()])?
            } else {
                None
            };
            let mut has_stuck_jobs = false;
            for kind in kinds.iter().filter(|_| count_stuck && next_job.is_none()) {
                has_stuck_jobs |= !tx
                    .scan_jobs(&Scan::new(JobFilter::all().kind(kind), None, 1))?
                    .is_empty();
            }
            Ok(Sight {
                now: tx.now()?,
                next_job,
                next_event,
                has_stuck_jobs,
            })
        })
    }
}
