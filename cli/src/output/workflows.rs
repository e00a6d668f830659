//! What workflows look like, in a listing and alone.

use anyhow::Result;
use storage_core::{Cursor, StepCounts, StepStatus, Timestamp, WorkflowStatus, WorkflowSummary};

use super::listing::Row;
use super::table::Table;
use super::text::{moment, names, or_dash, relative};
use super::{Output, json};

impl Row for WorkflowSummary {
    const COLUMNS: &[&str] = &[
        "ID",
        "STATE",
        "TOTAL",
        "QUEUED",
        "DONE",
        "DEAD",
        "CANCELLED",
        "CREATED",
        "ENDED",
    ];

    fn cells(&self, now: Timestamp) -> Vec<String> {
        let mut cells = vec![self.id.to_string(), self.state.to_string()];
        cells.extend(count_cells(self.counts));
        cells.push(relative(self.created_at, now));
        cells.push(or_dash(self.ended_at.map(|time| relative(time, now))));
        cells
    }

    fn print_json(&self, out: &mut Output, cursor: Cursor) -> Result<()> {
        out.json(&json::WorkflowRow::new(self, cursor))
    }
}

/// The whole, and then a table of its steps.
pub(crate) fn print_status(
    out: &mut Output,
    status: &WorkflowStatus,
    now: Timestamp,
) -> Result<()> {
    let (summary, mut table) = (&status.summary, Table::new());
    table.row(["id", summary.id.as_str()])?;
    table.row(["state", summary.state.as_str()])?;
    table.row(["jobs", &counts(summary.counts)])?;
    table.row(["created", &moment(summary.created_at, now)])?;
    if let Some(end) = summary.ended_at {
        table.row(["ended", &moment(end, now)])?;
    }
    table.print(out)?;

    table.row([
        "STEP",
        "STATE",
        "TOTAL",
        "QUEUED",
        "DONE",
        "DEAD",
        "CANCELLED",
        "AFTER",
    ])?;
    for step in &status.steps {
        let cells = [step.name.to_string(), step.state.to_string()].into_iter();
        table.row(cells.chain(count_cells(step.counts)).chain([after(step)]))?;
    }
    out.line("")?;
    table.print(out)
}

fn after(step: &StepStatus) -> String {
    match &step.after[..] {
        [] => "-".to_owned(),
        steps if step.even_after_failure => format!("{} (even after failure)", names(steps)),
        steps => names(steps),
    }
}

fn count_cells(it: StepCounts) -> [String; 5] {
    [it.total, it.queued(), it.done, it.dead, it.cancelled].map(|jobs| jobs.to_string())
}

/// The counts on one line.
pub(super) fn counts(counts: StepCounts) -> String {
    let [total, queued, done, dead, cancelled] = count_cells(counts);
    format!("{total} ({queued} queued, {done} done, {dead} dead, {cancelled} cancelled)")
}
