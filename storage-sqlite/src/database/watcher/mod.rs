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
use super::connection::{Connector, Link};
use super::lock;

/// A write to the file comes before its commit is visible, so the question is repeated after
/// pauses that double from the first to the longest.
const FIRST_PAUSE: Duration = Duration::from_micros(50);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);
/// The pause where there are no file events.
const POLL: Duration = Duration::from_millis(5);
/// More events than this within one [`BEAT`] mean constant commits. Following each would slow the
/// writers down, so for some beats the thread asks only once in each.
const FLOOD: u32 = 24;
const BEAT: Duration = Duration::from_millis(10);
const FLOOD_BEATS: u32 = 20;

/// What the thread sleeps on.
trait Alarm: Send + Sync {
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
fn alarm_for(file: &Path) -> Arc<dyn Alarm> {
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
    running: Option<(Arc<dyn Alarm>, JoinHandle<()>)>,
    is_closed: bool,
}

impl Watcher {
    pub(super) fn new(
        connector: &Arc<Connector>,
        database: &Path,
        is_wal: bool,
        changes: &Changes,
    ) -> Self {
        let mut file = database.as_os_str().to_owned();
        file.push(if is_wal { "-wal" } else { "" });
        Self {
            connector: Arc::clone(connector),
            file: file.into(),
            changes: changes.clone(),
            state: Arc::default(),
        }
    }

    /// A new watch, with the thread running behind it.
    pub(super) fn watch(&self) -> Watch {
        self.watch_with(alarm_for)
    }

    fn watch_with(&self, alarm_for: fn(&Path) -> Arc<dyn Alarm>) -> Watch {
        let watch = self.changes.watch();
        let mut state = lock(&self.state);
        if state.running.is_none() && !state.is_closed {
            let alarm = alarm_for(&self.file);
            let mut lookout = Lookout {
                connector: Arc::clone(&self.connector),
                link: None,
                version: None,
                changes: self.changes.clone(),
                state: Arc::clone(&self.state),
                alarm: Arc::clone(&alarm),
            };
            // Before returning, so that every commit after the caller's first mark is a change.
            lookout.version = lookout.read_version();
            let thread = std::thread::Builder::new().name("sqlite-watch".to_owned());
            match thread.spawn(move || lookout.run()) {
                Ok(thread) => state.running = Some((alarm, thread)),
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
        if let Some((alarm, thread)) = running {
            alarm.stop();
            // A panic there has been printed already, and there is nothing left to clean up.
            let _ = thread.join();
        }
    }
}

/// The thread's side.
struct Lookout {
    connector: Arc<Connector>,
    link: Option<Link>,
    version: Option<i64>,
    changes: Changes,
    state: Arc<Mutex<State>>,
    alarm: Arc<dyn Alarm>,
}

impl Lookout {
    fn run(mut self) {
        while self
            .follow_writes()
            .and_then(|()| self.keep_the_beat())
            .is_some()
        {}
    }

    /// Asks after each write, until they flood in. `None` ends the thread.
    fn follow_writes(&mut self) -> Option<()> {
        let mut is_listening = false;
        let mut pause = FIRST_PAUSE;
        let (mut window, mut writes) = (Instant::now(), 0);
        while writes <= FLOOD {
            is_listening = is_listening || self.alarm.listen(true);
            self.look();
            if self.sleep(if is_listening { pause } else { POLL })? == WokenBy::Write {
                if window.elapsed() > BEAT {
                    (window, writes) = (Instant::now(), 0);
                }
                writes += 1;
                if !self.look() {
                    // Not on the alarm: the rest of this commit's writes would each ring it.
                    std::thread::sleep(FIRST_PAUSE);
                }
                pause = FIRST_PAUSE;
            } else {
                pause = (pause * 2).min(LONGEST_PAUSE);
            }
        }
        Some(())
    }

    /// Asks once a beat while commits keep coming. `None` ends the thread.
    fn keep_the_beat(&mut self) -> Option<()> {
        self.alarm.listen(false);
        for _ in 0..FLOOD_BEATS {
            self.sleep(BEAT)?;
            if !self.look() {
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
                self.link = None;
                state.running = None;
                return None;
            }
        }
        Some(self.alarm.sleep(time)).filter(|woken| *woken != WokenBy::Stop)
    }

    /// Rings the watches if something was committed, and tells whether it was.
    fn look(&mut self) -> bool {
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
        if self.link.is_none() {
            self.link = self.connector.bare().ok();
        }
        DataVersion.get_result(&mut self.link.as_mut()?.conn).ok()
    }
}

#[cfg(test)]
mod tests {
    use diesel::connection::SimpleConnection;
    use storage_core::Wake;

    use super::*;
    use crate::database::settings::Settings;
    use crate::database::{Database, Location};

    /// Each alarm, the portable one included, through single commits and a flood of them.
    #[test]
    fn every_commit_of_another_connection_rings() -> anyhow::Result<()> {
        for alarm in [alarm_for, |_: &Path| Arc::new(timer::Timer::default()) as _] {
            let folder = tempfile::tempdir()?;
            let file = folder.path().join("watched.db");
            let writer = Database::open(&file)?;
            let connector = Connector::new(&Location::path(&file), Settings::default())?;
            let watcher = Watcher::new(&Arc::new(connector), &file, true, &Changes::new());
            let watch = watcher.watch_with(alarm);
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
