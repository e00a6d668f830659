//! Finding the next job that may start in one line, within one transaction.
//!
//! A search begins at the front of the line. If the policy is fair, or many jobs there are held
//! back, it goes group by group instead.

use std::collections::VecDeque;

use rustc_hash::{FxHashMap, FxHashSet};

use super::Ruled;
use super::line::{Line, PAGE, Reading};
use super::turns::{Group, Order};
use crate::backend::{Found, JobInLine, Part, Place, Probe};
use crate::policy::usage::Usage;
use crate::store::groups::read_groups_of;
use crate::{Error, ErrorKind, Inspect, JobId, Kind, Limit, Priority, Result, Timestamp};

/// The most held-back jobs that a search passes over at the front.
const MOST_PASSED: usize = 32;
/// The most groups that are probed at a time, unless more jobs than that are wanted.
const WIDEST: usize = 256;
/// After so many pages of jobs or of groups a search stops, so that no transaction is long.
const MOST_PAGES: usize = 4;

/// The next jobs of a part of the line.
#[derive(Debug)]
struct Buffer {
    jobs: VecDeque<JobInLine>,
    /// Where the next probe starts; `None` when there is no more.
    rest_from: Option<Place>,
    last_limit: usize,
}

impl Default for Buffer {
    fn default() -> Self {
        Self {
            jobs: VecDeque::new(),
            rest_from: Some(Place::FIRST),
            last_limit: 0,
        }
    }
}

impl Buffer {
    /// Where to probe from, if it is empty and there may be more.
    fn needs_from(&self) -> Option<Place> {
        self.rest_from.filter(|_| self.jobs.is_empty())
    }

    fn is_spent(&self) -> bool {
        self.jobs.is_empty() && self.rest_from.is_none()
    }

    fn fill(&mut self, found: Found, limit: usize) {
        let last = found.jobs.last().filter(|_| found.count >= limit);
        (self.rest_from, self.last_limit) = (last.map(|job| job.place.next()), limit);
        self.jobs.extend(found.jobs);
    }
}

/// How new the transaction's view is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum View {
    /// A group in which it sees no job has none.
    Current,
    MaybeOld,
}

#[derive(Debug)]
pub(super) struct LineSearch<'a> {
    pub(super) ruled: &'a Ruled,
    pub(super) line: Line,
    /// For every due job of the line. Each probe is a narrower copy.
    pub(super) blank: Probe,
    view: View,
    /// The claimer's count of changes when it began.
    changes: u64,
    /// `None` once it goes by group.
    front: Option<Buffer>,
    passed: usize,
    groups: FxHashMap<Group, Buffer>,
    groups_at_a_time: usize,
    /// Groups that are out of the way for this search alone.
    set_aside: Vec<Group>,
    taken: FxHashSet<JobId>,
    has_unread: bool,
    pages: usize,
    /// It never stops short.
    pub(super) is_exhaustive: bool,
    /// Jobs that were taken and could not be leased. They are still in line.
    missed: Vec<JobInLine>,
    /// When the first of the limits ends that it has met.
    pub(super) held_until: Option<Timestamp>,
    /// Jobs that must be leased, so that the backend buries them.
    pub(super) damaged: Vec<JobId>,
}

/// A probe, and what its answer is for: the line's memory, or else the front.
pub(super) type Question = (Option<Reading>, Probe);

pub(super) fn due_jobs(kind: &Kind, priority: Priority, now: Timestamp) -> Probe {
    Probe {
        through: Place::end_of(now),
        ..Probe::new(kind.clone(), priority, Part::All, 1)
    }
}

pub(super) fn ask<T: Inspect + ?Sized>(tx: &mut T, probes: &[Probe]) -> Result<Vec<Found>> {
    if probes.is_empty() {
        return Ok(Vec::new());
    }
    let answers = read_groups_of(tx)?.probe(probes)?;
    if answers.len() != probes.len() {
        let (given, asked) = (answers.len(), probes.len());
        let message = format!("the backend gave {given} answers for {asked} probes");
        return Err(Error::new(ErrorKind::Other, message));
    }
    Ok(answers)
}

