//! This project's store and worker.

use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Result, anyhow};
use storage_core::PolicyChange;
use storage_core::prelude::*;
use storage_core::worker::{Control, Failure, Report, Worker};
use storage_postgres::PostgresStore;

use super::{Message, OpenQueue, Queue, Tuning};
use crate::database::Database;

pub enum Ours {
    Plain,
    /// It keeps the payloads too, as the peers do.
    WithHistory,
}

struct Open {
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

    fn open(&self, database: &mut Database, tuning: Tuning) -> Result<Box<dyn OpenQueue>> {
        let store = PostgresStore::builder(&database.url).migrate()?;
        if let Self::WithHistory = self {
            let policy = PolicyChange::new("message").history(Duration::from_secs(86_400));
            store.set_policy(policy.history_payload(true))?;
        }
        let worker = |_| {
            Worker::builder(store.clone())
                .batch(tuning.batch)
                .concurrency(tuning.handlers / tuning.claimers)
                .handle("message", |payload, _| {
                    let message = serde_json::from_slice(&payload).map_err(Failure::permanent);
                    message.map(Message::handle)
                })
                .build()
        };
        Ok(Box::new(Open {
            waiting: (0..tuning.claimers).map(worker).collect::<Result<_, _>>()?,
            running: Vec::new(),
            store,
        }))
    }
}

impl OpenQueue for Open {
    fn put(&mut self, messages: &[Message]) -> Result<()> {
        let job = |message| Ok(NewJob::new("message", serde_json::to_vec(message)?));
        let jobs: Result<Vec<_>> = messages.iter().map(job).collect();
        self.store.put_all(jobs?)?;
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
