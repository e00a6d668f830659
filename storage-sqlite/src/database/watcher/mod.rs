//! Notices the commits of other connections and processes.
//!
//! One thread, with a connection of its own, asks SQLite whether `data_version` has moved. File
//! events only tell it when asking is worthwhile. It holds no snapshot between two questions.

#[cfg(target_os = "linux")]
mod inotify;
mod timer;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use diesel::RunQueryDsl;
use storage_core::Watch;
use storage_core::backend::Changes;

use super::connection::statements::DataVersion;
use super::connection::{Connection, Connector};
use super::{beside, lock};

/// A write to the file comes before its commit is visible, so the question is repeated after
/// pauses that double from the first to the longest.
const FIRST_PAUSE: Duration = Duration::from_micros(50);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);
/// The pause where there are no file events.
const POLL: Duration = Duration::from_millis(5);
/// More events than this within one [`BUSY_INTERVAL`] mean constant commits. Following each would
/// slow the writers down, so for some intervals the thread asks only once in each.
const BUSY_WRITES: u32 = 24;
const BUSY_INTERVAL: Duration = Duration::from_millis(10);
const BUSY_INTERVALS: u32 = 20;

/// What the thread sleeps on.
trait Sleeper: Send + Sync {
    /// Starts or stops listening for writes to the file. Tells whether it is now listening.
    fn listen(&self, on: bool) -> bool;
    /// Sleeps for `time`, or until [`stop`](Self::stop) or a write that it listens for.
    fn sleep(&self, time: Duration) -> WokenBy;
    fn stop(&self);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum WokenBy {
    Time,
    #[cfg_attr(not(target_os = "linux"), allow(dead_code))]
    Write,
    Stop,
}

#[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
fn sleeper_for(file: &Path) -> Arc<dyn Sleeper> {
    #[cfg(target_os = "linux")]
    match inotify::Inotify::new(file) {
        Ok(inotify) => return Arc::new(inotify),
        Err(error) => tracing::debug!(%error, "inotify is refused, so changes are polled for"),
    }
    Arc::new(timer::Timer::default())
}

pub(super) struct Watcher {
    connector: Arc<Connector>,
    /// The file that a commit writes to.
    file: PathBuf,
    changes: Changes,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    running: Option<(Arc<dyn Sleeper>, JoinHandle<()>)>,
    is_closed: bool,
}

impl Watcher {
    pub(super) fn new(
        connector: &Arc<Connector>,
        database: &Path,
        is_wal: bool,
        changes: &Changes,
    ) -> Self {
        Self {
            connector: Arc::clone(connector),
            file: beside(database, if is_wal { "-wal" } else { "" }),
            changes: changes.clone(),
            state: Arc::default(),
        }
    }

    /// A new watch, with the thread running behind it.
    pub(super) fn watch(&self) -> Watch {
        self.watch_with(sleeper_for)
    }

    fn watch_with(&self, sleeper_for: fn(&Path) -> Arc<dyn Sleeper>) -> Watch {
        let watch = self.changes.watch();
        let mut state = lock(&self.state);
        if state.running.is_none() && !state.is_closed {
            let sleeper = sleeper_for(&self.file);
            let mut watcher = WatcherThread {
                connector: Arc::clone(&self.connector),
                connection: None,
                version: None,
                changes: self.changes.clone(),
                state: Arc::clone(&self.state),
                sleeper: Arc::clone(&sleeper),
            };
            // Before returning, so that every commit after the caller's first mark is a change.
            watcher.version = watcher.read_version();
            let thread = std::thread::Builder::new().name("sqlite-watch".to_owned());
            match thread.spawn(move || watcher.run()) {
                Ok(thread) => state.running = Some((sleeper, thread)),
                Err(error) => tracing::warn!(%error, "cannot watch for other processes' commits"),
            }
        }
        watch
    }

    /// Returns once the thread has closed its connection.
    pub(super) fn close(&self) {
        let mut state = lock(&self.state);
        state.is_closed = true;
        let running = state.running.take();
        drop(state);
        if let Some((sleeper, thread)) = running {
            sleeper.stop();
            // A panic there has been printed already, and there is nothing left to clean up.
            let _ = thread.join();
        }
    }
}

/// The thread's side.
struct WatcherThread {
    connector: Arc<Connector>,
    connection: Option<Connection>,
    version: Option<i64>,
    changes: Changes,
    state: Arc<Mutex<State>>,
    sleeper: Arc<dyn Sleeper>,
}

impl WatcherThread {
    fn run(mut self) {
        while self
            .follow_writes()
            .and_then(|()| self.poll_while_busy())
            .is_some()
        {}
    }

