//! One-line calls on a store's handle.

use std::ops::Range;
use std::time::Duration;

use super::put::{fanout_of, only};
use super::sweep::Disposal;
use super::wait::Waiter;
use super::workflows::{self, WorkflowWaiter};
use super::{history, pace, steering, workers};
use crate::backend::{CheckedEvent, KeySpace};
use crate::job::options::Puts;
use crate::policy::pause;
use crate::policy::stored::read_policies;
use crate::store::history::history_of;
use crate::store::records::read_records_of;
use crate::workflow::definition::CheckedWorkflow;
use crate::{
    AnyStore, Batches, Cancelled, DeadFilter, DeadLetter, DeadLetterId, ErrorKind, Event,
    GroupStats, HistoryFilter, Inspect, InspectExt, IntoNames, JobFilter, JobId, JobRecord, Name,
    NewJob, Owner, Page, Paging, Pause, Paused, Policy, PolicyChange, PolicyExt, QueuedJob, RanNow,
    Receipt, Released, Rescheduled, Result, ScheduleInfo, Stats, Steer, SteerExt, StepResult,
    Store, Tally, Timestamp, Transactor, Waited, When, WorkerInfo, Workflow, WorkflowReceipt,
    WorkflowStatus, WorkflowSummary,
};

/// Calls that each make their own transaction, on any [`Transactor`].
///
/// # Errors
///
/// Each fails as its namesake on a transaction does, or because the transaction cannot begin or
/// commit.
#[allow(clippy::missing_errors_doc, reason = "stated once, on the trait")]
pub trait Outbox: Transactor {
    /// Puts one job, and returns once it is committed.
    fn put(&self, job: impl Into<NewJob>) -> Result<Receipt> {
        only(self.put_all([job])?)
    }

    /// Puts all of `jobs` or none, and returns their receipts in order.
    fn put_all(&self, jobs: impl IntoIterator<Item = impl Into<NewJob>>) -> Result<Vec<Receipt>> {
        Puts::new(jobs)?.commit(self)
    }

    /// Stores `event` with all its targets.
    fn publish(&self, event: Event) -> Result<Receipt> {
        let event = CheckedEvent::new(event)?;
        self.write_as(Owner::Call, |tx| fanout_of(tx)?.insert_event(&event))
    }

    /// Exact counts, in all and by kind, and what holds each kind back.
    fn stats(&self) -> Result<Stats> {
        self.read_as(Owner::Call, super::stats::by_kind)
    }

    /// Exact counts for the `limit` groups with the most queued jobs, of `name` or of every name.
    fn group_stats(&self, name: Option<&str>, limit: usize) -> Result<Vec<GroupStats>> {
        let name = name.map(Name::new).transpose()?;
        self.read_as(Owner::Call, |tx| {
            super::stats::by_group(tx, name.as_ref(), limit)
        })
    }

    /// A page of the jobs that match, newest first.
    fn jobs(&self, filter: JobFilter, paging: Paging) -> Result<Page<QueuedJob>> {
        self.read_as(Owner::Call, |tx| tx.jobs(filter, paging))
    }

    /// The job `id`, while it is in the queue.
    fn job(&self, id: JobId) -> Result<Option<QueuedJob>> {
        self.read_as(Owner::Call, |tx| tx.job(id))
    }

    /// The job that was put with the unique `key`, while it is in the queue.
    fn job_by_key(&self, key: &str) -> Result<Option<QueuedJob>> {
        self.read_as(Owner::Call, |tx| tx.job_by_key(key))
    }

    /// All that is known of the job `id`, whether it is queued, dead or in the history.
    ///
    /// `None` if there never was such a job, or if it has left and its end is not recorded.
    fn find_job(&self, id: JobId) -> Result<Option<JobRecord>> {
        self.read_as(Owner::Call, |tx| tx.find_job(id))
    }

