//! Web pages that show an outbox, say why its work is stuck, and steer it.
//!
//! A [`Dashboard`] becomes an axum router, which can be mounted under any path:
//!
//! ```
//! use dashboard::{Access, Dashboard, Role};
//!
//! # let store = outbox::MemoryStore::new();
//! let access = Access::password(Role::Operator, "from your secret store")?;
//! let pages = Dashboard::new(store, access).hide_payloads("billing.*")?;
//! let app: axum::Router = axum::Router::new().nest_service("/admin/jobs", pages.router());
//! # Ok::<(), storage_core::Error>(())
//! ```
//!
//! It needs a tokio runtime with timers. Every asset is compiled in, and no page asks another host
//! for anything.

// `http` checks each request and hands it to one of `pages` or `actions`. Those read the store
// through `reading`, and are drawn from the parts in `view`.

#![forbid(unsafe_code)]

mod actions;
mod app;
mod http;
mod pages;
mod reading;
mod view;

use storage_core::{AnyStore, IntoNames, Names, Result, Transactor};

pub use self::http::access::{Access, Role, Visitor};

/// The pages of one outbox, and who may use them.
#[derive(Debug)]
#[must_use = "nothing is served until its `router` is mounted"]
pub struct Dashboard {
    store: AnyStore,
    access: Access,
    hidden: Vec<Names>,
}

impl Dashboard {
    /// The pages of `store`, for those whom `access` admits.
    pub fn new(store: impl Transactor, access: Access) -> Self {
        Self {
            store: AnyStore::new(store),
            access,
            hidden: Vec::new(),
        }
    }

    /// Shows nobody the payloads, results, snapshots and header values of the jobs with this name,
    /// or with a prefix followed by `*`. Their errors and progress are still shown.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Invalid`](storage_core::ErrorKind::Invalid) if no job can have such a name.
    pub fn hide_payloads(mut self, names: impl IntoNames) -> Result<Self> {
        self.hidden.push(names.into_names()?);
        Ok(self)
    }

    /// The router, to serve as it is or to mount with `nest_service`. Its links are relative, so it
    /// also works behind a proxy that strips a prefix.
    pub fn router(self) -> axum::Router {
        http::router(app::App::new(self))
    }
}
