//! Two histories that never meet: the application's in `user_version`, the outbox's in a ledger.

mod application;
pub(crate) mod ledger;
mod script;
