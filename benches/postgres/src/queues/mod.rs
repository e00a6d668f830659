//! The queues under test. Each takes the same message, and has a handler that decodes and counts it.

mod awa;
mod graphile;
mod ours;
mod river;

use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::database::Database;

static HANDLED: AtomicUsize = AtomicUsize::new(0);

/// How many messages the handlers have seen.
pub fn handled() -> usize {
    HANDLED.load(Ordering::Relaxed)
}

/// About 100 bytes of JSON.
#[derive(Clone, Deserialize, Serialize)]
pub struct Message {
    id: usize,
    text: String,
}

impl Message {
    pub fn new(id: usize) -> Self {
        let text = "x".repeat(78);
        Self { id, text }
    }

    fn handle(self) {
        HANDLED.fetch_add(1, Ordering::Relaxed);
    }
}

#[derive(Clone, Copy)]
pub struct Tuning {
    /// How many claims may be under way at once.
    claimers: usize,
    /// The most jobs in a claim.
    batch: usize,
    handlers: usize,
    /// Whether `ANALYZE` runs before the drain. It gives some queues better plans, and some worse.
    pub analyzed: bool,
}

impl Tuning {
    fn new(claimers: usize, batch: usize, handlers: usize) -> Self {
        Self {
            claimers,
            batch,
            handlers,
            analyzed: false,
        }
    }

    fn analyzed(self) -> Self {
        Self {
            analyzed: true,
            ..self
        }
    }
}

impl fmt::Display for Tuning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} × batch {}, {} handlers",
            self.claimers, self.batch, self.handlers
        )?;
        f.write_str(if self.analyzed { ", analyzed" } else { "" })
    }
}

pub trait Queue {
    fn name(&self) -> &'static str;

    /// The settings that are worth a trial.
    fn tunings(&self) -> Vec<Tuning>;

    /// The settings for one claimer that takes `batch` jobs at a time.
    fn with_batch(&self, batch: usize) -> Tuning;

    /// Installs the queue if need be, and makes its workers without starting them.
    fn open(&self, database: &mut Database, tuning: Tuning) -> Result<Box<dyn OpenQueue>>;
}

pub trait OpenQueue {
    /// Commits `messages` in one transaction.
    fn put(&mut self, messages: &[Message]) -> Result<()>;

    fn start(&mut self) -> Result<()>;

    /// Whether every outcome is committed.
    fn is_empty(&mut self, database: &mut Database) -> Result<bool>;

    fn stop(self: Box<Self>) -> Result<()>;
}

/// Ours first.
pub fn all() -> [&'static dyn Queue; 3] {
    [&ours::Ours::Plain, &graphile::Graphile, &awa::Awa]
}

/// Ours with a history and without, and the peers that keep one.
pub fn with_history() -> [&'static dyn Queue; 4] {
    [
        &ours::Ours::WithHistory,
        &ours::Ours::Plain,
        &river::River,
        &awa::Awa,
    ]
}
