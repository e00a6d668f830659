//! Drains by one claimer at a given batch, of plain jobs and of the mix.

use anyhow::{Context, Result};
use bench_harness::Shape;

use crate::backlog;
use crate::options::Options;
use crate::queues::{OURS, PEERS, Queue};
use crate::samples::Samples;
use crate::tuning::Tuning;

const ROUNDS: usize = 3;
/// A peer with less than this share of the best peer's rate runs once: no ratio will use it.
const CLOSE_TO_BEST: f64 = 2.0 / 3.0;

/// Each batch, with its number of jobs.
const BATCHES: [(usize, usize); 3] = [(1, 1000), (32, 8000), (1000, 30_000)];

/// A queue at its best settings for one batch, and its jobs a second.
struct Entry {
    queue: &'static dyn Queue,
    shape: Shape,
    tuning: Tuning,
    rates: Samples,
}

impl Entry {
    /// Tries each of the queue's settings for `batch`. The best trial counts as the first round.
    fn first_round(
        queue: &'static dyn Queue,
        shape: Shape,
        batch: usize,
        jobs: usize,
    ) -> Result<Self> {
        let mut trials = Vec::new();
        for tuning in queue.tunings_with_batch(batch) {
            let rate = backlog::measure(queue, tuning, shape, jobs)?.drain;
            eprintln!("trial: {}, {shape:?}, {tuning}: {rate:.0}", queue.name());
            trials.push((tuning, rate));
        }
        let best = trials.into_iter().max_by(|a, b| a.1.total_cmp(&b.1));
        let (tuning, rate) = best.context("the queue has no settings to try")?;
        let mut rates = Samples::default();
        rates.add(rate);
        Ok(Self {
            queue,
            shape,
            tuning,
            rates,
        })
    }

    fn another_round(&mut self, jobs: usize) -> Result<()> {
        let rates = backlog::measure(self.queue, self.tuning, self.shape, jobs)?;
        self.rates.add(rates.drain);
        Ok(())
    }

    fn cell(&self) -> String {
        match self.rates.count() {
            1 => format!("{:.0} (once)", self.rates.median()),
            _ => self.rates.summary(0, 0.0),
        }
    }

    fn over(&self, other: &Self) -> String {
        format!("{:.2}", self.rates.median() / other.rates.median())
    }
}

/// One row of a table.
struct Race {
    label: String,
    ours: Vec<Entry>,
    peers: Vec<Entry>,
}

impl Race {
    /// We drain each of `shapes`, and the peers the first.
    fn run(options: &Options, shapes: &[Shape], (batch, jobs): (usize, usize)) -> Result<Self> {
        let jobs = options.jobs(jobs);
        let ours = shapes
            .iter()
            .map(|&shape| Entry::first_round(OURS, shape, batch, jobs));
        let peers = options.peers(&PEERS).iter();
        let peers = peers.map(|&peer| Entry::first_round(peer, shapes[0], batch, jobs));
        let mut race = Self {
            label: format!("{batch} | {jobs}"),
            ours: ours.collect::<Result<_>>()?,
            peers: peers.collect::<Result<_>>()?,
        };
        for _ in 1..options.rounds(ROUNDS) {
            let best = race.best_peer().map_or(0.0, |peer| peer.rates.median());
            for entry in &mut race.ours {
                entry.another_round(jobs)?;
            }
            for peer in &mut race.peers {
                if peer.rates.median() >= CLOSE_TO_BEST * best {
                    peer.another_round(jobs)?;
                }
            }
        }
        Ok(race)
    }

    fn best_peer(&self) -> Option<&Entry> {
        (self.peers.iter()).max_by(|a, b| a.rates.median().total_cmp(&b.rates.median()))
    }

    /// The cells under [`peer_columns`].
    fn peer_cells(&self) -> Vec<String> {
        let cell = |peer: &Entry| format!("{}; {}", peer.cell(), peer.tuning);
        let ratio = self.best_peer().map(|best| self.ours[0].over(best));
        self.peers.iter().map(cell).chain(ratio).collect()
    }

    fn print(&self, cells: &[String]) {
        println!("| {} | {} |", self.label, cells.join(" | "));
    }
}

fn peer_columns(options: &Options) -> Vec<&'static str> {
    let mut columns: Vec<_> = options.peers(&PEERS).iter().map(|it| it.name()).collect();
    if !columns.is_empty() {
        columns.push("÷ best peer");
    }
    columns
}

fn table(options: &Options, title: &str, columns: &[&str]) {
    let rounds = options.rounds(ROUNDS);
    println!("{title}; jobs/s of one claimer, median (range) of {rounds}\n");
    println!("| batch | jobs | {} |", columns.join(" | "));
    println!("|{}", "--:|".repeat(columns.len() + 2));
}

/// The best batch is the `throughput` part's.
pub fn plain(options: &Options) -> Result<()> {
    let run = |&batch| Race::run(options, &[Shape::Plain], batch);
    let races = BATCHES[..2].iter().map(run).collect::<Result<Vec<_>>>()?;
    let columns = [vec!["ours"], peer_columns(options)];
    table(options, "Plain jobs", &columns.concat());
    for race in &races {
        race.print(&[vec![race.ours[0].cell()], race.peer_cells()].concat());
    }
    println!();
    Ok(())
}

pub fn mix(options: &Options) -> Result<()> {
    let idle = Shape::OneBusyKind { handlers: 1000 };
    let shapes = [Shape::Mix, Shape::Plain, Shape::MixWithKeys, idle];
    let run = |&batch| Race::run(options, &shapes, batch);
    let races = BATCHES.iter().map(run).collect::<Result<Vec<_>>>()?;

    let columns = [
        vec!["ours", "ours, plain", "÷ plain"],
        peer_columns(options),
    ];
    table(
        options,
        "A mix of 10 kinds, 500 groups and a header",
        &columns.concat(),
    );
    for race in &races {
        let (mix, plain) = (&race.ours[0], &race.ours[1]);
        let ours = vec![mix.cell(), plain.cell(), mix.over(plain)];
        race.print(&[ours, race.peer_cells()].concat());
    }
    println!();

    let columns = [
        "the mix with 5,000 ordering keys",
        "÷ plain",
        "one busy kind among 1,000 handlers",
        "÷ plain",
    ];
    table(options, "Ours alone", &columns);
    for race in &races {
        let (plain, keys, idle) = (&race.ours[1], &race.ours[2], &race.ours[3]);
        race.print(&[keys.cell(), keys.over(plain), idle.cell(), idle.over(plain)]);
    }
    println!();
    Ok(())
}
