//! Counts of what a store holds.

use std::collections::BTreeMap;

use crate::{JobState, Key, Kind, Limit, Name, Timestamp};

/// How many jobs are in each state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counts {
    /// See [`JobState::Available`].
    pub available: u64,
    /// See [`JobState::Scheduled`].
    pub scheduled: u64,
    /// See [`JobState::Blocked`].
    pub blocked: u64,
    /// See [`JobState::Processing`].
    pub processing: u64,
    /// Dead letters.
    pub dead: u64,
}

impl Counts {
    /// The jobs in the queue, which leaves out the dead.
    pub fn total(&self) -> u64 {
        self.available + self.scheduled + self.blocked + self.processing
    }

    pub(crate) fn of(&mut self, state: JobState) -> &mut u64 {
        match state {
            JobState::Processing => &mut self.processing,
            JobState::Blocked => &mut self.blocked,
            JobState::Scheduled => &mut self.scheduled,
            JobState::Available => &mut self.available,
        }
    }
}

/// The jobs of one kind.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct KindStats {
    /// How many are in each state.
    pub counts: Counts,
    /// How many of the blocked jobs are [stopped](crate::Blocker::Stopped), and need an operator.
    pub stopped: u64,
    /// Whether the kind's name is paused.
    pub paused: bool,
    /// The earliest due time of an available job. If it is long ago, work is stuck.
    pub oldest_available: Option<Timestamp>,
    /// What keeps its available jobs, or some of the first of them, from starting. Only
    /// [`Outbox::stats`](crate::Outbox::stats) fills it in.
    pub held_by: Option<Limit>,
}

/// The jobs of one group.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupStats {
    /// The group; `None` for the jobs that have none.
    pub group: Option<Key>,
    /// How many are in each state.
    pub counts: Counts,
    /// The earliest due time of an available job.
    pub oldest_available: Option<Timestamp>,
    /// What keeps its available jobs, or those of one of their names, from starting.
    pub held_by: Option<Limit>,
}

/// Exact counts, from one snapshot and one reading of the clock.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// The store's time when it counted.
    pub observed_at: Timestamp,
    /// The sums over all kinds.
    pub counts: Counts,
    /// Every kind that has a job or a dead letter.
    pub kinds: BTreeMap<Kind, KindStats>,
    /// Every paused name, sorted, whether or not it has jobs.
    pub paused: Vec<Name>,
    /// How many available jobs of each name each limit holds back. Only
    /// [`Outbox::stats`](crate::Outbox::stats) fills in this and the next.
    pub held: BTreeMap<(Name, Limit), u64>,
    /// How many live workers claim each kind that has jobs or a listed worker. `None` if the
    /// outbox can have no list of workers.
    pub live_workers: Option<BTreeMap<Kind, usize>>,
}

impl Stats {
    /// Stats with nothing counted yet, for a backend to add to.
    pub fn new(observed_at: Timestamp, mut paused: Vec<Name>) -> Self {
        paused.sort();
        Self {
            observed_at,
            counts: Counts::default(),
            kinds: BTreeMap::new(),
            paused,
            held: BTreeMap::new(),
            live_workers: None,
        }
    }

    /// The kinds that have available jobs, and no live worker that is listed.
    pub fn unattended(&self) -> impl Iterator<Item = &Kind> {
        let has_no_worker = |kind: &&Kind| {
            let workers = self.live_workers.as_ref();
            workers.is_some_and(|workers| workers.get(kind).is_none_or(|&live| live == 0))
        };
        let waiting = self.kinds.iter().filter(|(_, it)| it.counts.available > 0);
        waiting.map(|(kind, _)| kind).filter(has_no_worker)
    }

    /// Counts `jobs` more jobs of `kind` in `state`, the earliest of them due at `earliest_due`.
    pub fn add(&mut self, kind: &Kind, state: JobState, jobs: u64, earliest_due: Timestamp) {
        if jobs == 0 {
            return;
        }
        *self.counts.of(state) += jobs;
        let entry = self.entry(kind);
        *entry.counts.of(state) += jobs;
        if state == JobState::Available {
            let oldest = entry.oldest_available.get_or_insert(earliest_due);
            *oldest = earliest_due.min(*oldest);
        }
    }

    /// Counts `jobs` more [stopped](crate::Blocker::Stopped) jobs of `kind`, as blocked too.
    pub fn add_stopped(&mut self, kind: &Kind, jobs: u64) {
        if jobs > 0 {
            self.add(kind, JobState::Blocked, jobs, Timestamp::MAX);
            self.entry(kind).stopped += jobs;
        }
    }

    /// Counts `letters` more dead letters of `kind`.
    pub fn add_dead(&mut self, kind: &Kind, letters: u64) {
        if letters > 0 {
            self.counts.dead += letters;
            self.entry(kind).counts.dead += letters;
        }
    }

    fn entry(&mut self, kind: &Kind) -> &mut KindStats {
        self.kinds.entry(kind.clone()).or_insert_with(|| KindStats {
            paused: self.paused.binary_search(kind.name()).is_ok(),
            ..KindStats::default()
        })
    }
}
