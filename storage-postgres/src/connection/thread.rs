//! Running a connection's statements on a thread of their own.
//!
//! libpq blocks until the server answers, and Diesel gives no way to interrupt it. A caller that
//! waits for another thread instead can stop waiting.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use storage_core::{Error, ErrorKind, Result};

type Task = Box<dyn FnOnce() + Send>;

/// The thread ends when this is dropped, once its statement has returned.
pub(super) struct StatementThread {
    // Dropped in this order: the thread ends only when the queue closes.
    tasks: Sender<Task>,
    join: JoinIfIdle,
}

/// Even a thread that is only ending uses OpenSSL's state, and crashes if the process frees that at
/// exit. So it is waited for, unless it is itself waiting for the network.
struct JoinIfIdle {
    thread: Option<JoinHandle<()>>,
    is_busy: Arc<AtomicBool>,
}

/// Work under way. If this is dropped, so is the work's result once it returns.
pub(super) struct Pending<T>(Receiver<T>);

impl StatementThread {
    pub(super) fn spawn() -> Result<Self> {
        let (tasks, queue) = mpsc::channel::<Task>();
        let builder = thread::Builder::new().name("outbox-postgres".to_owned());
        match builder.spawn(move || queue.into_iter().for_each(|task| task())) {
            Ok(thread) => {
                let join = JoinIfIdle {
                    thread: Some(thread),
                    is_busy: Arc::default(),
                };
                Ok(Self { tasks, join })
            }
            Err(source) => {
                let message = "a connection's thread cannot be started; raise the limit on threads";
                Err(Error::with_source(ErrorKind::Unavailable, message, source))
            }
        }
    }

    /// `work` must catch its own panics, and the work before it must have returned.
    pub(super) fn start<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Pending<T> {
        let (reply, pending) = mpsc::sync_channel(1);
        let is_busy = Arc::clone(&self.join.is_busy);
        is_busy.store(true, Ordering::Release);
        let task = move || {
            let result = work();
            is_busy.store(false, Ordering::Release);
            drop(reply.send(result));
        };
        (self.tasks.send(Box::new(task))).expect("the thread lives as long as its sender");
        Pending(pending)
    }
}

impl Drop for JoinIfIdle {
    fn drop(&mut self) {
        if !self.is_busy.load(Ordering::Acquire)
            && let Some(thread) = self.thread.take()
        {
            drop(thread.join());
        }
    }
}

impl<T> Pending<T> {
    pub(super) fn wait(&self, timeout: Duration) -> Option<T> {
        self.0.recv_timeout(timeout).ok()
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    const PATIENCE: Duration = Duration::from_secs(60);

    #[test]
    fn an_idle_thread_has_freed_its_state_when_the_drop_returns() -> Result<()> {
        thread_local!(static STATE: Cell<Option<Arc<()>>> = const { Cell::new(None) });
        for _ in 0..100 {
            let (thread, state) = (StatementThread::spawn()?, Arc::new(()));
            let kept = Arc::clone(&state);
            thread.start(|| STATE.set(Some(kept))).wait(PATIENCE);
            assert_eq!(Arc::strong_count(&state), 2);
            drop(thread);
            assert_eq!(Arc::strong_count(&state), 1);
        }
        Ok(())
    }

    #[test]
    fn a_busy_thread_is_not_waited_for() -> Result<()> {
        let (thread, (answer, network)) = (StatementThread::spawn()?, mpsc::channel());
        let pending = thread.start(move || network.recv_timeout(PATIENCE));
        drop(thread);
        answer.send("rows").expect("the thread is still waiting");
        assert_eq!(pending.wait(PATIENCE), Some(Ok("rows")));
        Ok(())
    }
}
