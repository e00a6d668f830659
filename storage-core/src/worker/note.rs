//! What a worker tells the history about a job that it has settled.

use std::time::Duration;

use super::context::Context;
use crate::history::recorder::{self, After, Change};
use crate::policy::definition::Retention;
use crate::store::history::history_of;
use crate::{
    Attempt, AttemptVerdict, JobOutcome, Result, Store, Timestamp, Verdict, When, WorkerIdentity,
};

/// It goes with the verdict of a job whose name has a history.
#[derive(Clone, Debug)]
pub(crate) struct Note {
    pub(crate) attempt: Context,
    pub(crate) retention: Retention,
    /// When its handler started, by the store's clock, and how long it ran. `None` if it never did.
    pub(crate) run: Option<(Timestamp, Duration)>,
}

/// Records verdicts that have passed the fence in this transaction.
pub(crate) fn record<S: Store + ?Sized>(
    tx: &mut S,
    worker: &WorkerIdentity,
    notes: &[(Note, Verdict)],
) -> Result<()> {
    let output = |(note, _): &(Note, _)| (note.attempt.progress(), note.attempt.result());
    let outputs = Vec::from_iter(notes.iter().map(output));
    let mut changes = Vec::with_capacity(notes.len());
    for ((note, verdict), (progress, result)) in notes.iter().zip(&outputs) {
        let job = note.attempt.job();
        let ended = |outcome, reason, result| After::Ended {
            job,
            outcome,
            reason,
            progress: progress.as_ref(),
            result,
        };
        let (verdict, error, after) = match verdict {
            Verdict::Done => {
                let after = ended(JobOutcome::Done, None, result.as_deref());
                (AttemptVerdict::Done, None, after)
            }
            Verdict::Dead(reason) => {
                let after = ended(JobOutcome::Dead, Some(reason), None);
                (AttemptVerdict::Dead, Some(reason), after)
            }
            Verdict::Retry(when, error) => (
                AttemptVerdict::Retry,
                Some(error),
                After::queued(job, *when),
            ),
            Verdict::Defer(when) => (AttemptVerdict::Defer, None, After::queued(job, *when)),
            Verdict::Release => (AttemptVerdict::Release, None, After::queued(job, When::NOW)),
        };
        let attempt = note.run.map(|(started_at, duration)| Attempt {
            started_at,
            duration,
            worker: Some(worker.clone()),
            verdict,
            error: error.cloned(),
        });
        changes.push(Change {
            retention: note.retention,
            attempt,
            after,
        });
    }
    recorder::record(history_of(tx)?, changes)
}
