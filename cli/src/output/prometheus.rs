//! Stats in the text format of Prometheus.

use anyhow::Result;
use storage_core::{Kind, Name, Stats};

use super::Output;

pub(crate) fn print(out: &mut Output, stats: &Stats) -> Result<()> {
    describe(out, "outbox_jobs", "Jobs in the queue.")?;
    for (kind, own) in &stats.kinds {
        for (state, jobs) in [
            ("available", own.counts.available),
            ("scheduled", own.counts.scheduled),
            ("blocked", own.counts.blocked),
            ("processing", own.counts.processing),
        ] {
            out.line(format!(
                "outbox_jobs{{{},state=\"{state}\"}} {jobs}",
                labels(kind)
            ))?;
        }
    }

    let metric = "outbox_dead_letters";
    describe(out, metric, "Jobs that failed for good.")?;
    for (kind, own) in &stats.kinds {
        out.line(format!("{metric}{{{}}} {}", labels(kind), own.counts.dead))?;
    }

    let metric = "outbox_stopped_jobs";
    describe(
        out,
        metric,
        "Blocked jobs that failed for good, and hold their ordering key.",
    )?;
    for (kind, own) in &stats.kinds {
        out.line(format!("{metric}{{{}}} {}", labels(kind), own.stopped))?;
    }

    let metric = "outbox_oldest_available_age_seconds";
    describe(
        out,
        metric,
        "How long the oldest available job has been due; 0 if there is none.",
    )?;
    for (kind, own) in &stats.kinds {
        let age = own.oldest_available.map(|due| stats.observed_at.since(due));
        let seconds = age.unwrap_or_default().as_secs_f64();
        out.line(format!("{metric}{{{}}} {seconds:.3}", labels(kind)))?;
    }

    let metric = "outbox_paused";
    describe(out, metric, "1 for each name that is paused.")?;
    for name in &stats.paused {
        out.line(format!("{metric}{{{}}} 1", name_label(name)))?;
    }

    let metric = "outbox_held_jobs";
    describe(
        out,
        metric,
        "Available jobs that a limit or a pause holds back.",
    )?;
    for ((name, limit), jobs) in &stats.held {
        let name = name_label(name);
        out.line(format!("{metric}{{{name},limit=\"{limit}\"}} {jobs}"))?;
    }

    let metric = "outbox_live_workers";
    describe(
        out,
        metric,
        "Listed workers that take the kind, and are not gone.",
    )?;
    for (kind, workers) in stats.live_workers.iter().flatten() {
        out.line(format!("{metric}{{{}}} {workers}", labels(kind)))?;
    }
    Ok(())
}

fn describe(out: &mut Output, metric: &str, help: &str) -> Result<()> {
    out.line(format!("# HELP {metric} {help}\n# TYPE {metric} gauge"))
}

fn labels(kind: &Kind) -> String {
    format!(
        "{},schema_version=\"{}\"",
        name_label(kind.name()),
        kind.version()
    )
}

/// The format's third escape is the line feed, which no name has.
fn name_label(name: &Name) -> String {
    let name = name.as_str().replace('\\', "\\\\").replace('"', "\\\"");
    format!("name=\"{name}\"")
}
