//! `outbox stats`

use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use storage_core::{AnyStore, Counts, Outbox};

use crate::exit::Usage;
use crate::output::table::Table;
use crate::output::{Output, json, prometheus, text};

const CLEAR_SCREEN: &[u8] = b"\x1b[H\x1b[2J";

/// Count the jobs of each kind, and show how long the oldest has waited
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  outbox stats --watch
  outbox stats --json
  outbox stats --prometheus > outbox.prom")]
pub(crate) struct Stats {
    /// Print one JSON object
    #[arg(long)]
    json: bool,

    /// Print gauges in the text format of Prometheus
    #[arg(long, conflicts_with = "json")]
    prometheus: bool,

    /// Print again and again, until interrupted
    #[arg(long)]
    watch: bool,

    /// The pause between two readings of --watch
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    #[arg(default_value = "1s", requires = "watch")]
    interval: Duration,
}

impl Stats {
    pub(super) fn run(self, store: &AnyStore) -> Result<()> {
        ensure!(
            !self.interval.is_zero(),
            Usage("the interval is 0; give a longer one")
        );
        if !self.watch {
            let stats = store.stats()?;
            return Output::with(|out| self.print(out, &stats));
        }
        loop {
            match store.stats() {
                Ok(stats) => Output::with(|out| self.print(out, &stats))?,
                Err(error) if error.is_retryable() => tracing::warn!(%error, "a reading failed"),
                Err(error) => return Err(error.into()),
            }
            thread::sleep(self.interval);
        }
    }

    fn print(&self, out: &mut Output, stats: &storage_core::Stats) -> Result<()> {
        if self.json {
            return out.json(&json::Stats::from(stats));
        }
        if self.watch && out.is_terminal() {
            out.bytes(CLEAR_SCREEN)?;
        }
        if self.prometheus {
            prometheus::print(out, stats)?;
        } else {
            if self.watch {
                out.line(stats.observed_at)?;
            }
            print_table(out, stats)?;
        }
        if self.watch {
            out.line("")?;
        }
        Ok(())
    }
}

fn print_table(out: &mut Output, stats: &storage_core::Stats) -> Result<()> {
    let mut table = Table::new();
    table.row([
        "NAME",
        "VERSION",
        "AVAILABLE",
        "SCHEDULED",
        "BLOCKED",
        "PROCESSING",
        "DEAD",
        "OLDEST AVAILABLE",
    ])?;
    let mut row = |name: String, version: String, counts: Counts, oldest: Option<_>| {
        let Counts {
            available,
            scheduled,
            blocked,
            processing,
            dead,
            ..
        } = counts;
        let counts = [available, scheduled, blocked, processing, dead].map(|jobs| jobs.to_string());
        let age = oldest.map_or("-".into(), |due| text::age(stats.observed_at.since(due)));
        table.row([name, version].into_iter().chain(counts).chain([age]))
    };
    for (kind, own) in &stats.kinds {
        let (name, version) = (kind.name().to_string(), kind.version().to_string());
        row(name, version, own.counts, own.oldest_available)?;
    }
    let oldest = stats.kinds.values().filter_map(|own| own.oldest_available);
    row("(all)".into(), "-".into(), stats.counts, oldest.min())?;
    table.print(out)?;

    for name in &stats.paused {
        out.line(format!("paused: {}", text::escape(name.as_str())))?;
    }
    Ok(())
}
