//! Pages of jobs, dead letters and records, without their payloads.

use std::ops::ControlFlow::{Break, Continue};
use std::time::Duration;

use storage_core::{
    AnyStore, Blocker, Cursor, DeadLetter, DeadLetterId, ErrorText, Job, JobFilter, JobId,
    JobRecord, JobStatus, Key, Kind, QueuedJob, Result, Timestamp,
};

use super::cache::Query;
use super::filters::{JobQuery, state_of};
use super::walk::{Source, walk};
use crate::view::{Privacy, text};

const ROWS: usize = 50;
/// The store reads each payload whole, so a page of large ones ends early.
const MOST_BYTES: usize = 16 << 20;
const ERROR_CHARACTERS: usize = 160;

/// One line of a listing.
#[derive(Clone, Debug)]
pub(crate) struct Row {
    pub(crate) id: JobId,
    pub(crate) letter: Option<DeadLetterId>,
    pub(crate) kind: Kind,
    pub(crate) group: Option<Key>,
    /// Its state, or how it ended.
    pub(crate) status: &'static str,
    /// When it is due, or when it ended. A stopped job has neither.
    pub(crate) time: Option<Timestamp>,
    pub(crate) attempts: u32,
    pub(crate) run_time: Option<Duration>,
    pub(crate) error: Option<String>,
    pub(crate) preview: String,
}

impl Row {
    fn new(job: &Job, status: &'static str, error: Option<&ErrorText>, privacy: &Privacy) -> Self {
        Self {
            id: job.id,
            letter: None,
            kind: job.kind.clone(),
            group: job.group.clone(),
            status,
            time: None,
            attempts: job.attempts,
            run_time: None,
            error: error.map(|it| text::line(privacy.error(job, it), ERROR_CHARACTERS)),
            preview: privacy.preview(job),
        }
    }
}

pub(crate) trait ToRow {
    fn to_row(&self, privacy: &Privacy) -> Row;
}

impl ToRow for QueuedJob {
    fn to_row(&self, privacy: &Privacy) -> Row {
        let (job, status) = (&self.job, state_of(self.state, self.blocked_by.as_ref()));
        let has_no_time = matches!(self.blocked_by, Some(Blocker::Stopped | Blocker::Steps(_)));
        Row {
            time: (!has_no_time).then_some(job.due),
            ..Row::new(job, status, job.last_error.as_ref(), privacy)
        }
    }
}

impl ToRow for DeadLetter {
    fn to_row(&self, privacy: &Privacy) -> Row {
        Row {
            letter: Some(self.id),
            time: Some(self.died_at),
            ..Row::new(&self.job, "dead", Some(&self.reason), privacy)
        }
    }
}

impl ToRow for JobRecord {
    fn to_row(&self, privacy: &Privacy) -> Row {
        let (status, error) = match &self.status {
            JobStatus::Queued {
                state, blocked_by, ..
            } => (state_of(*state, blocked_by.as_ref()), &self.job.last_error),
            JobStatus::Ended {
                outcome, reason, ..
            } => (outcome.as_str(), reason),
        };
        Row {
            time: self.finished_at(),
            run_time: self.attempt_log.attempts.last().map(|it| it.duration),
            ..Row::new(&self.job, status, error.as_ref(), privacy)
        }
    }
}

#[derive(Debug)]
pub(crate) struct Listed {
    pub(crate) rows: Vec<Row>,
    pub(crate) next: Option<Cursor>,
    /// How many rows a search has looked at, if it gave up before the page was full.
    pub(crate) gave_up_after: Option<u64>,
}

#[derive(Debug)]
pub(crate) struct PageOf<S> {
    pub(crate) source: S,
    pub(crate) after: Option<Cursor>,
    pub(crate) privacy: Privacy,
}

impl<S: Source<Item: ToRow> + Send + 'static> Query for PageOf<S> {
    type Answer = Listed;

    fn read(self, store: &AnyStore) -> Result<Listed> {
        let (mut rows, mut bytes, mut is_full) = (Vec::new(), 0, false);
        let walked = walk(store, &self.source, (self.after, ROWS), |item| {
            rows.push(item.to_row(&self.privacy));
            bytes += S::job(item).payload.len();
            is_full = rows.len() == ROWS || bytes >= MOST_BYTES;
            if is_full { Break(()) } else { Continue(()) }
        })?;
        let gave_up = !is_full && walked.rest.is_some();
        Ok(Listed {
            rows,
            next: walked.rest,
            gave_up_after: gave_up.then_some(walked.rows),
        })
    }
}

/// The job that holds an ordering key, which the others of that key wait for.
#[derive(Debug)]
pub(crate) struct HeadOf(pub(crate) Key, pub(crate) Privacy);

impl Query for HeadOf {
    type Answer = Option<Row>;

    fn read(self, store: &AnyStore) -> Result<Option<Row>> {
        let (Self(key, privacy), mut head) = (self, None);
        let source = JobQuery::from(JobFilter::all().ordering_key(key));
        walk(store, &source, (None, ROWS), |queued| {
            if queued.blocked_by == Some(Blocker::OrderingKey) {
                return Continue(());
            }
            head = Some(queued.to_row(&privacy));
            Break(())
        })?;
        Ok(head)
    }
}
