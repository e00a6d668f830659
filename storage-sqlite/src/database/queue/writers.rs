//! The queue of writers across processes.
//!
//! SQLite's busy handler sleeps while the lock stands free, and lets newcomers overtake. So a
//! writer first waits in the kernel for a lock on a side file. That wait has no timeout, and is
//! left to one helper thread per handle; an uncontended writer never meets the thread.
//!
//! Handing that lock over costs several times a small transaction. A handle that writes again at
//! once therefore keeps it for up to a [`SLICE`], and the helper releases it once it goes unused.
//!
//! The queue only orders writers; SQLite's lock is what keeps them apart. Whenever the queue
//! fails, the writer goes on without a permit.

use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock, PoisonError, Weak};
use std::time::{Duration, Instant};

use storage_core::Result;

use super::side_files::SideFiles;
use crate::database::lock;
use crate::database::wait::Wait;

/// How long a handle may go on starting transactions before it queues again.
const SLICE: Duration = Duration::from_millis(2);
/// The longest gap between two transactions that counts as writing again at once.
const LONGEST_GAP: Duration = Duration::from_micros(50);
/// How often a waiter checks whether the queue has moved.
const STALL_CHECK: Duration = Duration::from_millis(200);

/// The queues of dropped handles whose helpers still wait in the kernel, by process and database.
/// The next handle takes one over, so that opening, timing out and dropping piles up no threads.
static ORPHANS: Mutex<Vec<(u32, PathBuf, Weak<Queue>)>> = Mutex::new(Vec::new());

/// One handle's place among the processes. Only one of its threads may use it at a time.
pub(in crate::database) struct WriterQueue {
    database: PathBuf,
    /// Opened at the first write, so that reading leaves no files behind.
    queue: OnceLock<Option<Arc<Queue>>>,
}

struct Queue {
    files: SideFiles,
    state: Mutex<State>,
    wake_helper: Condvar,
    wake_writer: Condvar,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Phase {
    #[default]
    Out,
    /// The helper is waiting for the locks.
    Queued,
    /// The helper has won both locks, and the writer is waking.
    Granted,
    Writing,
    /// Between two transactions of one slice.
    Kept,
    /// The locks or the helper do not work here.
    Broken,
}

/// How soon this handle's last transaction followed the one before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Pace {
    /// Soon enough that the lock is worth keeping between them.
    #[default]
    BackToBack,
    Occasional,
}

#[derive(Default)]
struct State {
    phase: Phase,
    slice_end: Option<Instant>,
    last_commit: Option<Instant>,
    pace: Pace,
    holds_next: bool,
    has_helper: bool,
    /// Whether the helper is awake, and will release a lock that is kept.
    is_helper_awake: bool,
    /// Whether a writer is still waiting for what the helper is waiting for.
    is_wanted: bool,
    /// Whether the queue was found not to move with the database free, as happens behind a
    /// stopped process. It holds until the helper gets through.
    is_stuck: bool,
    is_closed: bool,
}

impl State {
    fn in_slice(&self, now: Instant) -> bool {
        self.slice_end.is_some_and(|end| now < end)
    }

    fn is_idle(&self, now: Instant) -> bool {
        self.last_commit
            .is_some_and(|last| now > last + LONGEST_GAP)
    }
}

impl WriterQueue {
    pub(in crate::database) fn new(database: PathBuf) -> Self {
        Self {
            database,
            queue: OnceLock::new(),
        }
    }

    /// Whether the next write would open the side files, and create them if they are missing.
    pub(in crate::database) fn is_unopened(&self) -> bool {
        self.queue.get().is_none()
    }

    /// Waits until this handle is first in the queue; `None` means to write without queueing.
    ///
    /// `is_free` tells whether SQLite's write lock could be had at once.
    pub(in crate::database) fn acquire(
        &self,
        wait: &mut Wait<'_>,
        is_free: impl FnMut() -> bool,
    ) -> Result<Option<WriterPermit>> {
        let Some(queue) = self
            .queue
            .get_or_init(|| self.adopt().or_else(|| self.open()))
        else {
            return Ok(None);
        };
        // From here on, any way out releases the lock, or stops waiting for it.
        let permit = WriterPermit(Arc::clone(queue));
        if queue.lock_or_join() {
            queue.wait(wait, is_free)?;
        }
        Ok(Some(permit))
    }

