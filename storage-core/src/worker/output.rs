//! What a handler leaves beside its verdict: a result, its progress, and jobs for its workflow.

use std::sync::{Arc, Mutex};

use super::context::Context;
use super::failure::{Failure, HandlerResult};
use crate::sync::lock;
use crate::workflow::definition::{check_member, check_step_name};
use crate::workflow::members::Addition;
use crate::{Error, NewJob, Progress, limits};

#[derive(Debug, Default)]
pub(super) struct Output {
    /// A result that cannot be kept is the failure of its job.
    result: Option<Result<Arc<[u8]>, Failure>>,
    progress: Option<Progress>,
    has_unsaved_progress: bool,
    additions: Arc<Vec<Addition>>,
}

impl Context {
    /// Leaves `result` for whoever [waits for](crate::Outbox::wait_for) the job or looks it up. It
    /// replaces an earlier one.
    ///
    /// It is saved with the job's end, if the job is done, and belongs to a workflow or has a name
    /// with a [history](crate::PolicyChange::history). Above 1 MiB, it makes a dead letter of a job that
    /// would be done.
    pub fn set_result(&self, result: impl AsRef<[u8]>) {
        let result = result.as_ref();
        let fits = limits::at_most("the result", result.len(), limits::RESULT_BYTES, "bytes");
        lock(self.output()).result = Some(match fits {
            Ok(()) => Ok(result.into()),
            Err(error) => Err(Failure::permanent(format!(
                "{error}, so store it elsewhere and leave a reference to it"
            ))),
        });
    }

    /// [`set_result`](Self::set_result) with `result` as JSON, for
    /// [`result_as`](crate::JobRecord::result_as). One that has no JSON form fails as one that is
    /// too large does.
    #[cfg(feature = "serde")]
    pub fn set_result_json(&self, result: &impl serde::Serialize) {
        match serde_json::to_vec(result) {
            Ok(json) => self.set_result(json),
            Err(error) => {
                let failure = Failure::permanent(format!("the result has no JSON form: {error}"));
                lock(self.output()).result = Some(Err(failure));
            }
        }
    }

    /// Says that `count` of `total` steps are done, with a line of `text`. Give a total of 0 if it
    /// is not known.
    ///
    /// It never waits for the store. The worker saves the latest report once a second, for
    /// [`find_job`](crate::Outbox::find_job).
    pub fn set_progress(&self, count: u64, total: u64, text: impl AsRef<str>) {
        let progress = Some(Progress::new(count, total, text.as_ref()));
        let mut output = lock(self.output());
        output.has_unsaved_progress |= output.progress != progress;
        output.progress = progress;
    }

    /// Adds `job` to this job's own step of its workflow, or to a later one.
    ///
    /// It is stored in the commit that makes this job done, and not at all if this attempt fails. If
    /// `step` then proves to be neither, this job becomes a dead letter that says so.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Invalid`](crate::ErrorKind::Invalid) if this job belongs to no workflow, or if
    /// [`Step::job`](crate::Step::job) would not take `job`.
    pub fn add_to_step(&self, step: &str, job: impl Into<NewJob>) -> crate::Result<()> {
        if self.job().member().is_none() {
            let message = "the job belongs to no workflow, and so has no step to add to; use a put";
            return Err(Error::invalid(message));
        }
        let (step, put) = (check_step_name(step)?, check_member(job.into())?);
        let mut output = lock(self.output());
        let jobs = output.additions.len() as u64 + 1;
        limits::at_most("the addition", jobs, limits::WORKFLOW_JOBS, "jobs")?;
        Arc::make_mut(&mut output.additions).push(Addition { step, put });
        Ok(())
    }

    pub(crate) fn additions(&self) -> Option<Arc<Vec<Addition>>> {
        let additions = &lock(self.output_if_any()?).additions;
        (!additions.is_empty()).then(|| Arc::clone(additions))
    }

    /// The result that was last set, unless it cannot be kept. It is for tests of a handler.
    pub fn result(&self) -> Option<Arc<[u8]>> {
        lock(self.output_if_any()?).result.clone()?.ok()
    }

    /// The progress that was last set. It is for tests of a handler.
    pub fn progress(&self) -> Option<Progress> {
        lock(self.output_if_any()?).progress.clone()
    }

    /// What a handler's success comes to, given its result.
    pub(crate) fn check_result(&self) -> HandlerResult {
        let result = self.output_if_any().and_then(|it| lock(it).result.clone());
        result.transpose().map(drop)
    }

    /// The progress, if it has changed since the last call.
    pub(crate) fn take_unsaved_progress(&self) -> Option<Progress> {
        let mut output = lock(self.output_if_any()?);
        let is_unsaved = std::mem::take(&mut output.has_unsaved_progress);
        output.progress.clone().filter(|_| is_unsaved)
    }

    /// The progress that was taken could not be saved.
    pub(crate) fn mark_progress_unsaved(&self) {
        lock(self.output()).has_unsaved_progress = true;
    }
}

/// Most attempts leave nothing, and then allocate nothing for it.
pub(super) type LazyOutput = std::sync::OnceLock<Box<Mutex<Output>>>;
