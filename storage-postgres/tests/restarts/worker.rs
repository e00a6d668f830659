//! A worker in a process of its own: this test's program, run again.

use std::io::{self, BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{env, thread};

use anyhow::{Context, Result, ensure};
use diesel::connection::SimpleConnection;
use storage_core::Transactor;
use storage_core::worker::{Backoff, Worker};
use storage_postgres::{PostgresStore, PostgresTx, classify};

pub(crate) const AT_LEAST_ONCE: &str = "at-least-once";
pub(crate) const EXACTLY_ONCE: &str = "exactly-once";

const URL: &str = "OUTBOX_TEST_WORKER_URL";
const READY: &str = "the store is open";

/// The outbox to work on, if this process is a worker.
pub(crate) fn assigned_url() -> Option<String> {
    env::var(URL).ok()
}

fn deliver(payload: &[u8], tx: &mut PostgresTx) -> storage_core::Result<()> {
    let id = String::from_utf8_lossy(payload);
    let sql = format!("INSERT INTO deliveries VALUES ({id})");
    tx.connection().batch_execute(&sql).map_err(classify)
}

/// Works until the standard input closes.
pub(crate) fn run(url: &str) -> Result<()> {
    let store = PostgresStore::open(url)?;
    let worker = Worker::builder(store.clone())
        .concurrency(2)
        .batch(4)
        .lease(Duration::from_secs(3))
        .poll(Duration::from_millis(200))
        .backoff(Backoff::new(
            Duration::from_millis(50),
            Duration::from_millis(200),
        ))
        .max_attempts(u32::MAX)
        .max_lapses(u32::MAX)
        .handle(AT_LEAST_ONCE, move |payload, context| {
            context.set_result(&payload[..]);
            Ok(store.write(|tx| deliver(&payload, tx))?)
        })
        .handle_in_transaction(EXACTLY_ONCE, |payload, context, tx| {
            context.set_result(&payload[..]);
            Ok(deliver(&payload, tx)?)
        })
        .build()?;
    let control = worker.control();
    thread::spawn(move || {
        io::stdin().lines().for_each(drop);
        control.drain();
    });
    println!("{READY}");
    worker.run()?;
    Ok(())
}

pub(crate) struct WorkerProcess(Child);

impl WorkerProcess {
    pub(crate) fn start(url: &str) -> Result<Self> {
        let child = Command::new(env::current_exe()?)
            .args([crate::TEST, "--exact", "--ignored", "--nocapture"])
            .env(URL, url)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let mut worker = Self(child);
        let output = BufReader::new(worker.0.stdout.as_mut().context("no output")?);
        let mut lines = output.lines().map_while(Result::ok);
        ensure!(
            lines.any(|line| line.ends_with(READY)),
            "a worker did not start"
        );
        Ok(worker)
    }

    pub(crate) fn check_alive(&mut self) -> Result<()> {
        let status = self.0.try_wait()?;
        ensure!(status.is_none(), "a worker ended by itself: {status:?}");
        Ok(())
    }

    /// Kills it, and starts another.
    pub(crate) fn replace(&mut self, url: &str) -> Result<()> {
        self.check_alive()?;
        self.0.kill()?;
        *self = Self::start(url)?;
        Ok(())
    }

    pub(crate) fn drain(mut self) -> Result<()> {
        self.check_alive()?;
        drop(self.0.stdin.take());
        ensure!(self.0.wait()?.success(), "a worker failed");
        Ok(())
    }
}

impl Drop for WorkerProcess {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}