    /// Blocks until the job `id` ends, in any process, or until `timeout` has passed. A look at the
    /// store that is under way then is not cut short.
    ///
    /// The job's name needs a [history](PolicyChange::history). Without one it returns at once.
    ///
    /// ```
    /// use std::time::Duration;
    /// use storage_core::prelude::*;
    /// use storage_core::worker::Worker;
    /// use storage_core::{PolicyChange, Waited};
    /// # let store = storage_memory::MemoryStore::new();
    ///
    /// store.set_policy(PolicyChange::new("shout").history(Duration::from_secs(3600)))?;
    /// let id = store.put(NewJob::new("shout", "hello"))?.id;
    ///
    /// let mut worker = Worker::builder(store.clone())
    ///     .handle("shout", |text, context| {
    ///         context.set_result(text.to_ascii_uppercase());
    ///         Ok(())
    ///     })
    ///     .build()?;
    /// std::thread::spawn(move || worker.run_due());
    ///
    /// let Waited::Ended(record) = store.wait_for(id, Duration::from_secs(30))? else {
    ///     panic!("no worker ran it");
    /// };
    /// assert_eq!(record.result.unwrap(), b"HELLO");
    /// # Ok::<(), storage_core::Error>(())
    /// ```
    fn wait_for(&self, id: JobId, timeout: Duration) -> Result<Waited> {
        pace::wait(self, Waiter::new(id, timeout))
    }

    /// A page of the ended jobs that match, the last to end first.
    fn history(&self, filter: HistoryFilter, paging: Paging) -> Result<Page<JobRecord>> {
        self.read_as(Owner::Call, |tx| tx.job_history(filter, paging))
    }

    /// Counts and run times for each minute that overlaps `time`, of `name` or of every name, by
    /// name and then minute. A minute in which nothing happened is left out. More than 100,000 are
    /// refused.
    fn history_by_minute(&self, name: Option<&str>, time: Range<Timestamp>) -> Result<Vec<Tally>> {
        let name = name.map(Name::new).transpose()?;
        self.read_as(Owner::Call, |tx| {
            history::by_minute(tx, name, time.start, time.end)
        })
    }

    /// The workers that have listed themselves, the live ones first. One that ends its run leaves
    /// the list; one that falls silent stays for an hour past its leases.
    fn workers(&self) -> Result<Vec<WorkerInfo>> {
        self.read_as(Owner::Call, workers::list)
    }

    /// The schedules of those workers, by name.
    fn schedules(&self) -> Result<Vec<ScheduleInfo>> {
        self.read_as(Owner::Call, workers::schedules)
    }

    /// Asks the workers for one run of the schedule `name`, beside its ticks. It is
    /// [`Invalid`](ErrorKind::Invalid) unless a live worker has that schedule.
    fn run_schedule(&self, name: &str) -> Result<()> {
        self.write_as(Owner::Call, |tx| tx.run_schedule(name))
    }

    /// Removes the job `id`. A running job is removed only with `force`. If the store is too full
    /// to record that in the history, the job is removed with no record.
    fn cancel(&self, id: JobId, force: bool) -> Result<Cancelled> {
        let mut has_history = false;
        let recorded = self.write_as(Owner::Call, |tx| {
            has_history = tx.history().is_some();
            tx.cancel(id, force)
        });
        match recorded {
            Err(error) if error.kind() == ErrorKind::Full && has_history => {
                tracing::warn!(job = %id, "the store is full; a cancel is tried with no history");
                self.write_as(Owner::Call, |tx| {
                    history_of(tx)?.skip_history();
                    tx.cancel(id, force)
                })
            }
            other => other,
        }
    }

    /// Makes the job `id` due, unless it is running.
    fn run_now(&self, id: JobId) -> Result<RanNow> {
        self.write_as(Owner::Call, |tx| tx.run_now(id))
    }

