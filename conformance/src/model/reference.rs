//! The specification: what every call does, with no index and no cache.
//!
//! It is pure. A backend chooses ids and tokens, so they are arguments here, and a rollback is a
//! return to a clone. It takes only data types from `storage-core`, and none of the
//! helpers that backends share, so that a mistake in one of those shows too.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use storage_core::backend::{CheckedEvent, CheckedJob, KeySpace, KeySweep, Position, Scan, Sweep};
use storage_core::{
    Cancelled, Claim, Counts, DeadFilter, DeadLetter, DeadLetterId, ErrorKind, Fenced, Job,
    JobFilter, JobId, JobState, Key, Kind, Lease, LeasedJob, Name, Priority, QueuedJob, RanNow,
    Receipt, Stats, Timestamp, Token, Verdict, When,
};

#[derive(Clone, Debug)]
pub(super) struct Model {
    pub(super) now: Timestamp,
    /// In put order.
    pub(super) queue: Vec<Queued>,
    /// By time of death, then in order of death.
    pub(super) dead: Vec<DeadLetter>,
    pub(super) paused: BTreeSet<Name>,
    keys: BTreeMap<(KeySpace, Key), FirstPut>,
    pages: BTreeMap<JobId, VecDeque<Vec<u8>>>,
}

#[derive(Clone, Debug)]
pub(super) struct Queued {
    pub(super) job: Job,
    /// Both stay after the lease runs out, until the job is settled or taken over.
    pub(super) token: Option<Token>,
    pub(super) lease_end: Option<Timestamp>,
}

#[derive(Clone, Debug)]
struct FirstPut {
    job: JobId,
    at: Timestamp,
    content: Content,
}

/// What two puts of one unique key must agree on.
#[derive(Clone, Debug, PartialEq)]
struct Content {
    kind: Kind,
    payload: Vec<u8>,
    ordering_key: Option<Key>,
    instant: Option<Timestamp>,
    event: Option<EventContent>,
}

/// An event's priority and pages of targets.
type EventContent = (Priority, Vec<Vec<u8>>);

impl Model {
    pub(super) fn new(now: Timestamp) -> Self {
        Self {
            now,
            queue: Vec::new(),
            dead: Vec::new(),
            paused: BTreeSet::new(),
            keys: BTreeMap::new(),
            pages: BTreeMap::new(),
        }
    }

    fn time(&self, when: When) -> Timestamp {
        match when {
            When::At(time) => time,
            When::After(delay) => self.now.saturating_add(delay),
        }
    }

    pub(super) fn find(&self, id: JobId) -> Option<usize> {
        self.queue.iter().position(|row| row.job.id == id)
    }

    /// The fence: the token decides, and the clock does not.
    pub(super) fn held(&self, lease: Lease) -> Option<usize> {
        self.find(lease.job)
            .filter(|&index| self.queue[index].token == Some(lease.token))
    }

    /// Every job with its state, in put order.
    pub(super) fn rows(&self) -> impl Iterator<Item = (&Queued, JobState)> {
        let mut older_keys = BTreeSet::new();
        self.queue.iter().map(move |row| {
            let key = row.job.ordering_key.as_ref();
            let is_head = key.is_none_or(|key| older_keys.insert(key));
            let state = if self.is_running(row) {
                JobState::Processing
            } else if !is_head {
                JobState::Blocked
            } else if row.job.due > self.now {
                JobState::Scheduled
            } else {
                JobState::Available
            };
            (row, state)
        })
    }

    pub(super) fn is_running(&self, row: &Queued) -> bool {
        row.lease_end.is_some_and(|end| end > self.now)
    }

    /// The jobs that only time keeps from a claim, each with the time from which it can be taken.
    pub(super) fn unhindered(&self) -> impl Iterator<Item = (&Queued, Timestamp)> {
        self.rows()
            .filter(|(_, state)| *state != JobState::Blocked)
            .filter(|(row, _)| !self.paused.contains(row.job.kind.name()))
            .map(|(row, _)| (row, row.lease_end.unwrap_or(row.job.due)))
    }

