//! Physical connections: opening, pooling and the statements that steer them.

mod checkpoint;
mod connector;
mod folder;
mod identity;
mod log_header;
mod open_files;
mod opener;
mod physical;
mod pool;
pub(super) mod raw;
pub(super) mod statements;

pub(super) use connector::Connector;
pub(super) use open_files::inherited;
pub(super) use physical::Connection;
pub(super) use pool::{Checkout, Pool};
pub(crate) use raw::in_transaction;
