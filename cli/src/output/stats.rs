//! Stats as tables.

use anyhow::Result;
use storage_core::{Counts, GroupStats, Limit, PauseScope, Paused, Stats, Timestamp};

use super::table::Table;
use super::{Output, text};

const COUNTS: [&str; 6] = [
    "AVAILABLE",
    "SCHEDULED",
    "BLOCKED",
    "PROCESSING",
    "DEAD",
    "OLDEST AVAILABLE",
];
const HELD_BY: &str = "HELD BY";
const NO_GROUP: &str = "(none)";

pub(crate) fn print_kinds(out: &mut Output, stats: &Stats) -> Result<()> {
    // A paused name has a line of its own, so an outbox with no policies needs no such column.
    let mut holds = stats.kinds.values().filter_map(|own| own.held_by);
    let shows_holds = holds.any(|limit| limit != Limit::Pause);

    let mut table = Table::new();
    let header = ["NAME", "VERSION"].into_iter().chain(COUNTS);
    table.row(header.chain(shows_holds.then_some(HELD_BY)))?;
    let mut row = |kind: [String; 2], counts, oldest, held_by| {
        let counts = cells(counts, oldest, stats.observed_at);
        let held_by = shows_holds.then(|| text::or_dash(held_by));
        table.row(kind.into_iter().chain(counts).chain(held_by))
    };
    for (kind, own) in &stats.kinds {
        let kind = [kind.name().to_string(), kind.version().to_string()];
        row(kind, own.counts, own.oldest_available, own.held_by)?;
    }
    let oldest = stats.kinds.values().filter_map(|own| own.oldest_available);
    let all = ["(all)".into(), "-".into()];
    row(all, stats.counts, oldest.min(), None)?;
    table.print(out)?;

    for name in &stats.paused {
        out.line(format!("paused: {}", text::escape(name.as_str())))?;
    }
    for (kind, own) in stats.kinds.iter().filter(|(_, own)| own.stopped > 0) {
        let (jobs, kind) = (text::count(own.stopped, "job"), kind.to_string());
        out.line(format!("stopped: {jobs} of {}", text::escape(kind)))?;
    }
    for kind in stats.unattended() {
        out.line(format!(
            "no live worker: {}",
            text::escape(kind.to_string())
        ))?;
    }
    Ok(())
}

pub(crate) fn print_pauses(out: &mut Output, pauses: &[Paused], now: Timestamp) -> Result<()> {
    if pauses.is_empty() {
        return Ok(());
    }
    let mut table = Table::new();
    table.row(["PAUSED", "GROUP", "ENDS"])?;
    for pause in pauses {
        let group = match &pause.scope {
            PauseScope::Group(group) => group.as_ref().map_or(NO_GROUP, AsRef::as_ref),
            _ => "(all)",
        };
        let ends = pause.until.map(|end| text::relative(end, now));
        let ends = ends.as_deref().unwrap_or("when resumed");
        table.row([pause.name.as_str(), group, ends])?;
    }
    out.line("")?;
    table.print(out)
}

pub(crate) fn print_groups(out: &mut Output, groups: &[GroupStats], now: Timestamp) -> Result<()> {
    let mut table = Table::new();
    table.row(["GROUP"].into_iter().chain(COUNTS).chain([HELD_BY]))?;
    for own in groups {
        let group = own.group.as_ref().map_or(NO_GROUP, AsRef::as_ref);
        let counts = cells(own.counts, own.oldest_available, now);
        let held_by = text::or_dash(own.held_by);
        table.row([group.into()].into_iter().chain(counts).chain([held_by]))?;
    }
    table.print(out)
}

/// What goes under [`COUNTS`].
fn cells(counts: Counts, oldest: Option<Timestamp>, now: Timestamp) -> [String; 6] {
    [
        counts.available.to_string(),
        counts.scheduled.to_string(),
        counts.blocked.to_string(),
        counts.processing.to_string(),
        counts.dead.to_string(),
        text::or_dash(oldest.map(|due| text::age(now.since(due)))),
    ]
}
