//! The store's contents. Its maps share structure, so a snapshot copies nothing.

use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use storage_core::backend::history::Lapse;
use storage_core::backend::{Hold, IdParts, IdSource, KeySpace, Position, Record, RecordKey};
use storage_core::{
    DeadLetter, ErrorText, Job, JobId, JobState, Key, Kind, Lease, LeasedJob, Name, Priority,
    Result, Timestamp, Token,
};

use crate::history::History;

#[derive(Clone, Debug, Default)]
pub(crate) struct State {
    /// An id starts with its creation time, so this is also the order of the listing.
    pub(crate) jobs: OrdMap<JobId, Entry>,
    /// For each kind, the jobs that are not blocked.
    pub(crate) lines: OrdMap<Kind, OrdSet<Place>>,
    /// The same for each kind, priority and group, without the leased jobs. No key's group is
    /// `None`; that is where a search starts.
    pub(crate) groups: OrdMap<(Kind, Priority, Option<Key>), OrdSet<Place>>,
    /// For each ordering key, its jobs in put order.
    chains: OrdMap<Key, OrdMap<u64, JobId>>,
    pub(crate) dead: OrdMap<Position, Arc<DeadLetter>>,
    /// Where each dead job is in `dead`.
    pub(crate) dead_jobs: OrdMap<JobId, Position>,
    pub(crate) keys: OrdMap<(KeySpace, Key), (JobId, Vec<u8>)>,
    pub(crate) keys_by_age: OrdMap<(KeySpace, Timestamp, JobId), Key>,
    pub(crate) pages: OrdMap<JobId, imbl::Vector<Arc<[u8]>>>,
    pub(crate) paused: OrdSet<Name>,
    pub(crate) records: OrdMap<RecordKey, Record>,
    pub(crate) expiries: OrdSet<(Timestamp, RecordKey)>,
    pub(crate) history: History,
    last_seq: u64,
    pub(crate) last_id_head: i64,
}

/// A queued job. What changes often is kept beside the job, so that its payload is never copied.
#[derive(Clone, Debug)]
pub(crate) struct Entry {
    /// Its `due`, `attempts`, `lapses` and `last_error` are out of date; see [`Entry::job`].
    pub(crate) content: Arc<Job>,
    pub(crate) seq: u64,
    /// An older job has its ordering key.
    pub(crate) blocked: bool,
    pub(crate) hold: Hold,
    pub(crate) lease: Option<(Token, Timestamp)>,
    pub(crate) due: Timestamp,
    pub(crate) attempts: u32,
    pub(crate) lapses: u32,
    pub(crate) last_error: Option<ErrorText>,
}

/// Where a job stands in its kind's line.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Place {
    /// The priority, or `None` for a job with a token.
    pub(crate) lane: Option<Priority>,
    /// When a claim can take it: its due time, or its lease end.
    pub(crate) at: Timestamp,
    pub(crate) seq: u64,
    pub(crate) id: JobId,
}

impl Entry {
    pub(crate) fn job(&self) -> Job {
        let mut job = Job::clone(&self.content);
        (job.due, job.attempts, job.lapses) = (self.due, self.attempts, self.lapses);
        job.last_error.clone_from(&self.last_error);
        job
    }

    pub(crate) fn lease_end(&self) -> Option<Timestamp> {
        self.lease.map(|(_, end)| end)
    }

    /// What the history is told if its lease is ended as lapsed.
    pub(crate) fn lapse(&self) -> Option<Lapse> {
        Some(Lapse::of(&self.content, self.lease?))
    }

    pub(crate) fn state(&self, now: Timestamp) -> JobState {
        JobState::at(now, self.lease_end(), self.is_blocked(), self.due)
    }

    fn is_blocked(&self) -> bool {
        self.blocked || self.hold != Hold::None
    }

    pub(crate) fn place(&self) -> Option<Place> {
        let lane = self.lease.is_none().then_some(self.content.priority);
        let at = self.lease_end().unwrap_or(self.due);
        (!self.is_blocked()).then_some(Place {
            lane,
            at,
            seq: self.seq,
            id: self.content.id,
        })
    }
}

impl State {
    /// `count` new ids that carry the time `now`.
    pub(crate) fn new_ids(&mut self, now: Timestamp, count: usize) -> Result<Vec<u128>> {
        let mut source = IdSource::new(now)?;
        source.resume_after(self.last_id_head);
        let ids: Vec<_> = (0..count).map(|_| source.make()).collect();
        self.last_id_head = ids.last().map_or(self.last_id_head, |id| id.head);
        Ok(ids.into_iter().map(IdParts::join).collect())
    }

