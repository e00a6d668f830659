//! The store and its workers in many processes, some of which are killed.
//!
//! `OUTBOX_TEST_FULL=1` runs the heavy cases at full size. With `--nocapture` they say what
//! happened.

mod child;
mod fanout;
mod fuse;
mod migration;
mod ordering;
mod poison;
mod recipient;
mod soak;
mod stage;
#[path = "../store/support.rs"]
mod support;
mod transactional;
mod wake_up;
