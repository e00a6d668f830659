//! What a contender is asked, and what it answers.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::shape::Shape;

/// What to time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Workload {
    /// Putting jobs into an empty queue.
    Put,
    /// From the start of a worker until a backlog is handled and every outcome is committed.
    Drain,
    /// From just before a put until a handler starts in another process.
    Wake,
    /// The other process of `Wake`.
    Serve,
}

/// Jobs per put or per claim.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Batch {
    /// This many.
    Of(usize),
    /// The fixed size that suits the queue best.
    Best,
    /// Our worker chooses as it goes. Any other queue takes its best fixed size.
    Automatic,
}

impl Batch {
    /// The size for a queue whose best is `best`.
    pub fn size_or(self, best: usize) -> usize {
        match self {
            Self::Of(size) => size,
            Self::Best | Self::Automatic => best,
        }
    }
}

/// One run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Task {
    /// What to time.
    pub workload: Workload,
    /// Where to make the database.
    pub db: PathBuf,
    /// How many jobs.
    pub jobs: usize,
    /// Jobs per put or per claim.
    pub batch: Batch,
    /// What the jobs look like.
    pub shape: Shape,
    /// `synchronous=FULL` in place of `NORMAL`.
    pub full_sync: bool,
    /// A file with a payload on each line, in place of 100-byte ones.
    pub payloads: Option<PathBuf>,
}

/// What a run measured, by name.
pub type Figures = BTreeMap<String, f64>;

/// Makes [`Figures`].
pub fn figures<const N: usize>(pairs: [(&str, f64); N]) -> Figures {
    pairs.map(|(name, value)| (name.to_owned(), value)).into()
}
