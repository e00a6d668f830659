//! One claim, of kinds that rules apply to and of others.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use super::budget::{Budget, Capacity};
use super::line::{Freed, How, Line};
use super::locks::lock_policies;
use super::search::{LineSearch, View, ask_each, for_memory};
use super::{Claimer, Ruled};
use crate::backend::{JobInLine, Survey};
use crate::policy::usage::{Permit, Usage};
use crate::store::groups::groups_of;
use crate::store::records::records_of;
use crate::{Claim, Inspect, JobId, Kind, LeasedJob, Priority, Result, Store, Timestamp};

#[derive(Debug, Default)]
pub(crate) struct Claimed {
    pub(crate) jobs: Vec<LeasedJob>,
    /// The ruled kinds that have no more jobs that may start now.
    pub(crate) spent: Vec<Kind>,
    /// The kinds that have reached a limit on concurrency, in all or in some group.
    pub(crate) saturated: Vec<Kind>,
    /// The kinds for whose freed slots no other worker can be waiting.
    pub(crate) unawaited: Vec<Kind>,
    /// A long line is not yet read to its end.
    pub(crate) is_behind: bool,
    /// The kinds that were left out, since another transaction has kept their policies locked.
    pub(crate) locked_out: Vec<Kind>,
}

/// A claim under way.
struct Claiming<'a, T: ?Sized> {
    tx: &'a mut T,
    budget: Budget<'a>,
    usage: Usage,
    /// The kinds that [`Store::claim`] can be trusted with.
    plain: Vec<Kind>,
    jobs: Vec<LeasedJob>,
    chosen: &'a mut Vec<Freed>,
    permits: &'a mut BTreeMap<JobId, Permit>,
    changes: &'a mut u64,
}

impl Claimer {
    /// Claims under the rules as they were last read, which was at the store's time `read_at`.
    pub(crate) fn claim_ruled<T: Store + Inspect + ?Sized>(
        &mut self,
        tx: &mut T,
        claim: &Claim,
        capacity: &Capacity,
        read_at: Timestamp,
    ) -> Result<Claimed> {
        let (mut plain, mut ruled) = (Vec::new(), Vec::new());
        for (kind, _) in claim.kinds() {
            match self.ruled(kind, read_at) {
                Some(kind) => ruled.push(kind),
                None => plain.push(kind.clone()),
            }
        }
        let (mut budget, mut claimed) = (Budget::new(claim, capacity), Claimed::default());
        let locked = lock_policies(tx, ruled)?;
        claimed.spent.clone_from(&locked.left_out);
        claimed.locked_out = locked.left_out;
        let (ruled, Some(mut usage)) = (locked.kinds, locked.usage) else {
            claimed.jobs = budget.claim_plainly(tx, &plain, claim.lowest_priority())?;
            return Ok(claimed);
        };
        let survey = self.prepare(tx, &ruled, &mut usage)?;

        let is_paused = |it: &Ruled| survey.paused.contains(it.kind.name());
        let is_open = |it: &&Ruled| !is_paused(it) && usage.hold_on_name(&it.rules).is_none();
        let open = Vec::from_iter(ruled.iter().filter(is_open));
        let was_far = |it: &&Ruled| usage.room(&it.rules).free > capacity.leases_ended;
        let unawaited = ruled.iter().filter(was_far);
        claimed
            .unawaited
            .extend(unawaited.map(|it| it.kind.clone()));

        let (mut searches, mut counted) = (Vec::new(), Vec::new());
        for &kind in &open {
            if let Some(most) = plain_allowance(kind, &usage, &budget) {
                let index = budget.index(&kind.kind);
                budget.maxima[index] = budget.maxima[index].min(most);
                plain.push(kind.kind.clone());
                counted.push(kind);
                for priority in Priority::ALL {
                    let line = self.lines.entry((kind.kind.clone(), priority));
                    line.and_modify(Line::forget_freed_keys);
                }
                continue;
            }
            for priority in Priority::ALL {
                if priority <= claim.lowest_priority() {
                    let line = self.lines.remove(&(kind.kind.clone(), priority));
                    searches.push(LineSearch::new(
                        kind,
                        priority,
                        line,
                        View::Current,
                        self.changes,
                        usage.now,
                    ));
                }
            }
        }

        let mut claiming = Claiming {
            tx,
            budget,
            usage,
            plain,
            jobs: Vec::new(),
            chosen: &mut self.chosen,
            permits: &mut self.permits,
            changes: &mut self.changes,
        };
        let result = claiming.run(&mut searches, &counted);
        claimed.is_behind = searches.iter().any(LineSearch::is_behind);
        for search in searches {
            let key = (search.blank.kind.clone(), search.blank.priority);
            self.lines.insert(key, search.finish());
        }
        result?;

        for kind in &ruled {
            let is_held = is_paused(kind) || claiming.usage.hold_on_name(&kind.rules).is_some();
            if is_held || claiming.has_found_all(kind) {
                claimed.spent.push(kind.kind.clone());
            }
            if claiming.usage.room(&kind.rules).free == 0 {
                claimed.saturated.push(kind.kind.clone());
                // The slots that were freed are taken again.
                if !kind.summary.goes_by_group {
                    claimed.unawaited.push(kind.kind.clone());
                }
            }
        }
        claimed.jobs = claiming.save()?;
        Ok(claimed)
    }

