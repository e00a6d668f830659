//! What a backend gives the kit.

use storage_core::{BoxError, ManualClock, Transactor};

/// One empty outbox, made for one test. Dropping it cleans up; its handles are dropped first.
///
/// Tests run at once, in threads or in processes, and one test may make many fixtures. So each
/// needs a file, schema or prefix of its own, and should be quick to make.
pub trait Fixture: Sized + Send + 'static {
    /// The backend's handle.
    type Store: Transactor;

    /// Makes an empty, migrated outbox, whose every handle reads the time from `clock`.
    ///
    /// # Errors
    ///
    /// Any error fails the test.
    fn create(clock: ManualClock) -> Result<Self, BoxError>;

    /// A handle on the outbox.
    ///
    /// Make each as independent as the backend allows, with connections of its own, as another
    /// process would. A backend that has no such thing returns a clone. If the suite has the
    /// `durability` part, this is also called after every earlier handle was dropped.
    ///
    /// # Errors
    ///
    /// Any error fails the test.
    fn open(&self) -> Result<Self::Store, BoxError>;
}