    /// Asks after each write, until they come too fast. `None` ends the thread.
    fn follow_writes(&mut self) -> Option<()> {
        let mut is_listening = false;
        let mut pause = FIRST_PAUSE;
        let (mut window, mut writes) = (Instant::now(), 0);
        while writes <= BUSY_WRITES {
            is_listening = is_listening || self.sleeper.listen(true);
            self.check_for_commit();
            if self.sleep(if is_listening { pause } else { POLL })? == WokenBy::Write {
                if window.elapsed() > BUSY_INTERVAL {
                    (window, writes) = (Instant::now(), 0);
                }
                writes += 1;
                if !self.check_for_commit() {
                    // A plain sleep, or each further write of this commit would wake the thread.
                    std::thread::sleep(FIRST_PAUSE);
                }
                pause = FIRST_PAUSE;
            } else {
                pause = (pause * 2).min(LONGEST_PAUSE);
            }
        }
        Some(())
    }

    /// Asks once an interval while commits keep coming. `None` ends the thread.
    fn poll_while_busy(&mut self) -> Option<()> {
        self.sleeper.listen(false);
        for _ in 0..BUSY_INTERVALS {
            self.sleep(BUSY_INTERVAL)?;
            if !self.check_for_commit() {
                break;
            }
        }
        Some(())
    }

    /// `None` if the handle is closed or nothing watches any more.
    fn sleep(&mut self, time: Duration) -> Option<WokenBy> {
        if !self.changes.is_watched() {
            // Again under the lock, so that a new watch either is seen or starts a new thread.
            let mut state = lock(&self.state);
            if !self.changes.is_watched() {
                self.connection = None;
                state.running = None;
                return None;
            }
        }
        Some(self.sleeper.sleep(time)).filter(|woken| *woken != WokenBy::Stop)
    }

    /// Wakes the watches if something was committed, and tells whether it was.
    fn check_for_commit(&mut self) -> bool {
        let version = self.read_version();
        let has_moved = version.is_some() && version != self.version;
        if has_moved {
            self.version = version;
            self.changes.notify();
        }
        has_moved
    }

    /// A failure costs only latency, and the transactions that meet it too will report it.
    fn read_version(&mut self) -> Option<i64> {
        if self.connection.is_none() {
            self.connection = self.connector.bare().ok();
        }
        let connection = self.connection.as_mut()?;
        if connection.check_files().is_err() {
            // Whoever waits will try a transaction, and learn why the handle has stopped.
            self.connection = None;
            self.changes.notify();
            return None;
        }
        let version = DataVersion.get_result(&mut connection.conn).ok()?;
        connection.note_log();
        Some(version)
    }
}

#[cfg(test)]
mod tests {
    use diesel::connection::SimpleConnection;
    use storage_core::Wake;

    use super::*;
    use crate::database::settings::Settings;
    use crate::database::{Database, Location};

    /// Each sleeper, the portable one included, through single commits and a flood of them.
    #[test]
    fn every_commit_of_another_connection_rings() -> anyhow::Result<()> {
        for sleeper in [sleeper_for, |_: &Path| {
            Arc::new(timer::Timer::default()) as _
        }] {
            let folder = tempfile::tempdir()?;
            let file = folder.path().join("watched.db");
            let writer = Database::open(&file)?;
            let connector = Connector::new(&Location::path(&file), Settings::default())?;
            let watcher = Watcher::new(&Arc::new(connector), &file, true, &Changes::new());
            let watch = watcher.watch_with(sleeper);
            for version in 1..=100 {
                let mark = watch.mark();
                let change = format!("PRAGMA user_version = {version}");
                writer.write(|conn| anyhow::Ok(conn.batch_execute(&change)?))?;
                assert_eq!(watch.wait(mark, Duration::from_secs(60)), Wake::Changed);
            }
            watcher.close();
        }
        Ok(())
    }
}