    fn enqueue(&mut self, job: Job) {
        self.queue.push(Queued {
            job,
            token: None,
            lease_end: None,
        });
    }

    /// A batch is its puts in sequence, or nothing.
    pub(super) fn insert(
        &mut self,
        jobs: &[CheckedJob],
        ids: &[JobId],
    ) -> Result<Vec<Receipt>, ErrorKind> {
        let (length, keys) = (self.queue.len(), self.keys.clone());
        let receipts = jobs.iter().zip(ids);
        let receipts: Result<_, _> = receipts.map(|(job, &id)| self.put(job, None, id)).collect();
        if receipts.is_err() {
            self.queue.truncate(length);
            self.keys = keys;
        }
        receipts
    }

    pub(super) fn insert_event(
        &mut self,
        event: &CheckedEvent,
        id: JobId,
    ) -> Result<Receipt, ErrorKind> {
        let content = (event.job.priority, event.pages.clone());
        let receipt = self.put(&event.job, Some(content), id)?;
        if receipt.created {
            self.pages.insert(id, event.pages.clone().into());
        }
        Ok(receipt)
    }

    fn put(
        &mut self,
        new: &CheckedJob,
        event: Option<EventContent>,
        id: JobId,
    ) -> Result<Receipt, ErrorKind> {
        if let Some(unique) = &new.unique {
            let content = Content {
                kind: new.kind.clone(),
                payload: new.payload.clone(),
                ordering_key: new.ordering_key.clone(),
                instant: matches!(new.due, When::At(_)).then(|| self.time(new.due)),
                event,
            };
            let (key, job, at) = ((unique.space, unique.key.clone()), id, self.now);
            match self.keys.get(&key) {
                Some(first) if first.content == content => return Ok(Receipt::repeated(first.job)),
                Some(_) => return Err(ErrorKind::Conflict),
                None => self.keys.insert(key, FirstPut { job, at, content }),
            };
        }
        let mut job = Job::new(id, new.kind.clone(), new.payload.clone(), self.now);
        job.headers = new.headers.clone();
        job.priority = new.priority;
        job.ordering_key = new.ordering_key.clone();
        job.group = new.group.clone();
        job.due = self.time(new.due);
        self.enqueue(job);
        Ok(Receipt::created(id))
    }

    pub(super) fn take_page(&mut self, job: JobId) -> Option<Vec<u8>> {
        self.pages.get_mut(&job)?.pop_front()
    }

    pub(super) fn claim(&mut self, claim: &Claim, token: Token) -> Vec<LeasedJob> {
        let mut line: Vec<_> = (self.rows().enumerate())
            .filter(|(_, (_, state))| *state == JobState::Available)
            .map(|(index, (row, _))| (index, &row.job))
            .filter(|(_, job)| !self.paused.contains(job.kind.name()))
            .filter(|(_, job)| job.priority <= claim.lowest_priority())
            .map(|(index, job)| (job.priority, job.due, index))
            .collect();
        line.sort();

        let lease_end = self.time(When::After(claim.ttl().get()));
        let mut room: BTreeMap<_, _> = claim.kinds().iter().cloned().collect();
        let (mut taken, mut bytes) = (Vec::new(), 0);
        for (_, _, index) in line {
            let row = &mut self.queue[index];
            let Some(room) = room.get_mut(&row.job.kind).filter(|room| **room > 0) else {
                continue;
            };
            bytes += row.job.payload.len();
            if taken.len() == claim.total() || (!taken.is_empty() && bytes > claim.byte_budget()) {
                break;
            }
            *room -= 1;
            match row.token {
                Some(_) => row.job.lapses += 1,
                None => row.job.attempts += 1,
            }
            (row.token, row.lease_end) = (Some(token), Some(lease_end));
            taken.push(LeasedJob::new(row.job.clone(), token, lease_end));
        }
        taken
    }

    pub(super) fn extend(&mut self, lease: Lease, length: Duration) -> Fenced {
        let Some(index) = self.held(lease) else {
            return Fenced::LeaseLost;
        };
        let end = Some(self.time(When::After(length)));
        self.queue[index].lease_end = self.queue[index].lease_end.max(end);
        Fenced::Applied
    }

