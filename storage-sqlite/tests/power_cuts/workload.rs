//! One run of the application: random steps, from opening the store to closing it.

use std::sync::Barrier;
use std::thread::{self, ScopedJoinHandle};

use anyhow::{Result, anyhow};
use diesel::connection::SimpleConnection;
use diesel::sqlite::{SqliteTraceEvent, SqliteTraceFlags};
use fastrand::Rng;
use storage_core::ManualClock;
use storage_core::prelude::*;
use storage_core::worker::{Until, Worker, WorkerBuilder};
use storage_sqlite::SqliteStore;
use storage_sqlite::database::Builder;

use crate::application::{self, Kind, RETRY_DELAY, Request};
use crate::history::{Recorder, Stage};
use crate::setting::{Mode, Setting};
use crate::state::State;
use crate::support::Sql;
use crate::vfs::Recording;

/// What a run does besides small steps on one thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Extra {
    Nothing,
    WideEvent,
    /// How the threads take turns does not follow from the seed.
    Threads,
}

/// The settings of the application's handles. They record the state after each commit.
pub(crate) fn database(
    setting: Setting,
    recording: &Recording,
    recorder: &Recorder,
    random: &mut Rng,
) -> Result<Builder> {
    let (path, recorder) = (recording.path(), recorder.clone());
    let builder = (setting.mode.database(recording.location()?))
        // Small values bring checkpoints, truncations of the WAL, and writes ahead of the commit.
        .pragma("wal_autocheckpoint", [10, 40, 150][random.usize(..3)])
        .pragma("journal_size_limit", [0, 1 << 20][random.usize(..2)])
        .pragma("cache_size", [5, 2_000][random.usize(..2)]);
    Ok(builder.on_open(move |conn| {
        if let Some(level) = setting.weakened_to {
            conn.batch_execute(&format!("PRAGMA synchronous = {level}"))?;
        }
        let (path, recorder) = (path.clone(), recorder.clone());
        conn.on_trace(SqliteTraceFlags::PROFILE, move |event| {
            if let SqliteTraceEvent::Profile { sql: "COMMIT", .. } = event {
                recorder.committed(State::read_file(&path));
            }
        });
        Ok(())
    }))
}

pub(crate) struct Workload<'a> {
    pub(crate) mode: Mode,
    pub(crate) extra: Extra,
    pub(crate) database: Builder,
    pub(crate) recorder: &'a Recorder,
    pub(crate) clock: &'a ManualClock,
    pub(crate) random: &'a mut Rng,
    /// How many requests this run and those before it have made.
    pub(crate) requests: &'a mut usize,
}

/// Threads only ever share one of these. Its single writing connection is then still taken while a
/// commit's state is read, so that no other commit can come between.
pub(crate) struct Handles {
    producer: SqliteStore,
    worker: SqliteStore,
}

