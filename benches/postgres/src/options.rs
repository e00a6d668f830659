//! The command line.

use anyhow::{Result, bail};

use crate::queues::Queue;

const USAGE: &str = "give any of the parts throughput, history, single-put, wake, drains, mix, \
                     claim and long-transaction, and the options --small and --only-ours";

#[derive(Clone, Copy)]
pub enum Part {
    Throughput,
    History,
    SinglePut,
    Wake,
    Drains,
    Mix,
    Claim,
    LongTransaction,
}

const PARTS: [(&str, Part); 8] = [
    ("throughput", Part::Throughput),
    ("history", Part::History),
    ("single-put", Part::SinglePut),
    ("wake", Part::Wake),
    ("drains", Part::Drains),
    ("mix", Part::Mix),
    ("claim", Part::Claim),
    ("long-transaction", Part::LongTransaction),
];

#[derive(Clone, Copy)]
enum Size {
    Full,
    Small,
}

#[derive(Clone, Copy)]
enum Field {
    WithPeers,
    OnlyOurs,
}

pub struct Options {
    pub parts: Vec<Part>,
    size: Size,
    field: Field,
}

impl Options {
    pub fn parse() -> Result<Self> {
        let (mut parts, mut size, mut field) = (Vec::new(), Size::Full, Field::WithPeers);
        for word in std::env::args().skip(1) {
            match word.as_str() {
                "--small" => size = Size::Small,
                "--only-ours" => field = Field::OnlyOurs,
                _ => match PARTS.iter().find(|(name, _)| *name == word) {
                    Some(&(_, part)) => parts.push(part),
                    None => bail!("{word:?} is not known; {USAGE}"),
                },
            }
        }
        if parts.is_empty() {
            parts.extend(PARTS.map(|(_, part)| part));
        }
        Ok(Self { parts, size, field })
    }

    pub fn jobs(&self, full_size: usize) -> usize {
        match self.size {
            Size::Full => full_size,
            Size::Small => full_size.div_ceil(50),
        }
    }

    pub fn rounds(&self, full_size: usize) -> usize {
        match self.size {
            Size::Full => full_size,
            Size::Small => 1,
        }
    }

    /// Those of `peers` that are to run.
    pub fn peers<'a>(&self, peers: &'a [&'static dyn Queue]) -> &'a [&'static dyn Queue] {
        match self.field {
            Field::WithPeers => peers,
            Field::OnlyOurs => &[],
        }
    }

    /// `ours`, and then those of `peers` that are to run.
    pub fn queues(
        &self,
        ours: &[&'static dyn Queue],
        peers: &[&'static dyn Queue],
    ) -> Vec<&'static dyn Queue> {
        [ours, self.peers(peers)].concat()
    }
}
