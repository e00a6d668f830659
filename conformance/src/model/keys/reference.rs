//! What becomes of the jobs of one coalescing key. Times are in ticks.

use storage_core::OnWaiting;

#[derive(Clone, Copy, Debug)]
pub(super) struct Put {
    /// Its payload.
    pub(super) number: usize,
    pub(super) mode: OnWaiting,
    pub(super) delay: u64,
    pub(super) max_wait: Option<u64>,
    /// Until its expiry.
    pub(super) life: Option<u64>,
    pub(super) has_group: bool,
}

/// How an attempt ends. A retry or a deferral is for one tick.
#[derive(Clone, Copy, Debug)]
pub(super) enum End {
    Done,
    Retry,
    Defer,
    Dead,
}

#[derive(Clone, Copy, Debug)]
struct Job {
    content: Put,
    due: u64,
    expiry: Option<u64>,
    attempts: u32,
    first_put: u64,
}

/// What a listing shows of a job.
#[derive(Debug, PartialEq)]
pub(super) struct Seen {
    pub(super) payload: String,
    pub(super) due: u64,
    pub(super) expiry: Option<u64>,
    pub(super) attempts: u32,
}

#[derive(Debug, Default)]
pub(super) struct Reference {
    pub(super) now: u64,
    waiting: Option<Job>,
    dead: Vec<usize>,
}

impl Reference {
    fn expire(&mut self) {
        let now = self.now;
        let expired = self
            .waiting
            .take_if(|job| job.expiry.is_some_and(|expiry| expiry <= now));
        self.dead.extend(expired.map(|job| job.content.number));
    }

    /// Whether it adds a job, and what it does to a waiting one.
    pub(super) fn put(&mut self, put: Put) -> (bool, Option<OnWaiting>) {
        self.expire();
        let untried = self.waiting.filter(|old| old.attempts == 0);
        let first_put = untried.map_or(self.now, |old| old.first_put);
        let latest = put.max_wait.map_or(u64::MAX, |wait| first_put + wait);
        let new = Job {
            content: put,
            due: latest.min(self.now + put.delay),
            expiry: put.life.map(|life| self.now + life),
            attempts: 0,
            first_put,
        };
        let Some(old) = self.waiting else {
            self.waiting = Some(new);
            return (true, None);
        };
        self.waiting = Some(match put.mode {
            OnWaiting::Keep => return (false, Some(put.mode)),
            OnWaiting::Update => Job {
                due: old.due,
                ..new
            },
            _ => new,
        });
        (old.content.has_group != put.has_group, Some(put.mode))
    }

    /// Returns the payloads that start.
    pub(super) fn run(&mut self, put: Option<Put>, end: End) -> Vec<usize> {
        let now = self.now;
        self.expire();
        let Some(job) = self.waiting.take_if(|job| job.due <= now) else {
            return Vec::new();
        };
        if let Some(put) = put {
            self.put(put);
        }
        let again = |attempts| Job {
            due: now + 1,
            attempts,
            ..job
        };
        match end {
            End::Done => {}
            End::Dead => self.dead.push(job.content.number),
            End::Retry => self.waiting = self.waiting.or(Some(again(job.attempts + 1))),
            End::Defer => self.waiting = self.waiting.or(Some(again(job.attempts))),
        }
        let successor = self.waiting.take_if(|job| job.due <= now);
        [job]
            .into_iter()
            .chain(successor)
            .map(|job| job.content.number)
            .collect()
    }

    pub(super) fn reschedule(&mut self, delay: u64) {
        if let Some(job) = &mut self.waiting {
            job.due = self.now + delay;
        }
    }

    pub(super) fn cancel(&mut self) {
        self.waiting = None;
    }

    pub(super) fn queue(&self) -> Vec<Seen> {
        Vec::from_iter(self.waiting.map(|job| Seen {
            payload: job.content.number.to_string(),
            due: job.due,
            expiry: job.expiry,
            attempts: job.attempts,
        }))
    }

    pub(super) fn dead(&self) -> Vec<String> {
        let mut dead = Vec::from_iter(self.dead.iter().map(usize::to_string));
        dead.sort();
        dead
    }
}
