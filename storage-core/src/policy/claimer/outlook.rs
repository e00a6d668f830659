//! Whether a claim of ruled kinds would take a job, and if not when one may. It only reads.

use super::search::{LineSearch, View, ask, ask_each, due_jobs};
use super::{Claimer, Ruled};
use crate::backend::{Place, Probe, Search};
use crate::policy::usage::Usage;
use crate::store::groups::read_groups_of;
use crate::{Inspect, Kind, Priority, Result, Timestamp};

#[derive(Debug, Default)]
pub(crate) struct Outlook {
    /// The kinds for which a claim is worth taking now.
    pub(crate) open: Vec<Kind>,
    /// When that may next change for another kind, unless a commit changes it first.
    pub(crate) next_at: Option<Timestamp>,
}

impl Outlook {
    fn look_again_at(&mut self, time: Option<Timestamp>) {
        let time = time.filter(|&time| time < Timestamp::MAX);
        self.next_at = self.next_at.into_iter().chain(time).min();
    }
}

impl Claimer {
    /// The outlook at `now` for those of `kinds` that are ruled. `mark` is from before the
    /// transaction. While a long line is being read, the time to look again is `now`.
    pub(crate) fn outlook<T: Inspect + ?Sized>(
        &mut self,
        tx: &mut T,
        kinds: &[Kind],
        search: Search,
        mark: Option<u64>,
        now: Timestamp,
    ) -> Result<Outlook> {
        let mut outlook = Outlook::default();
        let mut ruled = Vec::from_iter(kinds.iter().filter_map(|kind| self.ruled(kind, now)));
        let mut usage = Usage::new(now);
        usage.load_names(tx, ruled.iter().map(|it| &*it.rules))?;
        // Most polls under a rate end here, with no look at the queue.
        drop_held(&mut ruled, &usage, &mut outlook);
        if ruled.is_empty() {
            return Ok(outlook);
        }

        let (surveyed, counted) = Ruled::to_survey(&ruled);
        let survey = read_groups_of(tx)?.survey(&surveyed, &counted)?;
        usage.add_slots(&mut self.rules, &survey.slots);
        ruled.retain(|it| !survey.paused.contains(it.kind.name()));
        drop_held(&mut ruled, &usage, &mut outlook);
        for (kind, time) in survey.pending {
            if time > now {
                outlook.look_again_at(Some(time));
            } else if let Some(index) = ruled.iter().position(|it| it.kind == kind) {
                outlook.open.push(ruled.remove(index).kind);
            }
        }

        let view = match mark.is_some() && mark == self.mark() {
            true => View::Current,
            false => View::MaybeOld,
        };
        let mut searches = Vec::new();
        for kind in &ruled {
            for priority in Priority::ALL {
                let mut line = self.lines.remove(&(kind.kind.clone(), priority));
                if let Some(line) = line.as_mut().filter(|_| search == Search::Full) {
                    line.reread();
                }
                let mut line = LineSearch::new(kind, priority, line, view, self.changes, now);
                line.is_exhaustive = search == Search::Full;
                searches.push(line);
            }
        }
        let result = look(tx, &mut searches, &mut usage, &mut outlook);
        for search in searches {
            let key = (search.blank.kind.clone(), search.blank.priority);
            self.lines.insert(key, search.finish());
        }
        result.map(|()| outlook)
    }

    /// Reads parts of the long lines again, for jobs that have come in out of order.
    pub(crate) fn review<T: Inspect + ?Sized>(&mut self, tx: &mut T, now: Timestamp) -> Result<()> {
        let rules = &mut self.rules;
        self.lines
            .retain(|(kind, _), _| rules.of(kind.name()).summary(now).is_ruled);
        for ((kind, priority), line) in self.lines.iter_mut().filter(|(_, it)| it.is_long()) {
            let blank = due_jobs(kind, *priority, now);
            let (readings, probes): (Vec<_>, Vec<_>) = line.review(&blank, now).into_iter().unzip();
            for ((reading, probe), found) in readings.iter().zip(&probes).zip(ask(tx, &probes)?) {
                line.learn(reading, probe, &found);
            }
        }
        Ok(())
    }
}

fn drop_held(ruled: &mut Vec<Ruled>, usage: &Usage, outlook: &mut Outlook) {
    ruled.retain(|kind| {
        let hold = usage.hold_on_name(&kind.rules);
        outlook.look_again_at(hold.map(|hold| hold.until));
        hold.is_none()
    });
}

fn look<T: Inspect + ?Sized>(
    tx: &mut T,
    searches: &mut [LineSearch<'_>],
    usage: &mut Usage,
    outlook: &mut Outlook,
) -> Result<()> {
    ask_each(tx, searches, usage, |search| search.first_questions(1))?;
    let mut later = Vec::new();
    for search in searches {
        let kind = &search.ruled.kind;
        if outlook.open.last() == Some(kind) {
            continue;
        }
        let has_job = search.peek(tx, usage, 1)?.is_some();
        if has_job || search.line.has_freed_keys() || !search.damaged.is_empty() {
            outlook.open.push(kind.clone());
            continue;
        }
        outlook.look_again_at(search.is_behind().then_some(usage.now));
        outlook.look_again_at(search.held_until);
        outlook.look_again_at(search.line.turns.first_wake());
        later.push(Probe {
            from: search.blank.through.next(),
            through: Place::LAST,
            ..search.blank.clone()
        });
    }
    for job in ask(tx, &later)?.iter().flat_map(|found| &found.jobs) {
        outlook.look_again_at(Some(Timestamp::clamped(job.place.due)));
    }
    Ok(())
}