    /// `letter` is the id of the dead letter, if this makes one.
    pub(super) fn settle(
        &mut self,
        lease: Lease,
        verdict: &Verdict,
        letter: DeadLetterId,
    ) -> Result<Fenced, ErrorKind> {
        let Some(index) = self.held(lease) else {
            return Ok(Fenced::LeaseLost);
        };
        let mut job = self.queue[index].job.clone();
        match verdict {
            Verdict::Done => {
                self.delete(index);
                return Ok(Fenced::Applied);
            }
            Verdict::Dead(reason) => {
                self.queue.remove(index);
                let letter = DeadLetter::new(letter, self.now, reason.clone(), job);
                let place = self.dead.partition_point(|old| old.died_at <= self.now);
                self.dead.insert(place, letter);
                return Ok(Fenced::Applied);
            }
            Verdict::Retry(when, error) => {
                (job.due, job.lapses) = (self.time(*when), 0);
                job.last_error = Some(error.clone());
            }
            Verdict::Defer(when) => {
                (job.due, job.lapses) = (self.time(*when), 0);
                job.attempts -= 1;
            }
            Verdict::Release => job.attempts -= 1,
            _ => return Err(ErrorKind::Unsupported),
        }
        self.queue[index] = Queued {
            job,
            token: None,
            lease_end: None,
        };
        Ok(Fenced::Applied)
    }

    fn delete(&mut self, index: usize) {
        self.pages.remove(&self.queue.remove(index).job.id);
    }

    pub(super) fn replay_batch(&mut self, sweep: &Sweep) -> Vec<Position> {
        let letters = self.sweep(sweep);
        for letter in &letters {
            let mut job = letter.job.clone();
            (job.due, job.attempts, job.lapses, job.last_error) = (self.now, 0, 0, None);
            self.enqueue(job);
        }
        letters.iter().map(Position::from).collect()
    }

    pub(super) fn purge_batch(&mut self, sweep: &Sweep) -> Vec<Position> {
        let letters = self.sweep(sweep);
        for letter in &letters {
            self.pages.remove(&letter.job.id);
        }
        letters.iter().map(Position::from).collect()
    }

    fn sweep(&mut self, sweep: &Sweep) -> Vec<DeadLetter> {
        let in_batch = |letter: &mut DeadLetter| {
            let position = Position::from(&*letter);
            sweep.after.is_none_or(|after| position > after)
                && position <= sweep.through
                && passes(letter, &sweep.filter)
        };
        let batch = self.dead.extract_if(.., in_batch);
        batch.take(sweep.limit).collect()
    }

    pub(super) fn cancel(&mut self, id: JobId, force: bool) -> Cancelled {
        match self.find(id) {
            None => Cancelled::NotFound,
            Some(index) if self.is_running(&self.queue[index]) && !force => Cancelled::Running,
            Some(index) => {
                self.delete(index);
                Cancelled::Removed
            }
        }
    }

    pub(super) fn run_now(&mut self, id: JobId) -> RanNow {
        match self.find(id) {
            None => RanNow::NotFound,
            Some(index) if self.is_running(&self.queue[index]) => RanNow::Running,
            Some(index) => {
                self.queue[index].job.due = self.queue[index].job.due.min(self.now);
                RanNow::Due
            }
        }
    }

    pub(super) fn set_paused(&mut self, name: &Name, paused: bool) -> bool {
        match paused {
            true => self.paused.insert(name.clone()),
            false => self.paused.remove(name),
        }
    }

    /// The keys that `sweep` would forget if it had no limit, oldest first.
    pub(super) fn prunable(&self, sweep: &KeySweep) -> Vec<(Timestamp, Key)> {
        let queued = self.queue.iter().map(|row| row.job.id);
        let dead = self.dead.iter().map(|letter| letter.job.id);
        let kept: BTreeSet<_> = queued.chain(dead).collect();
        let mut keys: Vec<_> = (self.keys.iter())
            .filter(|((space, _), _)| *space == sweep.space)
            .filter(|(_, first)| (sweep.from..=sweep.through).contains(&first.at))
            .filter(|(_, first)| !kept.contains(&first.job))
            .map(|((_, key), first)| (first.at, key.clone()))
            .collect();
        keys.sort();
        keys
    }

