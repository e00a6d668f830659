//! This project's store and worker.

use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Result, anyhow};
use bench_harness::{KINDS, Shape};
use storage_core::prelude::*;
use storage_core::worker::{Control, Failure, Report, Worker};
use storage_core::{Clock, PolicyChange, SystemClock, Timestamp};
use storage_postgres::PostgresStore;

use super::queue::{OpenQueue, Queue};
use crate::database::Database;
use crate::message::Message;
use crate::tuning::Tuning;

const HOUR_IN_MILLIS: i64 = 3_600_000;

pub enum Ours {
    Plain,
    /// It keeps the payloads too, as the peers do.
    WithHistory,
}

struct Open {
    shape: Shape,
    /// When the first job of a mix is due.
    first_due: Timestamp,
    store: PostgresStore,
    waiting: Vec<Worker>,
    running: Vec<(Control, JoinHandle<storage_core::Result<Report>>)>,
}

impl Queue for Ours {
    fn name(&self) -> &'static str {
        match self {
            Self::Plain => "storage-postgres",
            Self::WithHistory => "storage-postgres, with a history",
        }
    }

    fn tunings(&self) -> Vec<Tuning> {
        [1, 2, 4]
            .map(|workers| Tuning::new(workers, 1000, workers))
            .into()
    }

    fn with_batch(&self, batch: usize) -> Tuning {
        Tuning::new(1, batch, 1)
    }

    fn open(
        &self,
        database: &mut Database,
        tuning: Tuning,
        shape: Shape,
    ) -> Result<Box<dyn OpenQueue>> {
        let store = PostgresStore::builder(&database.url).migrate()?;
        if let Self::WithHistory = self {
            let policy = PolicyChange::new(KINDS[0]).history(Duration::from_secs(86_400));
            store.set_policy(policy.history_payload(true))?;
        }
        let worker = |_| {
            let mut worker = Worker::builder(store.clone())
                .batch(tuning.batch)
                .concurrency(tuning.handlers / tuning.claimers);
            for kind in shape.handled_kinds() {
                worker = worker.handle(kind.as_str(), |payload, _| {
                    let message = serde_json::from_slice(&payload).map_err(Failure::permanent);
                    message.map(Message::handle)
                });
            }
            worker.build()
        };
        Ok(Box::new(Open {
            shape,
            first_due: Timestamp::from_millis(SystemClock.now().as_millis() - HOUR_IN_MILLIS)?,
            waiting: (0..tuning.claimers).map(worker).collect::<Result<_, _>>()?,
            running: Vec::new(),
            store,
        }))
    }
}

impl Open {
    fn job(&self, message: &Message) -> Result<NewJob> {
        let kind = KINDS[self.shape.kind(message.id)];
        let job = NewJob::new(kind, serde_json::to_vec(message)?);
        let Some(labels) = self.shape.labels(message.id) else {
            return Ok(job);
        };
        // As if each was put 1 ms after the one before, which would take a statement for each.
        let due = self
            .first_due
            .saturating_add(Duration::from_millis(message.id as u64));
        let job = job
            .due(due)
            .group(labels.group)
            .header("traceparent", labels.traceparent);
        Ok(match labels.ordering_key {
            Some(key) => job.ordering_key(key),
            None => job,
        })
    }
}

impl OpenQueue for Open {
    fn put(&mut self, messages: &[Message]) -> Result<()> {
        let jobs: Result<Vec<_>> = messages.iter().map(|message| self.job(message)).collect();
        self.store.put_all(jobs?)?;
        Ok(())
    }

    fn put_one(&mut self, message: Message) -> Result<()> {
        self.store.put(self.job(&message)?)?;
        Ok(())
    }

    fn start(&mut self) -> Result<()> {
        let start = |worker: Worker| (worker.control(), thread::spawn(|| worker.run()));
        self.running.extend(self.waiting.drain(..).map(start));
        Ok(())
    }

    fn is_empty(&mut self, database: &mut Database) -> Result<bool> {
        database.holds("NOT EXISTS (SELECT FROM outbox_jobs)")
    }

    fn stop(self: Box<Self>) -> Result<()> {
        for (control, thread) in self.running {
            control.drain();
            thread.join().map_err(|_| anyhow!("a worker panicked"))??;
        }
        Ok(())
    }
}
