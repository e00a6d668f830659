//! Benchmarks of the outbox through its public API, beside raw SQLite and other queues.

#![forbid(unsafe_code)]

mod chart;
mod child;
mod contender;
mod lab;
mod ours;
mod peers;
mod sample;
mod sections;
mod turns;

use anyhow::Result;
use clap::{Parser, ValueEnum};

use crate::contender::Role;
use crate::lab::Lab;
use crate::sections::Section;

/// Prints each section as a Markdown table of medians, with half their range as the spread.
#[derive(Parser)]
struct Arguments {
    /// What to run [default: everything]
    sections: Vec<Section>,
    #[command(flatten)]
    lab: Lab,
    /// How the benchmark starts its own child processes.
    #[arg(long, hide = true, requires = "task")]
    role: Option<Role>,
    #[arg(long, hide = true)]
    task: Option<String>,
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    if let Some((role, task)) = arguments.role.zip(arguments.task) {
        return child::play(role, &serde_json::from_str(&task)?);
    }
    let sections = match &arguments.sections[..] {
        [] => Section::value_variants(),
        chosen => chosen,
    };
    sections.iter().try_for_each(|it| it.run(&arguments.lab))
}
