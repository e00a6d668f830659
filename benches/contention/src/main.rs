//! Many processes write single rows to one SQLite file, through our database layer and through
//! msqlite. Prints a Markdown table.
//!
//! ```sh
//! python3.12 -m venv target/msqlite && target/msqlite/bin/pip install msqlite==1.0.0
//! cargo run --release -p bench-contention -- --python target/msqlite/bin/python
//! ```
#![forbid(unsafe_code)]

mod race;
mod writer;

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::Command;
use std::time::Instant;

use anyhow::Result;
use clap::{Parser, Subcommand, ValueEnum};

use race::Figures;

/// Times many processes that write to one SQLite file, beside msqlite.
#[derive(Parser)]
struct Options {
    /// A Python that has msqlite 1.0.0.
    #[arg(long, default_value = "python3")]
    python: PathBuf,
    /// Runs of each case for each library, taken in turn. The table shows their medians.
    #[arg(long, default_value = "5")]
    repetitions: NonZeroUsize,
    /// A case is not run again once it has taken this many seconds, as it does on a slow disk.
    #[arg(long, default_value = "20")]
    case_seconds: u64,
    /// Where the databases go, which decides what a sync costs.
    #[arg(long, default_value_os_t = std::env::temp_dir())]
    folder: PathBuf,
    /// Runs only the cases of this setup.
    #[arg(long)]
    setup: Option<Setup>,
    #[command(subcommand)]
    role: Option<Role>,
}

#[derive(Subcommand)]
enum Role {
    #[command(hide = true)]
    Writer {
        setup: Setup,
        file: PathBuf,
        writes: usize,
    },
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Setup {
    /// WAL, with synchronous=NORMAL.
    Normal,
    /// WAL, with synchronous=FULL.
    Full,
    /// Each library's single-table helper, at its defaults.
    Table,
}

impl Setup {
    fn name(self) -> &'static str {
        match self {
            Self::Normal => "normal",
            Self::Full => "full",
            Self::Table => "table",
        }
    }
}

#[derive(Clone, Copy)]
struct Case {
    setup: Setup,
    processes: usize,
    writes: usize,
}

impl Case {
    /// The least multiple of msqlite's writes/s, and the least factor by which our worst wait is
    /// shorter than its.
    fn target(self) -> Option<(f64, f64)> {
        match (self.setup, self.processes, self.writes) {
            (Setup::Normal, 100, 20) => Some((3.0, 3.0)),
            (Setup::Normal, 100, 500) => Some((2.0, 2.0)),
            _ => None,
        }
    }
}

fn cases() -> Vec<Case> {
    let case = |setup, processes, writes| Case {
        setup,
        processes,
        writes,
    };
    let mut cases = Vec::new();
    for &setup in Setup::value_variants() {
        cases.extend([1, 10, 100].map(|processes| case(setup, processes, 20)));
    }
    cases.push(case(Setup::Normal, 100, 500));
    cases
}

fn main() -> Result<()> {
    let options = Options::parse();
    if let Some(Role::Writer {
        setup,
        file,
        writes,
    }) = &options.role
    {
        return writer::run(*setup, file, *writes);
    }
    println!(
        "| setup | processes × writes | library | runs | median ms | p95 ms | max ms | writes/s \
         | writes/s ÷ msqlite's | max ÷ msqlite's |\n|---|--:|---|--:|--:|--:|--:|--:|--:|--:|"
    );
    for case in cases() {
        if options.setup.is_none_or(|only| only == case.setup) {
            let (ours, theirs) = measure(&options, case)?;
            let label = format!(
                "{} | {} × {}",
                case.setup.name(),
                case.processes,
                case.writes
            );
            println!(
                "| {label} | storage-sqlite | {ours} | {} |",
                compare(case, ours, theirs)
            );
            println!("| {label} | msqlite | {theirs} | | |");
        }
    }
    Ok(())
}

/// The last two cells of our row.
fn compare(case: Case, ours: Figures, theirs: Figures) -> String {
    let (rate, max) = (ours.rate / theirs.rate, ours.max / theirs.max);
    let Some((faster, shorter)) = case.target() else {
        return format!("{rate:.2} | {max:.2}");
    };
    let verdict = |is_met| if is_met { "met" } else { "MISSED" };
    format!(
        "{rate:.2} (≥ {faster}: {}) | {max:.2} (≤ 1/{shorter}: {})",
        verdict(rate >= faster),
        verdict(max <= 1.0 / shorter),
    )
}

fn measure(options: &Options, case: Case) -> Result<(Figures, Figures)> {
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    let start = Instant::now();
    for _ in 0..options.repetitions.get() {
        let mut rust = Command::new(std::env::current_exe()?);
        rust.arg("writer");
        ours.push(race::run(rust, case, &options.folder)?);
        let mut python = Command::new(&options.python);
        python.arg("-c").arg(include_str!("../msqlite_writer.py"));
        theirs.push(race::run(python, case, &options.folder)?);
        if start.elapsed().as_secs() >= options.case_seconds {
            break;
        }
    }
    Ok((Figures::typical(&ours), Figures::typical(&theirs)))
}
