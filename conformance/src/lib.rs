//! Proof that an outbox backend keeps the contract, and faults to test an application with.
//!
//! A backend implements [`Fixture`] and calls [`suite!`] once. That gives it a `#[test]` for each
//! named case, one that compares it with a reference model over random histories, and races.
//!
//! ```
//! use storage_core::{BoxError, ManualClock};
//! use storage_memory::MemoryStore;
//!
//! struct Memory(MemoryStore);
//!
//! impl conformance::Fixture for Memory {
//!     type Store = MemoryStore;
//!
//!     fn create(clock: ManualClock) -> Result<Self, BoxError> {
//!         Ok(Self(MemoryStore::with_clock(clock)))
//!     }
//!
//!     fn open(&self) -> Result<MemoryStore, BoxError> {
//!         Ok(self.0.clone())
//!     }
//! }
//!
//! conformance::suite!(Memory, fanout, policies, history, editing);
//! # fn main() {}
//! ```
//!
//! [`Faulty`] wraps any backend, and fails its writes as a real database can.

#![forbid(unsafe_code)]

mod cases;
mod check;
mod difference;
mod faults;
mod fixture;
mod model;
mod race;
mod rig;
mod settings;
mod suite;

pub use faults::{Fault, Faults, Faulty};
pub use fixture::Fixture;

/// What [`suite!`] expands to. It is not part of the API.
#[doc(hidden)]
pub mod __private {
    pub use crate::suite::{CASES, Case, Parts, run};
}