    /// Cancels the jobs that match now and are not running, newest first.
    fn cancel_all(&self, filter: JobFilter) -> Result<Batches> {
        Batches::jobs(AnyStore::new(self.clone()), filter)
    }

    /// Moves the job `id` to an earlier or a later due time, unless it is running. It keeps its id
    /// and its place in its ordering key.
    fn reschedule(&self, id: JobId, when: impl Into<When>) -> Result<Rescheduled> {
        self.write_as(Owner::Call, |tx| tx.reschedule(id, when))
    }

    /// Ends the lease on the job `id` now, as when its worker is known to be gone. The job gets its
    /// attempt back. A handler that still runs is told at its worker's next extend.
    fn release(&self, id: JobId) -> Result<Released> {
        self.write_as(Owner::Call, |tx| tx.release(id))
    }

    /// Stops all workers from claiming jobs called `name`. False if it was paused already.
    fn pause(&self, name: &str) -> Result<bool> {
        self.set_pause(Pause::new(name))
    }

    /// Like [`pause`](Self::pause), for one group or until a time. False if nothing changed.
    fn set_pause(&self, pause: Pause) -> Result<bool> {
        pause.check()?;
        self.write_as(Owner::Call, |tx| tx.set_pause(pause))
    }

    /// Ends a pause of the whole of `name`. False if it was not paused.
    fn resume(&self, name: &str) -> Result<bool> {
        Name::new(name)?;
        self.write_as(Owner::Call, |tx| tx.resume(name))
    }

    /// Ends the pause of one group of `name`. False if it was not paused.
    fn resume_group(&self, name: &str, group: &str) -> Result<bool> {
        self.write_as(Owner::Call, |tx| tx.resume_group(name, group))
    }

    /// The pauses in force that have an end or a group, sorted. [`Stats::paused`] has each name
    /// that is paused as a whole, with an end or not.
    fn pauses(&self) -> Result<Vec<Paused>> {
        self.read_as(Owner::Call, pause::list)
    }

    /// Changes a policy, for all workers. False if it was so already.
    fn set_policy(&self, change: PolicyChange) -> Result<bool> {
        self.write_as(Owner::Call, |tx| tx.set_policy(change))
    }

    /// Removes the policy of exactly these `names`, with its overrides. False if there is none.
    fn clear_policy(&self, names: impl IntoNames) -> Result<bool> {
        self.write_as(Owner::Call, |tx| tx.clear_policy(names))
    }

    /// Every policy, sorted by its names.
    fn policies(&self) -> Result<Vec<Policy>> {
        self.read_as(Owner::Call, |tx| read_policies(read_records_of(tx)?))
    }

    /// Forgets the unique keys and event ids that were first put at least `age` ago, and whose
    /// jobs are neither queued nor dead. Putting such a key again creates a job.
    fn prune_keys(&self, age: Duration) -> Result<Batches> {
        Batches::keys(
            AnyStore::new(self.clone()),
            &[KeySpace::Job, KeySpace::Event],
            age,
        )
    }

    /// Forgets one unique key, wherever its job is, so that the next put of it creates a job. False
    /// if it was not known.
    fn forget_key(&self, key: &str) -> Result<bool> {
        self.write_as(Owner::Call, |tx| tx.forget_key(key))
    }

    /// A page of the dead letters that match, newest first.
    fn dead_letters(&self, filter: DeadFilter, paging: Paging) -> Result<Page<DeadLetter>> {
        self.read_as(Owner::Call, |tx| tx.dead_letters(filter, paging))
    }

    /// The dead letter `id`.
    fn dead_letter(&self, id: DeadLetterId) -> Result<Option<DeadLetter>> {
        self.read_as(Owner::Call, |tx| tx.dead_letter(id))
    }

    /// The dead letter of the job `id`.
    fn dead_letter_of(&self, id: JobId) -> Result<Option<DeadLetter>> {
        self.read_as(Owner::Call, |tx| tx.dead_letter_of(id))
    }