    fn adopt(&self) -> Option<Arc<Queue>> {
        let mut orphans = lock(&ORPHANS);
        orphans.retain(|(process, _, queue)| {
            *process == std::process::id() && queue.strong_count() > 0
        });
        let index = orphans
            .iter()
            .position(|(_, database, _)| *database == self.database)?;
        let queue = orphans.swap_remove(index).2.upgrade()?;
        lock(&queue.state).is_closed = false;
        Some(queue)
    }

    fn open(&self) -> Option<Arc<Queue>> {
        let files = SideFiles::open(&self.database).inspect_err(warn).ok()?;
        Some(Arc::new(Queue {
            files,
            state: Mutex::default(),
            wake_helper: Condvar::new(),
            wake_writer: Condvar::new(),
        }))
    }

    /// Lets the helper end: now, or when the lock that it waits for is released.
    pub(in crate::database) fn close(&self) {
        if let Some(Some(queue)) = self.queue.get() {
            lock(&queue.state).is_closed = true;
            queue.wake_helper.notify_one();
        }
    }
}

impl Drop for WriterQueue {
    fn drop(&mut self) {
        if let Some(Some(queue)) = self.queue.get()
            && lock(&queue.state).phase == Phase::Queued
        {
            let database = std::mem::take(&mut self.database);
            lock(&ORPHANS).push((std::process::id(), database, Arc::downgrade(queue)));
        }
    }
}

fn warn(error: &io::Error) {
    tracing::warn!(%error, "writers cannot queue on the side files, and will be slower under load");
}

impl Queue {
    /// Takes the lock if it is free, and otherwise joins the queue. Tells whether to wait.
    fn lock_or_join(self: &Arc<Self>) -> bool {
        let mut state = lock(&self.state);
        let now = Instant::now();
        state.pace = if state.is_idle(now) {
            Pace::Occasional
        } else {
            Pace::BackToBack
        };
        if state.phase == Phase::Kept {
            if state.in_slice(now) {
                state.phase = Phase::Writing;
            } else {
                self.leave(&mut state);
            }
        }
        if state.phase == Phase::Out
            && let Err(error) = self.join(&mut state, now)
        {
            self.give_up(&mut state, &error);
        }
        state.is_wanted = state.phase == Phase::Queued && !state.is_stuck && !state.is_closed;
        state.is_wanted
    }

    fn join(self: &Arc<Self>, state: &mut State, now: Instant) -> io::Result<()> {
        if state.in_slice(now) && self.files.turn.try_take()? {
            state.phase = Phase::Writing;
            return Ok(());
        }
        state.holds_next = self.files.next.try_take()?;
        if state.holds_next && self.files.turn.try_take()? {
            self.start_slice(state, now);
            return Ok(());
        }
        state.phase = Phase::Queued;
        if !std::mem::replace(&mut state.has_helper, true) {
            let queue = Arc::clone(self);
            let helper = std::thread::Builder::new().name("sqlite-turn".to_owned());
            helper.spawn(move || queue.run_helper())?;
        }
        self.wake_helper.notify_one();
        Ok(())
    }

    fn start_slice(&self, state: &mut State, now: Instant) {
        self.files.next.release();
        state.holds_next = false;
        state.phase = Phase::Writing;
        state.slice_end = Some(now + SLICE);
    }

    fn leave(&self, state: &mut State) {
        if std::mem::take(&mut state.holds_next) {
            self.files.next.release();
        }
        self.files.turn.release();
        state.phase = Phase::Out;
    }

    fn give_up(&self, state: &mut State, error: &io::Error) {
        warn(error);
        self.leave(state);
        state.phase = Phase::Broken;
    }