impl Workload<'_> {
    /// Opening undoes what a rollback journal holds, and closing copies what a WAL holds.
    pub(crate) fn recover(&mut self) -> Result<()> {
        self.database.clone().open()?.close();
        self.recorder.ended(Stage::Recover);
        Ok(())
    }

    pub(crate) fn open(&mut self) -> Result<Handles> {
        let open = || application::open(self.database.clone(), self.clock);
        let (producer, worker) = (open()?, open()?);
        self.recorder.ended(Stage::Open);
        Ok(Handles { producer, worker })
    }

    pub(crate) fn close(&mut self, handles: &Handles) {
        handles.producer.database().close();
        handles.worker.database().close();
        self.recorder.ended(Stage::Close);
    }

    pub(crate) fn step(&mut self, handles: &mut Handles) -> Result<()> {
        match (self.extra, self.random.u8(..40)) {
            (Extra::Threads, 0..6) => self.put_from_threads(&handles.producer),
            (Extra::Threads, 6..12) => self.put_and_work_at_once(&handles.worker),
            (Extra::WideEvent, 0..8) => self.fan_out_once(handles),
            (_, 12..22) => self.work(&handles.worker),
            (_, 22) if self.mode.is_wal() => self.put_during_a_read(handles),
            (_, 23) => {
                self.close(handles);
                *handles = self.open()?;
                Ok(())
            }
            _ => self.put(&handles.producer),
        }
    }

    fn request(&mut self, kind: Kind) -> Request {
        *self.requests += 1;
        let number = match kind {
            Kind::Unique => self.random.usize(..3),
            _ => *self.requests,
        };
        Request { kind, number }
    }

    fn put(&mut self, store: &SqliteStore) -> Result<()> {
        use Kind::{Doomed, Event, Flaky, Order, Ordered, Plain, Unique};
        let kinds = [Plain, Unique, Order, Ordered, Ordered, Flaky, Doomed, Event];
        let kind = kinds[self.random.usize(..kinds.len())];
        save(self.request(kind), store, self.recorder)?;
        self.recorder.ended(Stage::Put);
        Ok(())
    }

    /// The reader keeps checkpoints from copying all of the WAL.
    fn put_during_a_read(&mut self, handles: &Handles) -> Result<()> {
        let puts = |_: &mut _| (0..3).try_for_each(|_| self.put(&handles.producer));
        handles.worker.read(puts)
    }

    fn worker(&mut self, store: &SqliteStore) -> WorkerBuilder<SqliteStore> {
        let recorder = self.recorder.clone();
        application::worker(store, move |name| recorder.sent(name)).batch(self.random.usize(1..=4))
    }

    fn work(&mut self, store: &SqliteStore) -> Result<()> {
        self.clock.advance(RETRY_DELAY);
        self.worker(store).build()?.run_due()?;
        self.recorder.ended(Stage::Work);
        Ok(())
    }

    /// Publishes a wide event unless the database has one, and dispatches what is left of it.
    fn fan_out_once(&mut self, handles: &Handles) -> Result<()> {
        let query = "SELECT name FROM requests WHERE name LIKE 'WideEvent-%'";
        let published = handles.producer.read(|tx| tx.connection().texts(query))?;
        if published.is_empty() {
            let event = self.request(Kind::WideEvent);
            save(event, &handles.producer, self.recorder)?;
            self.recorder.ended(Stage::PublishPages);
        }
        let dispatcher = Worker::builder(handles.worker.clone()).dispatch_fanout();
        dispatcher.build()?.run_due()?;
        self.recorder.ended(Stage::Dispatch);
        Ok(())
    }

    /// Holds the write lock while the threads start, so that their puts are likely to share a
    /// commit.
    fn put_from_threads(&mut self, store: &SqliteStore) -> Result<()> {
        let requests = [(); 4].map(|()| self.request(Kind::Plain));
        let (recorder, start) = (self.recorder, &Barrier::new(requests.len() + 1));
        let earlier = recorder.history().commits.len();
        thread::scope(|scope| {
            let threads = store.write(|_| {
                let threads = requests.map(|request| {
                    scope.spawn(move || {
                        start.wait();
                        save(request, store, recorder)
                    })
                });
                start.wait();
                anyhow::Ok(threads)
            })?;
            threads.into_iter().try_for_each(join)
        })?;
        let mut history = recorder.history();
        // The first commit only let go of the lock.
        if let [_, (end, _)] = history.commits[earlier..] {
            history.stages.push((end, Stage::SharedCommit));
        }
        drop(history);
        recorder.ended(Stage::Put);
        Ok(())
    }

    fn put_and_work_at_once(&mut self, store: &SqliteStore) -> Result<()> {
        let worker = self.worker(store).concurrency(3).until(Until::Idle);
        let worker = worker.build()?;
        let producers = [Kind::Plain, Kind::Plain, Kind::Ordered, Kind::Event]
            .map(|kind| [self.request(kind), self.request(kind)]);
        let recorder = self.recorder;
        thread::scope(|scope| {
            let threads = producers.map(|requests| {
                let save = move |request| save(request, store, recorder);
                scope.spawn(move || requests.into_iter().try_for_each(save))
            });
            worker.run()?;
            threads.into_iter().try_for_each(join)
        })?;
        recorder.ended(Stage::Threads);
        Ok(())
    }
}

fn save(request: Request, store: &SqliteStore, recorder: &Recorder) -> Result<()> {
    request.save(store)?;
    recorder.acknowledged(request);
    Ok(())
}

fn join(thread: ScopedJoinHandle<'_, Result<()>>) -> Result<()> {
    thread.join().map_err(|_| anyhow!("a producer panicked"))?
}
