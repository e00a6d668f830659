//! What a queue under test implements.

use anyhow::Result;
use bench_harness::Shape;

use crate::database::Database;
use crate::message::Message;
use crate::tuning::Tuning;

pub trait Queue {
    fn name(&self) -> &'static str;

    /// The settings that are worth a trial.
    fn tunings(&self) -> Vec<Tuning>;

    /// The settings for one claimer that takes `batch` jobs at a time.
    fn with_batch(&self, batch: usize) -> Tuning;

    /// Those for one claimer at `batch` that are worth a trial.
    fn tunings_with_batch(&self, batch: usize) -> Vec<Tuning> {
        vec![self.with_batch(batch)]
    }

    /// Installs the queue if need be, and makes its workers without starting them.
    fn open(
        &self,
        database: &mut Database,
        tuning: Tuning,
        shape: Shape,
    ) -> Result<Box<dyn OpenQueue>>;
}

pub trait OpenQueue {
    /// Commits `messages` in one transaction, as jobs of the shape that it was opened for.
    fn put(&mut self, messages: &[Message]) -> Result<()>;

    /// Commits one plain job.
    fn put_one(&mut self, message: Message) -> Result<()>;

    fn start(&mut self) -> Result<()>;

    /// Whether every outcome is committed.
    fn is_empty(&mut self, database: &mut Database) -> Result<bool>;

    fn stop(self: Box<Self>) -> Result<()>;
}