    /// Adds `job` with no history, last in put order and in its ordering key.
    pub(crate) fn enqueue(&mut self, job: Job, hold: Hold) {
        self.last_seq += 1;
        let blocked = job.ordering_key.as_ref().is_some_and(|key| {
            let chain = self.chains.entry(key.clone()).or_default();
            chain.insert(self.last_seq, job.id);
            chain.len() > 1
        });
        let entry = Entry {
            seq: self.last_seq,
            blocked,
            hold,
            lease: None,
            due: job.due,
            attempts: 0,
            lapses: 0,
            last_error: None,
            content: Arc::new(job),
        };
        self.relocate(&entry.content, None, entry.place());
        self.jobs.insert(entry.content.id, entry);
    }

    /// Changes the job `id`, and moves it in its line to match.
    pub(crate) fn update(&mut self, id: JobId, change: impl FnOnce(&mut Entry)) -> Option<&Entry> {
        let entry = self.jobs.get_mut(&id)?;
        let from = entry.place();
        change(entry);
        let (job, to) = (Arc::clone(&entry.content), entry.place());
        self.relocate(&job, from, to);
        self.jobs.get(&id)
    }

    fn relocate(&mut self, job: &Job, from: Option<Place>, to: Option<Place>) {
        relocate(&mut self.lines, &job.kind, from, to);
        if job.group.is_some() {
            let [from, to] = [from, to].map(|place| place.filter(|it| it.lane.is_some()));
            let key = (job.kind.clone(), job.priority, job.group.clone());
            relocate(&mut self.groups, &key, from, to);
        }
    }

    /// Leases the job `id`, which must be available.
    pub(crate) fn lease(&mut self, id: JobId, token: Token, end: Timestamp) -> Option<LeasedJob> {
        let entry = self.update(id, |entry| {
            // Counted now, not at failure: a job that kills its worker never reports back.
            let count = if entry.lease.is_some() {
                &mut entry.lapses
            } else {
                &mut entry.attempts
            };
            *count = count.saturating_add(1);
            entry.lease = Some((token, end));
        })?;
        Some(LeasedJob::new(entry.job(), token, end))
    }

    /// The oldest job of an ordering key.
    pub(crate) fn head_of(&self, key: &Key) -> Option<&Entry> {
        self.jobs.get(&self.chains.get(key)?.get_min()?.1)
    }

    /// Takes the job `id` out of the queue, and lets the next of its ordering key go.
    pub(crate) fn dequeue(&mut self, id: JobId) -> Option<Entry> {
        let entry = self.jobs.remove(&id)?;
        self.relocate(&entry.content, entry.place(), None);
        if let Some(key) = &entry.content.ordering_key
            && let Some(chain) = self.chains.get_mut(key)
        {
            chain.remove(&entry.seq);
            match chain.get_min().map(|&(_, head)| head) {
                Some(head) => drop(self.update(head, |head| head.blocked = false)),
                None => drop(self.chains.remove(key)),
            }
        }
        Some(entry)
    }

    /// Takes the job `id` out for good.
    pub(crate) fn delete(&mut self, id: JobId) {
        self.dequeue(id);
        self.pages.remove(&id);
    }

    pub(crate) fn holds(&self, lease: &Lease) -> bool {
        let held = self.jobs.get(&lease.job).and_then(|entry| entry.lease);
        held.is_some_and(|(token, _)| token == lease.token)
    }

    /// The places in one lane of `kind`, earliest first; none while it is paused.
    pub(crate) fn lane(&self, kind: &Kind, lane: Option<Priority>) -> impl Iterator<Item = &Place> {
        let line = self
            .lines
            .get(kind)
            .filter(|_| !self.paused.contains(kind.name()));
        let start = Place {
            lane,
            at: Timestamp::MIN,
            id: JobId::from_u128(0),
            seq: 0,
        };
        line.into_iter()
            .flat_map(move |line| line.range(start..))
            .take_while(move |p| p.lane == lane)
    }
}

fn relocate<K: Ord + Clone>(
    lines: &mut OrdMap<K, OrdSet<Place>>,
    key: &K,
    from: Option<Place>,
    to: Option<Place>,
) {
    if !lines.contains_key(key) {
        lines.insert(key.clone(), OrdSet::new());
    }
    let Some(line) = lines.get_mut(key) else {
        return;
    };
    if let Some(from) = from {
        line.remove(&from);
    }
    line.extend(to);
    if line.is_empty() {
        lines.remove(key);
    }
}
