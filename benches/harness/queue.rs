//! What a contender implements.

use anyhow::Result;

use crate::job::Job;
use crate::task::Task;

/// A queue under test.
pub trait Queue: Sized {
    /// Opens the task's database in WAL mode, and makes it if it is missing.
    fn open(task: &Task) -> Result<Self>;
    /// One job in one transaction, committed on return.
    fn put(&mut self, job: Job) -> Result<()>;
    /// Many jobs in one transaction, committed on return.
    fn put_batch(&mut self, jobs: Vec<Job>) -> Result<()>;
    /// Puts what a drain will take. This is not timed.
    fn put_backlog(&mut self, _task: &Task, jobs: Vec<Job>) -> Result<()> {
        fill(self, jobs, 1000)
    }
    /// Starts a worker in the background, whose handlers call [`on_job`](crate::on_job).
    fn start_worker(&mut self, task: &Task) -> Result<()>;
    /// How many jobs are not yet finished, as committed.
    fn unfinished(&mut self) -> Result<usize>;
}

/// Puts `jobs`, `batch` in each transaction.
pub fn fill(queue: &mut impl Queue, jobs: Vec<Job>, batch: usize) -> Result<()> {
    let mut jobs = jobs.into_iter();
    if batch == 1 {
        return jobs.try_for_each(|job| queue.put(job));
    }
    while jobs.len() > 0 {
        queue.put_batch(jobs.by_ref().take(batch).collect())?;
    }
    Ok(())
}