/// Asks the questions of all `searches` in one call.
pub(super) fn ask_each<'a, T: Inspect + ?Sized>(
    tx: &mut T,
    searches: &mut [LineSearch<'a>],
    usage: &mut Usage,
    mut questions_of: impl FnMut(&mut LineSearch<'a>) -> Vec<Question>,
) -> Result<()> {
    let (mut purposes, mut probes) = (Vec::new(), Vec::new());
    for (index, search) in searches.iter_mut().enumerate() {
        for (reading, probe) in questions_of(search) {
            purposes.push((index, reading));
            probes.push(probe);
        }
    }
    let answers = ask(tx, &probes)?.into_iter().zip(&probes);
    for ((index, reading), (found, probe)) in purposes.into_iter().zip(answers) {
        searches[index].learn(reading, probe, found);
    }
    let groups = searches.iter().flat_map(|search| {
        let jobs = search.front.iter().flat_map(|front| &front.jobs);
        jobs.map(|job| (&*search.ruled.rules, job.group.as_ref()))
    });
    usage.load_groups(tx, groups)
}

pub(super) fn for_memory(readings: impl IntoIterator<Item = (Reading, Probe)>) -> Vec<Question> {
    Vec::from_iter(readings.into_iter().map(|(why, probe)| (Some(why), probe)))
}

impl<'a> LineSearch<'a> {
    pub(super) fn new(
        ruled: &'a Ruled,
        priority: Priority,
        remembered: Option<Line>,
        view: View,
        changes: u64,
        now: Timestamp,
    ) -> Self {
        let order = match ruled.rules.is_fair() {
            true => Order::Fair,
            false => Order::Oldest,
        };
        let line = remembered.filter(|line| line.turns.order() == order);
        let mut line = line.unwrap_or_else(|| Line::new(order));
        line.turns.wake(now);
        if line.turns.is_empty() && view == View::Current {
            line.reread();
        }
        let by_group = order == Order::Fair || (line.is_obstructed && ruled.summary.goes_by_group);
        Self {
            blank: due_jobs(&ruled.kind, priority, now),
            ruled,
            line,
            view,
            changes,
            front: (!by_group).then(Buffer::default),
            passed: 0,
            groups: FxHashMap::default(),
            groups_at_a_time: 0,
            set_aside: Vec::new(),
            taken: FxHashSet::default(),
            has_unread: true,
            pages: 0,
            is_exhaustive: false,
            missed: Vec::new(),
            held_until: None,
            damaged: Vec::new(),
        }
    }

    /// What it must know before it can name any of `wanted` jobs.
    pub(super) fn first_questions(&mut self, wanted: usize) -> Vec<Question> {
        let Some(front) = &self.front else {
            let new_jobs = self.line.new_jobs(&self.blank);
            return for_memory(
                self.line
                    .next_groups(&self.blank)
                    .into_iter()
                    .chain([new_jobs]),
            );
        };
        let limit = match front.last_limit {
            0 => wanted,
            _ => wanted + MOST_PASSED,
        };
        let probe = |from| Probe {
            from,
            limit,
            ..self.blank.clone()
        };
        Vec::from_iter(front.needs_from().map(|from| (None, probe(from))))
    }

    fn learn(&mut self, reading: Option<Reading>, probe: &Probe, found: Found) {
        let Some(reading) = reading else {
            return self.front.get_or_insert_default().fill(found, probe.limit);
        };
        if let Reading::NewJobs = reading {
            self.has_unread = found.count >= probe.limit;
            self.pages += usize::from(self.has_unread);
        }
        let damaged = found.jobs.iter().filter(|job| job.is_damaged);
        let damaged = damaged.filter(|job| job.place <= probe.through);
        self.damaged.extend(damaged.map(|job| job.id));
        self.line.learn(&reading, probe, &found);
    }

    /// It has stopped short, and the next search will go on from there.
    pub(super) fn is_behind(&self) -> bool {
        self.pages >= MOST_PAGES && !self.is_exhaustive
    }

    /// The next job that no group limit holds back. `wanted` is how many may yet be taken.
    pub(super) fn peek<T: Inspect + ?Sized>(
        &mut self,
        tx: &mut T,
        usage: &mut Usage,
        wanted: usize,
    ) -> Result<Option<JobInLine>> {
        while let Some(front) = &mut self.front {
            let Some(job) = front.jobs.front() else {
                if front.is_spent() {
                    return Ok(None);
                }
                self.ask_first(tx, usage, wanted)?;
                continue;
            };
            let Some(hold) = usage.hold_on_group(&self.ruled.rules, job.group.as_ref()) else {
                return Ok(Some(job.clone()));
            };
            self.line.begin_wait(&job.group, self.changes);
            front.jobs.pop_front();
            self.note_held(hold.until);
            self.passed += 1;
            if self.passed > MOST_PASSED {
                self.front = None;
            }
        }
        self.peek_by_group(tx, usage, wanted)
    }

    fn ask_first<T: Inspect + ?Sized>(
        &mut self,
        tx: &mut T,
        usage: &mut Usage,
        wanted: usize,
    ) -> Result<()> {
        let alone = std::slice::from_mut(self);
        ask_each(tx, alone, usage, |search| search.first_questions(wanted))
    }

    fn note_held(&mut self, until: Timestamp) {
        self.held_until = Some(self.held_until.map_or(until, |first| first.min(until)));
    }

    fn peek_by_group<T: Inspect + ?Sized>(
        &mut self,
        tx: &mut T,
        usage: &mut Usage,
        wanted: usize,
    ) -> Result<Option<JobInLine>> {
        while !self.is_behind() {
            // Until all is read, a group whose turn it is may not be known.
            if self.has_unread {
                self.ask_first(tx, usage, wanted)?;
                continue;
            }
            let Some(group) = self.line.turns.iter().next().cloned() else {
                break;
            };
            if let Some(hold) = usage.hold_on_group(&self.ruled.rules, group.as_ref()) {
                self.line.begin_wait(&group, self.changes);
                self.note_held(hold.until);
                match hold.limit {
                    // Any worker may free a slot at any time.
                    Limit::GroupConcurrency => self.put_aside(group),
                    _ => self.line.turns.set_sleep(&group, Some(hold.until)),
                }
                continue;
            }
            let buffer = self.groups.entry(group.clone()).or_default();
            match buffer.jobs.front() {
                None if buffer.is_spent() => self.forget(group),
                None => self.probe_groups(tx, usage, wanted)?,
                Some(job) if self.taken.contains(&job.id) => drop(buffer.jobs.pop_front()),
                Some(job) if self.line.turns.correct(&group, job.place) => {}
                Some(job) => return Ok(Some(job.clone())),
            }
        }
        Ok(None)
    }

    fn put_aside(&mut self, group: Group) {
        self.line.turns.set_sleep(&group, Some(Timestamp::MAX));
        self.set_aside.push(group);
    }

    fn forget(&mut self, group: Group) {
        if self.view == View::MaybeOld {
            return self.put_aside(group);
        }
        if group.is_none() {
            self.line.ungrouped.drop_before(Place::LAST);
        }
        self.line.turns.forget(&group);
    }

    /// Fills the buffers of the groups that are next in turn.
    fn probe_groups<T: Inspect + ?Sized>(
        &mut self,
        tx: &mut T,
        usage: &mut Usage,
        wanted: usize,
    ) -> Result<()> {
        let rules = &*self.ruled.rules;
        self.groups_at_a_time = wanted.max(WIDEST.min(2 * self.groups_at_a_time));
        let next = Vec::from_iter(self.line.turns.iter().take(self.groups_at_a_time).cloned());
        usage.load_groups(tx, next.iter().map(|group| (rules, group.as_ref())))?;
        if self.view == View::Current {
            self.pages = self.pages.max(self.groups.len() / PAGE);
        }

        // One more than its share shows whether a group has more, and where.
        let share = wanted.div_ceil(next.len().max(1)) + 1;
        let (mut groups, mut probes) = (Vec::new(), Vec::new());
        for group in next {
            let buffer = self.groups.entry(group.clone()).or_default();
            let is_held = usage.hold_on_group(rules, group.as_ref()).is_some();
            let Some(from) = buffer.needs_from().filter(|_| !is_held) else {
                continue;
            };
            let limit = share.max(2 * buffer.last_limit);
            match group {
                None => self.probe_ungrouped(tx, from, limit)?,
                Some(key) => {
                    probes.push(Probe {
                        part: Part::Group(key.clone()),
                        from,
                        limit,
                        ..self.blank.clone()
                    });
                    groups.push(Some(key));
                }
            }
        }
        for ((group, probe), found) in groups.into_iter().zip(&probes).zip(ask(tx, &probes)?) {
            self.groups
                .entry(group)
                .or_default()
                .fill(found, probe.limit);
        }
        Ok(())
    }

    fn probe_ungrouped<T: Inspect + ?Sized>(
        &mut self,
        tx: &mut T,
        from: Place,
        limit: usize,
    ) -> Result<()> {
        let probe = |(from, through): (Place, Place)| Probe {
            part: Part::Ungrouped,
            from,
            through: through.min(self.blank.through),
            limit,
            ..self.blank.clone()
        };
        let spans = self.line.ungrouped.from(from);
        let spans = spans.take_while(|&(from, _)| from <= self.blank.through);
        let probes = Vec::from_iter(spans.take(limit.min(8)).map(probe));

        let buffer = self.groups.entry(None).or_default();
        buffer.rest_from = None;
        for (probe, found) in probes.iter().zip(ask(tx, &probes)?) {
            buffer.fill(found, limit);
            if buffer.rest_from.is_some() {
                break;
            }
            buffer.rest_from = Some(probe.through.next());
        }
        let first = buffer.jobs.front().map(|job| job.place);
        if let (View::Current, Some(first)) = (self.view, first.or(buffer.rest_from)) {
            self.line.ungrouped.drop_before(first);
        }
        Ok(())
    }

    /// Takes `job`, which the last [`peek`](Self::peek) gave.
    pub(super) fn take(&mut self, job: &JobInLine) {
        self.taken.insert(job.id);
        self.line.waits.remove(&job.group);
        if let Some(front) = &mut self.front {
            front.jobs.pop_front();
            return;
        }
        let buffer = self.groups.entry(job.group.clone()).or_default();
        buffer.jobs.pop_front();
        let next = buffer.jobs.front().map(|job| job.place);
        match next.or(buffer.rest_from) {
            Some(next) => self.line.turns.served(&job.group, next),
            None => self.forget(job.group.clone()),
        }
    }

    /// A job that was taken could not be leased, so its group may have room after all.
    pub(super) fn missed(&mut self, job: JobInLine) {
        self.line.turns.set_sleep(&job.group, None);
        self.missed.push(job);
    }

    /// What to remember for the next search.
    pub(super) fn finish(mut self) -> Line {
        for group in &self.set_aside {
            self.line.turns.set_sleep(group, None);
        }
        for job in self.missed.iter().filter(|_| self.front.is_none()) {
            self.line.note(job);
        }
        let has_held = self.held_until.is_some() || self.line.turns.first_wake().is_some();
        self.line.is_obstructed = self.front.is_none() && has_held;
        self.line
    }
}
