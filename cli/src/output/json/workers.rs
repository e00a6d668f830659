//! Workers and their schedules.

use serde::Serialize;
use storage_core::{self as core, JobId, Names, ScheduleInfo, Timestamp, WorkerId, WorkerInfo};

use super::Text;

#[derive(Serialize)]
pub(crate) struct Worker<'a> {
    id: Text<WorkerId>,
    host: &'a str,
    pid: u32,
    version: &'a str,
    live: bool,
    kinds: Vec<Kind<'a>>,
    names: Vec<Text<&'a Names>>,
    schedules: Vec<&'a str>,
    concurrency: usize,
    running: usize,
    held: usize,
    jobs: Vec<Text<JobId>>,
    started_at: Text<Timestamp>,
    last_seen_at: Text<Timestamp>,
}

#[derive(Serialize)]
struct Kind<'a> {
    name: &'a str,
    schema_version: u32,
}

#[derive(Serialize)]
pub(crate) struct Schedule<'a> {
    name: &'a str,
    ticks: &'a str,
    job: Kind<'a>,
    live_workers: usize,
    next_tick_at: Option<Text<Timestamp>>,
}

impl<'a> From<&'a WorkerInfo> for Worker<'a> {
    fn from(worker: &'a WorkerInfo) -> Self {
        Self {
            id: Text(worker.identity.id),
            host: &worker.identity.host,
            pid: worker.identity.pid,
            version: &worker.version,
            live: worker.is_live,
            kinds: worker.kinds.iter().map(Kind::from).collect(),
            names: worker.names.iter().map(Text).collect(),
            schedules: worker.schedules.iter().map(|it| it.name.as_str()).collect(),
            concurrency: worker.concurrency,
            running: worker.running,
            held: worker.held,
            jobs: worker.jobs.iter().copied().map(Text).collect(),
            started_at: Text(worker.started_at),
            last_seen_at: Text(worker.last_seen_at),
        }
    }
}

impl<'a> From<&'a core::Kind> for Kind<'a> {
    fn from(kind: &'a core::Kind) -> Self {
        Self {
            name: kind.name().as_str(),
            schema_version: kind.version(),
        }
    }
}

impl<'a> From<&'a ScheduleInfo> for Schedule<'a> {
    fn from(info: &'a ScheduleInfo) -> Self {
        Self {
            name: info.schedule.name.as_str(),
            ticks: &info.schedule.ticks,
            job: (&info.schedule.kind).into(),
            live_workers: info.live_workers,
            next_tick_at: info.next_tick.map(Text),
        }
    }
}
