//! Reaching the server: the URL, the store's own connections with their time limits, their pool,
//! and the one that listens.

mod connector;
mod limits;
mod listener;
mod own;
mod pool;
mod recorder;
mod sessions;
mod thread;
mod url;

pub(crate) use connector::Connector;
pub(crate) use limits::Patience;
pub(crate) use listener::Listener;
pub(crate) use own::OwnConnection;
pub(crate) use pool::{Access, Checkout, Pool};
pub(crate) use storage_core::__private::lock;
pub(crate) use url::Url;