    /// Returns with the lock, or when there is no point in waiting for it.
    fn wait(&self, wait: &mut Wait<'_>, mut is_free: impl FnMut() -> bool) -> Result<()> {
        let (mut stamp, mut moved) = (self.files.read_stamp(), Instant::now());
        wait.queue("another process is writing", |time| {
            let start = Instant::now();
            loop {
                if self.wait_for_helper(STALL_CHECK.min(time.saturating_sub(start.elapsed()))) {
                    return Some(());
                }
                let (latest, is_over) = (self.files.read_stamp(), start.elapsed() >= time);
                if latest != stamp {
                    (stamp, moved) = (latest, Instant::now());
                } else if (is_over || moved.elapsed() >= STALL_CHECK) && is_free() {
                    let mut state = lock(&self.state);
                    state.is_stuck = state.phase == Phase::Queued && moved.elapsed() >= STALL_CHECK;
                    return Some(());
                }
                if is_over {
                    return None;
                }
            }
        })
    }

    fn wait_for_helper(&self, time: Duration) -> bool {
        let is_queued = |state: &mut State| state.phase == Phase::Queued;
        let woken = self
            .wake_writer
            .wait_timeout_while(lock(&self.state), time, is_queued);
        let (mut state, _) = woken.unwrap_or_else(PoisonError::into_inner);
        if state.phase == Phase::Granted {
            // `-next` opens only now, when the last writer has had time to queue behind it.
            self.start_slice(&mut state, Instant::now());
        }
        state.phase != Phase::Queued
    }

    /// The helper thread.
    fn run_helper(&self) {
        let mut state = lock(&self.state);
        loop {
            let has_no_work = |state: &mut State| state.phase != Phase::Queued && !state.is_closed;
            let woken = self.wake_helper.wait_while(state, has_no_work);
            state = woken.unwrap_or_else(PoisonError::into_inner);
            if state.phase != Phase::Queued {
                state.has_helper = false;
                return;
            }
            let holds_next = state.holds_next;
            drop(state);
            let next = if holds_next {
                Ok(())
            } else {
                self.files.next.take()
            };
            let won = next.and_then(|()| self.files.turn.take());
            state = lock(&self.state);
            (state.holds_next, state.is_stuck) = (true, false);
            match won {
                Err(error) => self.give_up(&mut state, &error),
                Ok(()) if state.is_wanted => state.phase = Phase::Granted,
                Ok(()) => self.leave(&mut state),
            }
            state.is_helper_awake = state.phase == Phase::Granted;
            drop(state);
            self.wake_writer.notify_one();
            self.files.stamp();
            state = self.release_when_unused();
        }
    }

    /// Stays awake through one slice, to release the lock as soon as it goes unused.
    fn release_when_unused(&self) -> MutexGuard<'_, State> {
        let (mut state, start) = (lock(&self.state), Instant::now());
        loop {
            let now = Instant::now();
            let is_over = now > start + SLICE;
            match state.phase {
                Phase::Kept if is_over || state.is_idle(now) => self.leave(&mut state),
                Phase::Granted | Phase::Writing | Phase::Kept if !is_over => {
                    let woken = self.wake_helper.wait_timeout(state, LONGEST_GAP);
                    state = woken.unwrap_or_else(PoisonError::into_inner).0;
                }
                _ => break,
            }
        }
        state.is_helper_awake = false;
        state
    }
}

/// Dropped after the transaction, to let the next writer in.
pub(in crate::database) struct WriterPermit(Arc<Queue>);

impl Drop for WriterPermit {
    fn drop(&mut self) {
        let mut state = lock(&self.0.state);
        let now = Instant::now();
        state.is_wanted = false;
        state.last_commit = Some(now);
        match state.phase {
            Phase::Writing
                if state.is_helper_awake
                    && state.pace == Pace::BackToBack
                    && state.in_slice(now) =>
            {
                state.phase = Phase::Kept;
            }
            Phase::Writing | Phase::Granted => self.0.leave(&mut state),
            _ => {}
        }
    }
}
