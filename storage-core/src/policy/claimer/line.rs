//! What a claimer remembers of one line: which groups may have due jobs.
//!
//! No index can say that. The line's own has a large group's backlog in front of every other job,
//! and that of the groups has all whose jobs are not yet due. So each job is read once, when it
//! comes due, and its group is noted.
//!
//! A job can enter the line where it has been read already: when it is committed late, put with a
//! past due time, given back, or freed by its ordering key. Four things find it:
//!
//! - a short line is read whole every time;
//! - whoever frees a job notes it;
//! - each look tries the next few groups, in a circle;
//! - polls read each job again after a second, and the whole line again and again at a slow pace.

use std::time::Duration;

use rustc_hash::FxHashMap;

use super::spans::Spans;
use super::turns::{Group, Order, Turns};
use crate::backend::{Found, JobInLine, Part, Place, Probe};
use crate::{Job, Key, Kind, Priority, Timestamp};

/// A line with fewer due jobs is short.
const SHORT: usize = 64;
/// The most jobs that one probe reads.
pub(super) const PAGE: usize = 5000;
const GROUPS_PER_LOOK: usize = 4;

const REVIEW_INTERVAL: Duration = Duration::from_millis(250);
/// The pace of reviews, for each second since the last: a few thousandths of a core.
const REVIEWED_JOBS: usize = PAGE;
const REVIEWED_GROUPS: usize = 250;
/// Most transactions have committed by this long after their puts.
const COMMIT_TIME: Duration = Duration::from_secs(1);
/// Past this many, the followers of ordering keys are left to the reviews.
const MOST_KEYS: usize = 1000;
/// Other workers may take the jobs that a line waits to start, so its waits are forgotten past this.
const MOST_WAITS: usize = 10_000;

/// A job that has come back into line, or has made way for the next of its ordering key.
#[derive(Clone, Debug)]
pub(crate) struct Freed {
    pub(super) kind: Kind,
    pub(super) priority: Priority,
    pub(super) group: Group,
    pub(super) due: i64,
    pub(super) how: How,
}

#[derive(Clone, Debug)]
pub(super) enum How {
    /// It never started.
    GivenBack,
    Rescheduled,
    LeftKey(Key),
}

impl Freed {
    fn new(job: &Job, how: How) -> Self {
        Self {
            kind: job.kind.clone(),
            priority: job.priority,
            group: job.group.clone(),
            due: job.due.as_millis(),
            how,
        }
    }

    pub(crate) fn given_back(job: &Job) -> Self {
        Self::new(job, How::GivenBack)
    }

    pub(crate) fn rescheduled(job: &Job) -> Self {
        Self::new(job, How::Rescheduled)
    }

    /// `None` if `job` has no ordering key.
    pub(crate) fn left(job: &Job) -> Option<Self> {
        Some(Self::new(job, How::LeftKey(job.ordering_key.clone()?)))
    }
}

/// Why a line is read.
#[derive(Clone, Debug)]
pub(super) enum Reading {
    NewJobs,
    NextGroups,
    Follower,
    SecondLook,
    Rescan,
}

#[derive(Debug)]
pub(super) struct Line {
    pub(super) turns: Turns,
    pub(super) ungrouped: Spans,
    /// The jobs before this place have been read. It stays at the start of a short line.
    unread_from: Place,
    second_look_from: Place,
    rescan_from: Place,
    last_group_tried: Option<Key>,
    reviewed_at: Timestamp,
    /// Ordering keys whose next jobs have yet to be looked for.
    freed_keys: Vec<Key>,
    /// The last search met a group that was held back, so the next would find its jobs in front.
    pub(super) is_obstructed: bool,
    /// When a claim last took one of its jobs, in the claimer's count of changes.
    pub(super) served_at: u64,
    /// Since when, by the same count, a limit has held back its next job in each of these groups.
    pub(super) waits: FxHashMap<Group, u64>,
}

impl Line {
    pub(super) fn new(order: Order) -> Self {
        Self {
            turns: Turns::new(order),
            ungrouped: Spans::default(),
            unread_from: Place::FIRST,
            second_look_from: Place::FIRST,
            rescan_from: Place::FIRST,
            last_group_tried: None,
            reviewed_at: Timestamp::MIN,
            freed_keys: Vec::new(),
            is_obstructed: false,
            served_at: 0,
            waits: FxHashMap::default(),
        }
    }

    pub(super) fn is_long(&self) -> bool {
        self.unread_from != Place::FIRST
    }

    pub(super) fn has_freed_keys(&self) -> bool {
        !self.freed_keys.is_empty()
    }

    pub(super) fn forget_freed_keys(&mut self) {
        self.freed_keys.clear();
    }

    /// Makes the next look read the whole line.
    pub(super) fn reread(&mut self) {
        self.unread_from = Place::FIRST;
        self.freed_keys.clear();
    }

    pub(super) fn begin_wait(&mut self, group: &Group, changes: u64) {
        if self.waits.contains_key(group) {
            return;
        }
        if self.waits.len() >= MOST_WAITS {
            self.waits.clear();
        }
        self.waits.insert(group.clone(), changes);
    }

