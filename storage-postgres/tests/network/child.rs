//! A producer or a worker in a process of its own, so that it has a log of its own: this test's
//! program, run again.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{env, thread};

use anyhow::{Result, ensure};
use storage_core::prelude::*;
use storage_core::worker::{Backoff, HandlerResult, Schedule, Worker};
use storage_core::{Event, Prefix, Target};
use storage_postgres::PostgresStore;

use crate::support::builder_for;

pub(crate) const LEASE: Duration = Duration::from_secs(2);
pub(crate) const CALL_TIMEOUT: Duration = Duration::from_secs(1);
pub(crate) const TICK: Duration = Duration::from_secs(1);

const TASK: &str = "OUTBOX_TEST_CHILD";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Producer,
    Worker,
    /// A worker that also dispatches events.
    Dispatcher,
    /// A worker that also keeps a schedule.
    Scheduler,
}

pub(crate) struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
    /// It notes what it does in the file `journal` of `folder`.
    pub(crate) fn start(
        role: Role,
        url: &str,
        prefix: &Prefix,
        folder: &Path,
        name: &str,
    ) -> Result<Self> {
        let log = folder.join(name);
        let child = Command::new(env::current_exe()?)
            .args([crate::HOST_TEST, "--exact", "--ignored", "--nocapture"])
            .env(TASK, format!("{role:?} {} {url}", prefix.as_str()))
            .current_dir(folder)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(File::create(&log)?)
            .spawn()?;
        Ok(Self { child, log })
    }

    pub(crate) fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap_or_default()
    }

    pub(crate) fn check_alive(&mut self) -> Result<()> {
        let status = self.child.try_wait()?;
        ensure!(status.is_none(), "a process ended by itself: {status:?}");
        Ok(())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

/// If this process is a child, does its task until the standard input closes.
pub(crate) fn run_if_assigned() -> Result<()> {
    let Ok(task) = env::var(TASK) else {
        return Ok(());
    };
    thread::spawn(|| {
        io::stdin().lines().for_each(drop);
        std::process::exit(0);
    });
    tracing_subscriber::fmt().with_writer(io::stderr).init();
    let (role, rest) = task.split_once(' ').unwrap_or_default();
    let (prefix, url) = rest.split_once(' ').unwrap_or_default();
    let store = loop {
        let builder = builder_for(url).prefix(prefix.parse()?);
        match builder.call_timeout(CALL_TIMEOUT).open() {
            Err(error) if error.is_retryable() => tracing::warn!(%error, "cannot open"),
            opened => break opened?,
        }
    };
    match role {
        "Producer" => produce(&store)?,
        _ => work(store, role)?,
    }
    loop {
        thread::park();
    }
}

fn note(line: &str) -> io::Result<()> {
    let mut journal = File::options().create(true).append(true).open("journal")?;
    journal.write_all(format!("{line}\n").as_bytes())
}

/// Puts in each way once. A job's payload is its key, or `-`, and its number.
fn produce(store: &PostgresStore) -> Result<()> {
    let job = |number: usize| NewJob::new("work", format!("a {number}")).ordering_key("a");
    let event = || Event::new("e", "placed", "").targets([Target::new("hook", "a")]);
    for number in 0..4 {
        let result = match number {
            0 => store.put(job(number)),
            1 => store.put(job(number).unique_key("k")),
            2 => store.write(|tx| tx.savepoint(|tx| tx.put(job(number)))),
            _ => store.write(|tx| tx.publish(event()).and_then(|_| tx.put(job(number)))),
        };
        match result {
            Ok(_) => note(&format!("put a {number}"))?,
            Err(error) if error.is_retryable() => tracing::warn!(%error, "a put failed"),
            Err(error) => return Err(error.into()),
        }
    }
    Ok(note("produced")?)
}

fn run(payload: &[u8]) -> HandlerResult {
    let label = str::from_utf8(payload)?;
    note(&format!("ran {label}"))?;
    if label == "slow 0" {
        // Long enough for the lease to be extended.
        thread::sleep(LEASE / 2);
    }
    Ok(())
}

fn work(store: PostgresStore, role: &str) -> Result<()> {
    let pause = Duration::from_millis(50);
    let mut worker = Worker::builder(store)
        .lease(LEASE)
        .timeout(LEASE)
        .grace(CALL_TIMEOUT)
        .backoff(Backoff::new(pause, pause))
        .handle("work", |payload, _| run(&payload))
        .handle_in_transaction("transactional", |payload, _, _| run(&payload))
        .handle("fanout.hook.placed", |_, context| {
            let group = context.job().group.as_ref().map(ToString::to_string);
            Ok(note(&format!(
                "delivered {} {}",
                group.unwrap_or_default(),
                context.id()
            ))?)
        })
        .handle("tick", |_, context| {
            Ok(note(&format!(
                "ticked {} {}",
                context.job().due.as_millis(),
                context.id()
            ))?)
        });
    match role {
        "Dispatcher" => worker = worker.dispatch_fanout(),
        "Scheduler" => {
            worker = worker.schedule(Schedule::every("s", TICK, NewJob::new("tick", ""))?)
        }
        _ => {}
    }
    worker.build()?.run()?;
    Ok(())
}
