//! Keeping a test in step with a worker's threads.

use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Condvar, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use storage_core::Result;
use storage_core::worker::{Control, Report, Worker};

/// How long a test waits for what must happen.
pub(crate) const PATIENCE: Duration = Duration::from_secs(30);

#[track_caller]
pub(crate) fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < PATIENCE, "never true: {what}");
        thread::sleep(Duration::from_millis(1));
    }
}

/// Gives a worker the time to do what it must not.
pub(crate) fn linger() {
    thread::sleep(Duration::from_millis(40));
}

/// A list that threads share.
pub(crate) struct Log<T>(Arc<Mutex<Vec<T>>>);

impl<T> Clone for Log<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<T: Clone> Log<T> {
    pub(crate) fn new() -> Self {
        Self(Arc::default())
    }

    pub(crate) fn push(&self, entry: T) {
        self.0.lock().unwrap().push(entry);
    }

    pub(crate) fn len(&self) -> usize {
        self.0.lock().unwrap().len()
    }

    pub(crate) fn all(&self) -> Vec<T> {
        self.0.lock().unwrap().clone()
    }

    pub(crate) fn sorted(&self) -> Vec<T>
    where
        T: Ord,
    {
        let mut all = self.all();
        all.sort();
        all
    }

    /// All entries, once there are at least `count`.
    #[track_caller]
    pub(crate) fn wait_for(&self, count: usize) -> Vec<T> {
        eventually(&format!("{count} entries"), || self.len() >= count);
        self.all()
    }
}

impl Log<String> {
    pub(crate) fn count(&self, line: &str) -> usize {
        self.all().iter().filter(|entry| *entry == line).count()
    }

    #[track_caller]
    pub(crate) fn wait_for_line(&self, line: &str) {
        eventually(line, || self.count(line) > 0);
    }
}

/// Holds threads until they are let through.
#[derive(Clone, Default)]
pub(crate) struct Gate(Arc<(Mutex<usize>, Condvar)>);

impl Gate {
    pub(crate) fn opened() -> Self {
        let gate = Self::default();
        gate.open();
        gate
    }

    pub(crate) fn open(&self) {
        self.admit(usize::MAX);
    }

    pub(crate) fn close(&self) {
        self.admit(0);
    }

    /// Lets the next `count` through.
    pub(crate) fn admit(&self, count: usize) {
        *self.0.0.lock().unwrap() = count;
        self.0.1.notify_all();
    }

    pub(crate) fn pass(&self) {
        let permits = self.0.0.lock().unwrap();
        *self.0.1.wait_while(permits, |left| *left == 0).unwrap() -= 1;
    }
}

/// A worker that runs on another thread, and is stopped when this is dropped.
pub(crate) struct Started {
    pub(crate) control: Control,
    result: Receiver<Result<Report>>,
}

impl Started {
    pub(crate) fn new(worker: Worker) -> Self {
        let (control, (sender, result)) = (worker.control(), mpsc::channel());
        thread::spawn(move || sender.send(worker.run()));
        Self { control, result }
    }

    /// Like `new`, with a runtime for async handlers if the feature is on.
    pub(crate) fn on_runtime(worker: Worker) -> Self {
        let (control, (sender, result)) = (worker.control(), mpsc::channel());
        thread::spawn(move || {
            #[cfg(feature = "tokio")]
            let runtime = tokio::runtime::Runtime::new().unwrap();
            #[cfg(feature = "tokio")]
            let _within = runtime.enter();
            sender.send(worker.run())
        });
        Self { control, result }
    }

    /// Waits for the run to end.
    #[track_caller]
    pub(crate) fn result(self) -> Result<Report> {
        let result = self.result.recv_timeout(PATIENCE);
        result.expect("the run did not end")
    }

    /// Waits for the run to end, and tallies it.
    #[track_caller]
    pub(crate) fn join(self) -> String {
        super::tally(&self.result().unwrap())
    }

    /// Drains with no deadline to speak of, and tallies the run.
    #[track_caller]
    pub(crate) fn drain(self) -> String {
        self.control.drain_within(Duration::MAX);
        self.join()
    }

    #[track_caller]
    pub(crate) fn assert_goes_on(&self) {
        linger();
        let result = self.result.try_recv();
        assert!(result.is_err(), "the run ended with {result:?}");
    }
}

impl Drop for Started {
    fn drop(&mut self) {
        self.control.stop();
    }
}
