//! Running a connection's statements on a thread of their own.
//!
//! libpq blocks until the server answers, and Diesel gives no way to interrupt it. A caller that
//! waits for another thread instead can stop waiting.

use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::Duration;

use storage_core::{Error, ErrorKind, Result};

type Task = Box<dyn FnOnce() + Send>;

/// The thread ends when this is dropped, once its statement has returned.
pub(super) struct StatementThread(Sender<Task>);

/// Work under way. If this is dropped, so is the work's result once it returns.
pub(super) struct Pending<T>(Receiver<T>);

impl StatementThread {
    pub(super) fn spawn() -> Result<Self> {
        let (tasks, queue) = mpsc::channel::<Task>();
        let builder = thread::Builder::new().name("outbox-postgres".to_owned());
        match builder.spawn(move || queue.into_iter().for_each(|task| task())) {
            Ok(_) => Ok(Self(tasks)),
            Err(source) => {
                let message = "a connection's thread cannot be started; raise the limit on threads";
                Err(Error::with_source(ErrorKind::Unavailable, message, source))
            }
        }
    }

    /// `work` must catch its own panics.
    pub(super) fn start<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Pending<T> {
        let (reply, pending) = mpsc::sync_channel(1);
        let task = move || drop(reply.send(work()));
        (self.0.send(Box::new(task))).expect("the thread lives as long as its sender");
        Pending(pending)
    }
}

impl<T> Pending<T> {
    pub(super) fn wait(&self, timeout: Duration) -> Option<T> {
        self.0.recv_timeout(timeout).ok()
    }
}
