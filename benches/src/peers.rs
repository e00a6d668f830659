//! Measuring one row of a table beside the peers.

use anyhow::Result;
use bench_harness::Task;

use crate::contender::Contender;
use crate::lab::Lab;
use crate::sample::Sample;
use crate::turns::{Entry, Repeat, rates};

pub(crate) const ALL: [&str; 4] = ["honker", "apalis", "effectum", "River"];

/// The peers that would take minutes over the longest rows.
const SLOW: [&str; 2] = ["apalis", "River"];

/// How many of a row's jobs the slow peers get.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum SlowPeers {
    GetAll,
    GetAQuarter,
}

/// The peers of one table.
pub(crate) struct Peers(Vec<(&'static str, Contender)>);

/// The jobs a second of one row.
pub(crate) struct Row {
    /// Of the entries that are not peers, in their order.
    pub(crate) own: Vec<Sample>,
    pub(crate) peers: Vec<Sample>,
    /// Both, as the table shows them.
    pub(crate) cells: Vec<String>,
}

impl Peers {
    /// None, unless the peers were built.
    pub(crate) fn new(lab: &Lab, names: &[&'static str]) -> Self {
        let peer = |&name: &&'static str| Some((name, lab.peer(name)?));
        Self(names.iter().filter_map(peer).collect())
    }

    pub(crate) fn names(&self) -> Vec<&'static str> {
        self.0.iter().map(|peer| peer.0).collect()
    }

    /// Runs `entries` in turn with the peers, which get `task`.
    pub(crate) fn measure(
        &self,
        lab: &Lab,
        entries: impl IntoIterator<Item = Entry>,
        task: &Task,
        slow_peers: SlowPeers,
    ) -> Result<Row> {
        let mut entries = Vec::from_iter(entries);
        let first_peer = entries.len();
        for (name, contender) in &self.0 {
            let mut entry = Entry::new(contender.clone(), task);
            entry.repeat = Repeat::WhileAmongBestPeers;
            if slow_peers == SlowPeers::GetAQuarter && SLOW.contains(name) {
                entry.task.jobs = task.jobs.div_ceil(4);
            }
            entries.push(entry);
        }
        let mut own = rates(lab, &entries)?;
        let cell = |(entry, rate): (&Entry, &Sample)| {
            let mut cell = rate.to_string();
            if (2..usize::from(lab.runs)).contains(&rate.runs()) {
                cell += &format!(" ({} runs)", rate.runs());
            }
            if entry.task.jobs != task.jobs {
                cell += &format!(" ({} jobs)", entry.task.jobs);
            }
            cell.replace(") (", ", ")
        };
        let cells = entries.iter().zip(&own).map(cell).collect();
        let peers = own.split_off(first_peer);
        Ok(Row { own, peers, cells })
    }
}

impl Row {
    /// The first entry's rate over that of the entry at `index`.
    pub(crate) fn over(&self, index: usize) -> String {
        self.own[0].over(&self.own[index])
    }

    /// The first entry's rate over the best peer's.
    pub(crate) fn over_best_peer(&self) -> String {
        let best = (self.peers.iter()).max_by(|a, b| a.median().total_cmp(&b.median()));
        best.map_or("not run".to_owned(), |best| self.own[0].over(best))
    }
}