    /// Ends lapsed leases, and counts the live ones.
    fn prepare<T: Store + ?Sized>(
        &mut self,
        tx: &mut T,
        ruled: &[Ruled],
        usage: &mut Usage,
    ) -> Result<Survey> {
        let (kinds, counted) = Ruled::to_survey(ruled);
        let survey = groups_of(tx)?.prepare(&kinds, &counted)?;
        usage.add_slots(&mut self.rules, &survey.slots);
        self.changes += 1;
        for (kind, priority, job) in &survey.added {
            if let Some(line) = self.lines.get_mut(&(kind.clone(), *priority)) {
                line.note(job);
            }
        }
        Ok(survey)
    }
}

/// How many jobs of `kind` may be taken with no regard to which they are, if that many are all that
/// it could have. [`Store::claim`] is then the cheaper way.
fn plain_allowance(kind: &Ruled, usage: &Usage, budget: &Budget) -> Option<usize> {
    let rules = &kind.rules;
    if kind.summary.has_rate || rules.is_fair() || rules.has_group_pauses(usage.now) {
        return None;
    }
    let room = usage.room(rules);
    if room.reservable >= budget.total {
        return Some(usize::MAX);
    }
    // Beside another kind, its older jobs could take every slot in which this one can start.
    let is_alone = !kind.summary.goes_by_group && budget.maxima.len() == 1;
    is_alone.then(|| {
        room.reservable
            .max(room.free.min(budget.prompt(&kind.kind)))
    })
}

