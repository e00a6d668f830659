//! One module for each table.

mod fanout;
pub(crate) mod footprint;
pub(crate) mod full;
mod growth;
mod mix;
mod payloads;
pub(crate) mod processes;
mod speed;
pub(crate) mod tasks;
mod wake;

use anyhow::Result;

use crate::lab::Lab;

#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum Section {
    /// Puts and drains, beside the peers and the floors
    Speed,
    /// An application's mix of kinds, groups and a header; ordering keys; idle handlers
    Mix,
    /// Drains with a history, beside the peers that keep one
    History,
    /// From a put to its handler in another process, and idle CPU
    Wake,
    /// Puts and drains with the payloads of --payloads, beside the peers and the floor
    Payloads,
    /// synchronous=FULL, and what group commit wins back
    Full,
    /// 4 producer and 4 worker processes at once
    Processes,
    /// Async handlers by the thousand
    Tasks,
    /// Claims, listings and stats with 1,000 and 1,000,000 jobs
    Growth,
    /// A worker's memory, and the size of the files
    Footprint,
    /// Dispatching an event to many targets
    Fanout,
}

impl Section {
    pub(crate) fn run(self, lab: &Lab) -> Result<()> {
        match self {
            Self::Speed => speed::beside_peers(lab),
            Self::Mix => mix::run(lab),
            Self::History => speed::with_history(lab),
            Self::Wake => wake::run(lab),
            Self::Payloads => payloads::run(lab),
            Self::Full => full::run(lab),
            Self::Processes => processes::run(lab),
            Self::Tasks => tasks::run(lab),
            Self::Growth => growth::run(lab),
            Self::Footprint => footprint::run(lab),
            Self::Fanout => fanout::run(lab),
        }
    }
}
