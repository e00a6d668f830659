//! The driver of `run_due`: every action in turn, on the calling thread.

use super::engine::Engine;
use crate::Result;
use crate::worker::machine::Mode;
use crate::worker::report::Report;

impl Engine {
    pub(crate) fn run_inline(&self) -> Result<Report> {
        #[cfg(feature = "tokio")]
        let run = self.inline_runner()?;
        #[cfg(not(feature = "tokio"))]
        let run = |call: &_| self.run_blocking(call);

        let mut shared = self.lock();
        shared.machine.on_run(Mode::Inline, self.now());
        while !shared.machine.has_error() {
            let now = self.now();
            shared = if let Some(call) = shared.machine.next_call(now) {
                drop(shared);
                self.end_call(&call, run(&call))
            } else if shared.machine.begin_round(now) {
                drop(shared);
                self.end_round(self.run_round())
            } else if let Some(query) = shared.machine.next_query(now) {
                drop(shared);
                self.end_query(self.run_query(query))
            } else {
                break;
            };
        }
        shared.machine.take_result()
    }
}
