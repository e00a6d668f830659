//! `outbox stats`

use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use storage_core::__private::parse_duration;
use storage_core::limits::PAGE_ROWS;
use storage_core::{
    AnyStore, ErrorKind, GroupStats, Name, Outbox, Owner, Paused, Timestamp, Transactor,
};

use crate::exit::Usage;
use crate::output::{self, Output, json, prometheus, stats};

const CLEAR_SCREEN: &[u8] = b"\x1b[H\x1b[2J";

/// Count the jobs of each kind, and show how long the oldest has waited
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  outbox stats --watch
  outbox stats --json
  outbox stats --prometheus > outbox.prom
  outbox stats --by-group --name email.send")]
pub(crate) struct Stats {
    /// Print one JSON object; with --by-group, one for each group
    #[arg(long)]
    json: bool,

    /// Print gauges in the text format of Prometheus
    #[arg(long, conflicts_with_all = ["json", "by_group", "name", "limit"])]
    prometheus: bool,

    /// Count the jobs of each group instead, largest backlog first
    #[arg(long)]
    by_group: bool,

    /// With --by-group, count only jobs with this name
    #[arg(long, requires = "by_group")]
    name: Option<Name>,

    /// With --by-group, print at most N groups, up to 1000
    #[arg(long, value_name = "N", value_parser = groups, allow_negative_numbers = true)]
    #[arg(default_value_t = 10, requires = "by_group")]
    limit: usize,

    /// Print again and again, until interrupted
    #[arg(long)]
    watch: bool,

    /// The pause between two readings of --watch
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    #[arg(default_value = "1s", requires = "watch")]
    interval: Duration,
}

fn groups(text: &str) -> Result<usize> {
    let groups = text.parse().ok().filter(|&groups| groups > 0);
    groups.with_context(|| format!("give a whole number from 1 to {PAGE_ROWS}"))
}

enum Reading {
    Kinds(storage_core::Stats, Vec<Paused>),
    Groups(Vec<GroupStats>, Timestamp),
}

impl Stats {
    pub(super) fn run(self, store: &AnyStore) -> Result<()> {
        ensure!(
            !self.interval.is_zero(),
            Usage("the interval is 0; give a longer one")
        );
        if !self.watch {
            return self.print(&self.read(store)?);
        }
        loop {
            match self.read(store) {
                Ok(reading) => self.print(&reading)?,
                Err(error) if error.is_retryable() => tracing::warn!(%error, "a reading failed"),
                Err(error) => return Err(error.into()),
            }
            thread::sleep(self.interval);
        }
    }

    fn read(&self, store: &AnyStore) -> storage_core::Result<Reading> {
        if self.by_group {
            let groups = store.group_stats(self.name.as_ref().map(Name::as_str), self.limit)?;
            let now = store.read_as(Owner::Call, |tx| tx.now())?;
            return Ok(Reading::Groups(groups, now));
        }
        let stats = store.stats()?;
        let pauses = match store.pauses() {
            // Format 1 cannot hold any.
            Err(error) if error.kind() == ErrorKind::NotMigrated => Vec::new(),
            pauses => pauses?,
        };
        Ok(Reading::Kinds(stats, pauses))
    }

    fn print(&self, reading: &Reading) -> Result<()> {
        if self.json {
            return Output::with(|out| print_json(out, reading));
        }
        Output::with(|out| self.print_text(out, reading))?;
        if !self.watch && matches!(reading, Reading::Groups(it, _) if it.len() == self.limit) {
            output::note("there may be more groups: raise --limit, or add --name");
        }
        Ok(())
    }

    fn print_text(&self, out: &mut Output, reading: &Reading) -> Result<()> {
        let now = match reading {
            Reading::Kinds(kinds, _) => kinds.observed_at,
            Reading::Groups(_, now) => *now,
        };
        if self.watch && out.is_terminal() {
            out.bytes(CLEAR_SCREEN)?;
        }
        if self.watch && !self.prometheus {
            out.line(now)?;
        }
        match reading {
            Reading::Kinds(kinds, _) if self.prometheus => prometheus::print(out, kinds)?,
            Reading::Kinds(kinds, pauses) => {
                stats::print_kinds(out, kinds)?;
                stats::print_pauses(out, pauses, now)?;
            }
            Reading::Groups(groups, _) => stats::print_groups(out, groups, now)?,
        }
        if self.watch {
            out.line("")?;
        }
        Ok(())
    }
}

fn print_json(out: &mut Output, reading: &Reading) -> Result<()> {
    match reading {
        Reading::Kinds(kinds, pauses) => out.json(&json::Stats::new(kinds, pauses)),
        Reading::Groups(groups, now) => {
            (groups.iter()).try_for_each(|own| out.json(&json::GroupStats::new(own, *now)))
        }
    }
}
