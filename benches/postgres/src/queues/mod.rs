//! The queues under test.

mod awa;
mod graphile;
mod ours;
mod queue;
mod river;

pub use queue::{OpenQueue, Queue};

pub const OURS: &dyn Queue = &ours::Ours::Plain;
pub const OURS_WITH_HISTORY: &dyn Queue = &ours::Ours::WithHistory;
pub const GRAPHILE: &dyn Queue = &graphile::Graphile;
pub const AWA: &dyn Queue = &awa::Awa;
pub const RIVER: &dyn Queue = &river::River;

pub const PEERS: [&dyn Queue; 3] = [GRAPHILE, AWA, RIVER];
