//! Waiting in order: threads at a [`FifoSemaphore`], and processes in the [`WriterQueue`].

mod semaphore;
mod side_files;
mod writers;

pub(super) use semaphore::{FifoSemaphore, Permit};
pub(super) use writers::{WriterPermit, WriterQueue};