    /// The dead letter of the job that was put with the unique `key`.
    fn dead_letter_by_key(&self, key: &str) -> Result<Option<DeadLetter>> {
        self.read_as(Owner::Call, |tx| tx.dead_letter_by_key(key))
    }

    /// Puts the job of the dead letter `id` back, due now and with no attempts, and returns the
    /// job's id. `None` if there is no such dead letter, as after an earlier replay.
    fn replay(&self, id: DeadLetterId) -> Result<Option<JobId>> {
        self.write_as(Owner::Call, |tx| {
            let letter = tx.dead_letter(id)?;
            steering::replay(tx, letter)
        })
    }

    /// [`replay`](Self::replay) by the job's own id. False if it is not in the dead letters.
    fn replay_job(&self, id: JobId) -> Result<bool> {
        self.write_as(Owner::Call, |tx| tx.replay_job(id))
    }

    /// [`replay`](Self::replay) by the unique `key` that the job was put with.
    fn replay_by_key(&self, key: &str) -> Result<Option<JobId>> {
        self.write_as(Owner::Call, |tx| tx.replay_by_key(key))
    }

    /// Deletes the dead letter `id`. False if there is none.
    fn purge(&self, id: DeadLetterId) -> Result<bool> {
        Ok(self.purge_all(DeadFilter::one(id))?.total()? > 0)
    }

    /// Replays the dead letters that match now, oldest first.
    fn replay_all(&self, filter: DeadFilter) -> Result<Batches> {
        Batches::dead(AnyStore::new(self.clone()), Disposal::Replay, filter)
    }

    /// Deletes the dead letters that match now, oldest first.
    fn purge_all(&self, filter: DeadFilter) -> Result<Batches> {
        Batches::dead(AnyStore::new(self.clone()), Disposal::Purge, filter)
    }

    /// Stores `workflow` with all its jobs.
    fn put_workflow(&self, workflow: Workflow) -> Result<WorkflowReceipt> {
        let workflow = CheckedWorkflow::new(workflow)?;
        self.write_as(Owner::Call, |tx| workflow.store(tx))
    }

    /// The workflow `id`, with the counts of its steps. Its cost does not grow with its jobs.
    fn workflow(&self, id: &str) -> Result<Option<WorkflowStatus>> {
        self.read_as(Owner::Call, |tx| tx.workflow(id))
    }

    /// A page of the workflows, newest first.
    fn workflows(&self, paging: Paging) -> Result<Page<WorkflowSummary>> {
        self.read_as(Owner::Call, |tx| tx.workflows(paging))
    }

    /// A page of the results that the jobs of `step` have left, in the order of their puts. They are
    /// kept with the workflow, and need no history.
    fn step_results(&self, workflow: &str, step: &str, paging: Paging) -> Result<Page<StepResult>> {
        self.read_as(Owner::Call, |tx| tx.step_results(workflow, step, paging))
    }

    /// Blocks until the workflow `id` is done, stuck or cancelled, or until `timeout` has passed,
    /// and returns it as it is then. `None` if there is no such workflow.
    fn wait_for_workflow(&self, id: &str, timeout: Duration) -> Result<Option<WorkflowStatus>> {
        pace::wait(self, WorkflowWaiter::new(id, timeout)?)
    }

    /// Cancels the jobs of the workflow `id`, in batches. One that a worker has claimed is left to
    /// end, and gets no further attempt. False if the workflow is unknown, has ended or was
    /// cancelled before.
    fn cancel_workflow(&self, id: &str) -> Result<bool> {
        workflows::cancel(self, id)
    }

    /// Replays the dead jobs of the workflow `id`, in batches, and returns how many. `None` if there
    /// is no such workflow.
    fn replay_workflow(&self, id: &str) -> Result<Option<usize>> {
        workflows::replay(self, id)
    }
}

impl<D: Transactor> Outbox for D {}