impl<T: Store + Inspect + ?Sized> Claiming<'_, T> {
    fn run(&mut self, searches: &mut [LineSearch<'_>], counted: &[&Ruled]) -> Result<()> {
        ask_each(self.tx, searches, &mut self.usage, |search| {
            let mut questions = for_memory(search.line.take_followers(&search.blank));
            questions.extend(search.first_questions(self.budget.wanted(&search.ruled.kind)));
            questions
        })?;

        // Kinds that share a limit take turns, or one's backlog would have all of it.
        searches.sort_by_key(|search| (search.blank.priority, search.line.served_at));
        for level in searches.chunk_by_mut(|a, b| a.blank.priority == b.blank.priority) {
            let priority = level[0].blank.priority;
            let higher = Priority::from_rank(priority.rank() - 1);
            if let Some(higher) = higher.filter(|_| !self.plain.is_empty())
                && self.has_any(level)?
            {
                self.claim_plainly(higher, counted)?;
            }
            while self.lease_next(level)? {}
            // Its jobs may yet come, and go before those of a lower priority.
            for search in level.iter().filter(|search| search.is_behind()) {
                let index = self.budget.index(&search.ruled.kind);
                self.budget.maxima[index] = 0;
            }
        }
        self.claim_plainly(self.budget.claim.lowest_priority(), counted)?;

        let damaged = searches.iter().flat_map(|search| &search.damaged);
        let damaged = Vec::from_iter(damaged.copied());
        if !damaged.is_empty() {
            self.lease(&damaged)?;
        }
        Ok(())
    }

    fn lease(&mut self, jobs: &[JobId]) -> Result<Vec<LeasedJob>> {
        let claim = self.budget.claim;
        groups_of(self.tx)?.lease(jobs, claim.token()?, claim.ttl())
    }

    fn claim_plainly(&mut self, lowest: Priority, counted: &[&Ruled]) -> Result<()> {
        let jobs = self.budget.claim_plainly(self.tx, &self.plain, lowest)?;
        let mut tracked = Vec::new();
        for LeasedJob { job, .. } in &jobs {
            if let Some(ruled) = counted.iter().find(|ruled| ruled.kind == job.kind) {
                self.usage.take(&ruled.rules, job.group.as_ref());
                tracked.push(job.id);
            }
        }
        if !tracked.is_empty() {
            groups_of(self.tx)?.track_leases(&tracked)?;
        }
        self.jobs.extend(jobs);
        Ok(())
    }

    /// The next job of `search`, if the claim may take it.
    fn next_of(&mut self, search: &mut LineSearch<'_>) -> Result<Option<JobInLine>> {
        let Ruled { kind, rules, .. } = search.ruled;
        let wanted = self.budget.wanted(kind);
        if wanted == 0 || self.usage.hold_on_name(rules).is_some() {
            return Ok(None);
        }
        let Some(job) = search.peek(self.tx, &mut self.usage, wanted)? else {
            return Ok(None);
        };
        if !self.budget.fits(job.bytes) {
            // No smaller job may pass it.
            self.budget.maxima.fill(0);
            return Ok(None);
        }
        if self.budget.prompt(kind) == 0 && !self.usage.can_reserve(rules, job.group.as_ref()) {
            let index = self.budget.index(kind);
            self.budget.maxima[index] = 0;
            return Ok(None);
        }
        Ok(Some(job))
    }

    fn has_any(&mut self, level: &mut [LineSearch<'_>]) -> Result<bool> {
        for search in level {
            if self.next_of(search)?.is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Chooses jobs of one priority, and leases them. Returns whether any could not be leased, so
    /// that there is room for others.
    fn lease_next(&mut self, level: &mut [LineSearch<'_>]) -> Result<bool> {
        let mut chosen = Vec::new();
        let mut in_turn = VecDeque::from_iter(0..level.len());
        while let Some(index) = in_turn.pop_front() {
            let Some(job) = self.next_of(&mut level[index])? else {
                continue;
            };
            let (taker, job) = match self.longer_waiter(level, index, &job)? {
                Some((other, job)) => {
                    in_turn.retain(|&it| it != other);
                    in_turn.push_front(index);
                    (other, job)
                }
                None => (index, job),
            };
            self.choose(&mut level[taker], &job);
            chosen.push((taker, job));
            in_turn.push_back(taker);
        }
        if chosen.is_empty() {
            return Ok(false);
        }

        let ids = Vec::from_iter(chosen.iter().map(|(_, job)| job.id));
        let leased = self.lease(&ids)?;
        let has_missed = leased.len() < chosen.len();
        let mut leased_ids = leased.iter().map(|it| it.job.id).peekable();
        for (index, job) in chosen {
            if leased_ids.next_if_eq(&job.id).is_none() {
                let search = &mut level[index];
                self.usage
                    .give_back(&search.ruled.rules, job.group.as_ref());
                self.budget.give_back(&search.ruled.kind, job.bytes);
                search.missed(job);
            }
        }
        self.jobs.extend(leased);
        Ok(has_missed)
    }

    /// The line that has waited longest for the group limit that `job` of `level[own]` would use, with
    /// its own job in that group. Taking turns by line alone, one that is busy in other groups would
    /// never come first.
    fn longer_waiter(
        &mut self,
        level: &mut [LineSearch<'_>],
        own: usize,
        job: &JobInLine,
    ) -> Result<Option<(usize, JobInLine)>> {
        if level.len() == 1 {
            return Ok(None);
        }
        let since = |index: usize| level[index].line.waits.get(&job.group).copied();
        let (rules, own_wait) = (&level[own].ruled.rules, since(own).unwrap_or(u64::MAX));
        let waits = (0..level.len()).filter_map(|index| Some((since(index)?, index)));
        let longer = waits.filter(|&(since, index)| {
            since < own_wait
                && self.budget.wanted(&level[index].ruled.kind) > 0
                && rules.shares_group_limit(&level[index].ruled.rules, job.group.as_ref())
        });
        let Some((_, other)) = longer.min() else {
            return Ok(None);
        };
        let next = self.next_of(&mut level[other])?;
        let next = next.filter(|next| next.group == job.group);
        if next.is_none() {
            level[other].line.waits.remove(&job.group);
        }
        Ok(next.map(|next| (other, next)))
    }

    fn choose(&mut self, search: &mut LineSearch<'_>, job: &JobInLine) {
        let Ruled { kind, rules, .. } = search.ruled;
        self.usage.take(rules, job.group.as_ref());
        self.budget.take(kind, job.bytes);
        search.take(job);
        if search.ruled.summary.has_rate {
            let (rules, group) = (Arc::clone(rules), job.group.clone());
            self.permits.insert(job.id, Permit { rules, group });
        }
        *self.changes += 1;
        search.line.served_at = *self.changes;
        self.chosen.push(Freed {
            kind: kind.clone(),
            priority: search.blank.priority,
            group: job.group.clone(),
            due: job.place.due,
            how: How::GivenBack,
        });
    }

    /// Whether the claim would have taken another job of `kind`, had there been one.
    fn has_found_all(&self, kind: &Ruled) -> bool {
        let claim = self.budget.claim;
        claim.lowest_priority() == Priority::Low
            && self.budget.wanted(&kind.kind) > 0
            && self.budget.bytes <= claim.byte_budget() / 2
    }

    /// Stores the permits that were used.
    fn save(self) -> Result<Vec<LeasedJob>> {
        let ttl = self.budget.claim.ttl().get();
        let ends = self.jobs.iter().map(|leased| leased.lease_end);
        let last_start = ends.max().and_then(|end| end.checked_sub(ttl));
        let changes = self
            .usage
            .into_changes(last_start.unwrap_or(Timestamp::MIN));
        if !changes.is_empty() {
            records_of(self.tx)?.apply(&changes)?;
        }
        Ok(self.jobs)
    }
}
