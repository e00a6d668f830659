//! The `outbox` command: put, work, inspect and steer a transactional outbox from any language.
//!
//! `commands` holds each command with its flags. They read through `input`, write through `output`,
//! and reach the store through `database`.

#![forbid(unsafe_code)]

mod commands;
mod content;
mod database;
mod exit;
mod input;
mod output;

use std::process::ExitCode;

use clap::Parser;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

/// Put, work, inspect and steer a transactional outbox
#[derive(Debug, Parser)]
#[command(name = "outbox", version, after_help = HELP)]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,

    #[command(flatten)]
    database: database::Database,

    /// What to log to standard error: off, error, warn, info, debug or trace
    #[arg(long, global = true, help_heading = "Global options")]
    #[arg(value_name = "LEVEL", env = "OUTBOX_LOG", default_value = "info")]
    log: LevelFilter,
}

const HELP: &str = "\
Examples:
  outbox migrate
  outbox put email.send '{\"to\":\"ada@example.com\"}'
  outbox work email.send --until-empty -- cat
  outbox stats

Exit status: 0 for success, 1 for a failure, 2 for a mistake in the command line.";

fn main() -> ExitCode {
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => return exit::before_running(&error),
    };
    // The client for NATS has a line at `info` for every event.
    let of_nats = match cli.log {
        LevelFilter::INFO => LevelFilter::WARN,
        other => other,
    };
    tracing_subscriber::fmt()
        .with_writer(|| output::stderr::Log)
        .with_max_level(cli.log)
        .with_target(false)
        // It would report a closed standard error on standard error, and panic.
        .log_internal_errors(false)
        .finish()
        .with(
            Targets::new()
                .with_default(cli.log)
                .with_target("async_nats", of_nats),
        )
        .init();
    let status = exit::after_running(cli.command.run(&cli.database));
    output::stderr::flush();
    status
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn the_flags_are_consistent() {
        super::Cli::command().debug_assert();
    }
}
