//! Where messages go.

use storage_core::worker::HandlerResult;

use crate::{Message, Settings};

/// A system that a relay passes jobs on to.
pub trait Sink: Send + Sync + 'static {
    /// The settings of its worker.
    ///
    /// ```
    /// use relay::{Sending, Settings};
    ///
    /// const DEFAULTS: Settings = {
    ///     let mut settings = Settings::STANDARD;
    ///     settings.sending = Sending::Pipelined(100);
    ///     settings.concurrency = 8;
    ///     settings
    /// };
    /// ```
    const DEFAULTS: Settings = Settings::STANDARD;

    /// Sends `message`, and returns `Ok` only once the receiver has confirmed it. The job is then
    /// done, and the next of its ordering key can be sent.
    ///
    /// Calls run side by side, but never two of one ordering key. The future is dropped at the
    /// worker's timeout. A message can come again, with the same [id](Message::id).
    ///
    /// # Errors
    ///
    /// Any error is retried with backoff. [`Failure`](storage_core::worker::Failure) has the other
    /// choices. Its text is stored and logged, so keep secrets out of it.
    fn send(&self, message: Message) -> impl Future<Output = HandlerResult> + Send;
}