    pub(super) fn prune_batch(&mut self, sweep: &KeySweep) -> Vec<Timestamp> {
        let mut times = Vec::new();
        for (time, key) in self.prunable(sweep).into_iter().take(sweep.limit) {
            self.keys.remove(&(sweep.space, key));
            times.push(time);
        }
        times
    }

    pub(super) fn scan_jobs(&self, scan: &Scan<JobFilter>) -> Vec<QueuedJob> {
        let filter = &scan.filter;
        let has_key = |job: &Job, key: &Key| {
            let first = self.keys.get(&(KeySpace::Job, key.clone()));
            first.is_some_and(|first| first.job == job.id)
        };
        let passes = |(Queued { job, .. }, state): &(&Queued, JobState)| {
            allows(&filter.id, Some(&job.id))
                && allows(&filter.state, Some(state))
                && allows(&filter.name, Some(job.kind.name()))
                && allows(&filter.version, Some(&job.kind.version()))
                && allows(&filter.group, job.group.as_ref())
                && allows(&filter.ordering_key, job.ordering_key.as_ref())
                && filter.unique_key.iter().all(|key| has_key(job, key))
                && scan.before.is_none_or(|end| Position::from(job) < end)
        };
        let mut rows: Vec<_> = self.rows().filter(passes).collect();
        rows.sort_by_key(|(row, _)| Reverse((row.job.created_at, row.job.id)));
        (rows.into_iter().take(scan.limit))
            .map(|(row, state)| QueuedJob::new(row.job.clone(), state, row.lease_end))
            .collect()
    }

    pub(super) fn scan_dead(&self, scan: &Scan<DeadFilter>) -> Vec<DeadLetter> {
        (self.dead.iter().rev())
            .filter(|&letter| passes(letter, &scan.filter))
            .filter(|&letter| scan.before.is_none_or(|end| Position::from(letter) < end))
            .take(scan.limit)
            .cloned()
            .collect()
    }

    pub(super) fn stats(&self) -> Stats {
        let mut stats = Stats::new(self.now, self.paused.iter().cloned().collect());
        let queued = self.rows().map(|(row, state)| (&row.job, Some(state)));
        let dead = self.dead.iter().map(|letter| (&letter.job, None));
        for (job, state) in queued.chain(dead) {
            let kind = stats.kinds.entry(job.kind.clone()).or_default();
            kind.paused = self.paused.contains(job.kind.name());
            count(&mut kind.counts, state);
            count(&mut stats.counts, state);
            if state == Some(JobState::Available) {
                kind.oldest_available = kind.oldest_available.into_iter().chain([job.due]).min();
            }
        }
        stats
    }

    pub(super) fn next_due(&self, kinds: &[Kind]) -> Option<Timestamp> {
        self.unhindered()
            .filter(|(row, _)| kinds.contains(&row.job.kind))
            .map(|(_, time)| time)
            .min()
    }
}

/// A part of a filter that is not set allows anything.
fn allows<T: PartialEq>(wanted: &Option<T>, actual: Option<&T>) -> bool {
    wanted.is_none() || wanted.as_ref() == actual
}

fn passes(DeadLetter { id, job, .. }: &DeadLetter, filter: &DeadFilter) -> bool {
    allows(&filter.id, Some(id))
        && allows(&filter.name, Some(job.kind.name()))
        && allows(&filter.version, Some(&job.kind.version()))
        && allows(&filter.group, job.group.as_ref())
        && allows(&filter.ordering_key, job.ordering_key.as_ref())
}

/// A job without a state is dead.
fn count(counts: &mut Counts, state: Option<JobState>) {
    match state {
        Some(JobState::Processing) => counts.processing += 1,
        Some(JobState::Blocked) => counts.blocked += 1,
        Some(JobState::Scheduled) => counts.scheduled += 1,
        Some(_) => counts.available += 1,
        None => counts.dead += 1,
    }
}