    pub(super) fn note(&mut self, job: &JobInLine) {
        self.note_span(&job.group, job.place, job.place);
    }

    fn note_span(&mut self, group: &Group, from: Place, through: Place) {
        self.turns.note(group, from);
        if group.is_none() {
            self.ungrouped.add(from, through);
        }
    }

    pub(super) fn note_freed(&mut self, job: Freed) {
        let [from, through] = [i64::MIN, i64::MAX].map(|seq| Place { due: job.due, seq });
        match job.how {
            How::GivenBack => {
                self.note_span(&job.group, from, through);
                self.turns.unserved(&job.group, from);
            }
            How::Rescheduled if job.group.is_some() => self.turns.note(&job.group, from),
            How::LeftKey(key) if self.freed_keys.len() < MOST_KEYS => {
                self.freed_keys.push(key);
            }
            How::Rescheduled | How::LeftKey(_) => {}
        }
    }

    /// The probe for the jobs that have come due since the last look. `blank` is for the due ones.
    pub(super) fn new_jobs(&mut self, blank: &Probe) -> (Reading, Probe) {
        // The clock has stepped back.
        if self.unread_from.due > blank.through.due {
            self.unread_from = Place {
                due: blank.through.due,
                ..Place::FIRST
            };
        }
        (Reading::NewJobs, summary(blank, self.unread_from, PAGE))
    }

    pub(super) fn next_groups(&self, blank: &Probe) -> Option<(Reading, Probe)> {
        self.is_long().then(|| self.groups(blank, GROUPS_PER_LOOK))
    }

    fn groups(&self, blank: &Probe, limit: usize) -> (Reading, Probe) {
        let probe = Probe {
            part: Part::GroupsAfter(self.last_group_tried.clone()),
            limit,
            ..blank.clone()
        };
        (Reading::NextGroups, probe)
    }

    pub(super) fn take_followers(&mut self, blank: &Probe) -> Vec<(Reading, Probe)> {
        let probe = |key| Probe {
            part: Part::OrderingKey(key),
            limit: 1,
            ..blank.clone()
        };
        Vec::from_iter(
            self.freed_keys
                .drain(..)
                .map(|key| (Reading::Follower, probe(key))),
        )
    }

    /// The probes that read parts of a long line again, if it is time for that.
    pub(super) fn review(&mut self, blank: &Probe, now: Timestamp) -> Vec<(Reading, Probe)> {
        let elapsed = now.since(self.reviewed_at).max(self.reviewed_at.since(now));
        if !self.is_long() || elapsed < REVIEW_INTERVAL {
            return Vec::new();
        }
        self.reviewed_at = now;
        let share = |pace: usize| (pace as f64 * elapsed.as_secs_f64().min(1.0)) as usize;
        let ago = |time| Place::start_of(now.checked_sub(time).unwrap_or(Timestamp::MIN));

        // What it cannot keep up with is left to the rescan.
        let from = self.second_look_from.max(ago(elapsed + 2 * COMMIT_TIME));
        let mut second_look = summary(blank, from, share(REVIEWED_JOBS));
        second_look.through = ago(COMMIT_TIME);
        let rescan = summary(blank, self.rescan_from, share(REVIEWED_JOBS));
        vec![
            self.groups(blank, share(REVIEWED_GROUPS)),
            (Reading::SecondLook, second_look),
            (Reading::Rescan, rescan),
        ]
    }

    /// Takes in the answer to a probe that this line asked for.
    pub(super) fn learn(&mut self, reading: &Reading, probe: &Probe, found: &Found) {
        let Some(last) = found.jobs.last() else {
            return self.reached_end(reading, probe, found);
        };
        let is_due = |job: &&JobInLine| job.place <= probe.through;
        for job in found.jobs.iter().filter(is_due) {
            let through = if probe.part == Part::Summary {
                last
            } else {
                job
            };
            self.note_span(&job.group, job.place, through.place);
        }
        match reading {
            Reading::NewJobs => self.unread_from = last.place.next(),
            Reading::NextGroups => self.last_group_tried.clone_from(&last.group),
            Reading::SecondLook => self.second_look_from = last.place.next(),
            Reading::Rescan => self.rescan_from = last.place.next(),
            Reading::Follower => {}
        }
        if found.count < probe.limit {
            self.reached_end(reading, probe, found);
        }
    }

    fn reached_end(&mut self, reading: &Reading, probe: &Probe, found: &Found) {
        match reading {
            Reading::NextGroups => self.last_group_tried = None,
            Reading::Rescan => self.rescan_from = Place::FIRST,
            Reading::NewJobs | Reading::SecondLook | Reading::Follower => {}
        }
        let was_whole = matches!(reading, Reading::NewJobs | Reading::Rescan);
        if was_whole && probe.from == Place::FIRST && found.count < SHORT {
            self.reread();
        }
    }
}

fn summary(blank: &Probe, from: Place, limit: usize) -> Probe {
    Probe {
        part: Part::Summary,
        from,
        limit,
        ..blank.clone()
    }
}
