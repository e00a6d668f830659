//! A job, and what its handler does with it.

use std::time::Duration;

use storage_core::{NewJob, OnWaiting, Priority};

use super::{StepNo, ms};

#[derive(Clone, Debug)]
pub(crate) struct JobPlan {
    pub(crate) kind: &'static str,
    pub(crate) priority: Priority,
    pub(crate) key: Option<&'static str>,
    pub(crate) group: Option<&'static str>,
    pub(crate) delay: Duration,
    pub(crate) bytes: usize,
    /// One for each time that it is started. The last repeats.
    pub(crate) runs: Vec<Run>,
    pub(crate) expires_after: Option<Duration>,
    pub(crate) drops_when_expired: bool,
    pub(crate) coalescing: Option<(&'static str, OnWaiting)>,
    /// What each run of a member adds to its workflow.
    pub(crate) adds: Vec<(StepNo, JobPlan)>,
    /// Whether each run of a member leaves the number of its call.
    pub(crate) leaves_result: bool,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Run {
    pub(crate) takes: Duration,
    /// Whether a blocking handler returns as soon as it is told to.
    pub(crate) obeys: bool,
    /// In its own transaction, if it has one.
    pub(crate) puts: Vec<JobPlan>,
    pub(crate) then: Act,
    /// What its failure pauses, and for how long.
    pub(crate) pauses: Option<(Reach, Duration)>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Reach {
    Name,
    Group,
    /// The kind, on this worker alone. The checks do not model it.
    Here,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Act {
    #[default]
    Succeed,
    /// With an error of this many bytes.
    Fail(usize),
    /// Fails the whole call that the job is in.
    FailCall,
    Panic,
    FailForGood,
    Defer(Duration),
    /// Kills the worker's process.
    Crash,
    /// Succeeds, after the server has ended its transaction for being idle.
    LoseTransaction,
}

impl JobPlan {
    /// A job that succeeds at once.
    pub(crate) fn new(kind: &'static str) -> Self {
        Self {
            kind,
            priority: Priority::Normal,
            key: None,
            group: None,
            delay: Duration::ZERO,
            bytes: 0,
            runs: vec![Run::default()],
            expires_after: None,
            drops_when_expired: false,
            coalescing: None,
            adds: Vec::new(),
            leaves_result: false,
        }
    }

    pub(crate) fn takes(mut self, millis: u64) -> Self {
        self.last_run().takes = ms(millis);
        self
    }

    pub(crate) fn obeys(mut self) -> Self {
        self.last_run().obeys = true;
        self
    }

    pub(crate) fn puts(mut self, jobs: Vec<Self>) -> Self {
        self.last_run().puts = jobs;
        self
    }

    pub(crate) fn then(mut self, act: Act) -> Self {
        self.last_run().then = act;
        self
    }

    pub(crate) fn pauses(mut self, reach: Reach, millis: u64) -> Self {
        self.last_run().pauses = Some((reach, ms(millis)));
        self
    }

    /// What follows describes the next run.
    pub(crate) fn next_time(mut self) -> Self {
        self.runs.push(Run::default());
        self
    }

    pub(crate) fn key(mut self, key: &'static str) -> Self {
        self.key = Some(key);
        self
    }

    pub(crate) fn group(mut self, group: &'static str) -> Self {
        self.group = Some(group);
        self
    }

    pub(crate) fn expires(mut self, millis: u64) -> Self {
        self.expires_after = Some(ms(millis));
        self
    }

    pub(crate) fn coalesce(mut self, key: &'static str, mode: OnWaiting) -> Self {
        self.coalescing = Some((key, mode));
        self
    }

    pub(crate) fn adds(mut self, step: StepNo, job: Self) -> Self {
        self.adds.push((step, job));
        self
    }

    pub(crate) fn times(self, count: usize) -> Vec<Self> {
        vec![self; count]
    }

    fn last_run(&mut self) -> &mut Run {
        self.runs.last_mut().unwrap()
    }

    pub(crate) fn to_new_job(&self, payload: Vec<u8>) -> NewJob {
        let job = NewJob::new(self.kind, payload);
        let mut job = job.priority(self.priority).due(self.delay);
        if let Some(group) = self.group {
            job = job.group(group);
        }
        if let Some(life) = self.expires_after {
            job = job.expires(life);
        }
        if self.drops_when_expired {
            job = job.drop_when_expired();
        }
        if let Some((key, mode)) = self.coalescing {
            job = job.coalesce(key, mode);
        }
        match self.key {
            Some(key) => job.ordering_key(key),
            None => job,
        }
    }
}
