//! Workers and schedules as tables.

use anyhow::Result;
use storage_core::{ScheduleInfo, Timestamp, WorkerInfo};

use super::table::Table;
use super::{Output, text};

pub(crate) fn print_workers(
    out: &mut Output,
    workers: &[WorkerInfo],
    now: Timestamp,
) -> Result<()> {
    let mut table = Table::new();
    table.row([
        "ID",
        "HOST",
        "PID",
        "VERSION",
        "STATE",
        "RUNNING",
        "HELD",
        "CONCURRENCY",
        "LAST SEEN",
        "KINDS",
    ])?;
    for worker in workers {
        let mut kinds = Vec::from_iter(worker.names.iter().map(ToString::to_string));
        kinds.extend(worker.kinds.iter().map(ToString::to_string));
        table.row([
            worker.identity.id.to_string(),
            worker.identity.host.to_string(),
            worker.identity.pid.to_string(),
            worker.version.clone(),
            if worker.is_live { "live" } else { "gone" }.to_owned(),
            worker.running.to_string(),
            worker.held.to_string(),
            worker.concurrency.to_string(),
            text::relative(worker.last_seen_at, now),
            text::preview(kinds.join(", ")),
        ])?;
    }
    table.print(out)
}

pub(crate) fn print_schedules(
    out: &mut Output,
    schedules: &[ScheduleInfo],
    now: Timestamp,
) -> Result<()> {
    let mut table = Table::new();
    table.row(["NAME", "TICKS", "JOB", "LIVE WORKERS", "NEXT TICK"])?;
    for info in schedules {
        table.row([
            info.schedule.name.to_string(),
            info.schedule.ticks.clone(),
            info.schedule.kind.to_string(),
            info.live_workers.to_string(),
            text::or_dash(info.next_tick.map(|tick| text::moment(tick, now))),
        ])?;
    }
    table.print(out)
}
