//! Core.
#![forbid(unsafe_code)]
#![allow(dead_code)]
pub mod backend;
mod changes;
mod error;
pub mod limits;
mod sync;
pub use backend::schema::Prefix;
pub use changes::{Mark, Wake, Watch};
pub use error::{BoxError, Error, ErrorKind, Result};
