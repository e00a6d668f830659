//! Handlers that return an error type of their own.

use super::{Context, Failure, IntoRoute, WorkerBuilder};
use crate::Transactor;

/// Each is its namesake without `try_`, for a handler that returns `anyhow::Result<()>` or any
/// other error that converts into a [`Failure`]. Such an error is retried with backoff.
impl<D: Transactor> WorkerBuilder<D> {
    /// [`handle`](Self::handle), with any error type.
    ///
    /// ```
    /// use anyhow::Context as _;
    /// use storage_core::worker::{Context, Payload, Worker};
    /// # let store = storage_memory::MemoryStore::new();
    ///
    /// fn resize(width: Payload, _: Context) -> anyhow::Result<()> {
    ///     let width: u32 = str::from_utf8(&width)?.parse().context("bad width")?;
    ///     println!("resizing to {width}");
    ///     Ok(())
    /// }
    ///
    /// let worker = Worker::builder(store).try_handle("image.resize", resize).build()?;
    /// # anyhow::Ok(())
    /// ```
    pub fn try_handle<R: IntoRoute, E: Into<Failure>>(
        self,
        route: R,
        handler: impl Fn(R::Input, Context) -> Result<(), E> + Send + Sync + 'static,
    ) -> Self {
        self.handle(route, move |input, context| {
            handler(input, context).map_err(Into::into)
        })
    }

    /// [`handle_in_transaction`](Self::handle_in_transaction), with any error type.
    pub fn try_handle_in_transaction<R: IntoRoute, E: Into<Failure>>(
        self,
        route: R,
        handler: impl Fn(R::Input, Context, &mut D::Tx) -> Result<(), E> + Send + Sync + 'static,
    ) -> Self {
        self.handle_in_transaction(route, move |input, context, tx| {
            handler(input, context, tx).map_err(Into::into)
        })
    }

    /// [`handle_async`](Self::handle_async), with any error type.
    #[cfg(feature = "tokio")]
    pub fn try_handle_async<R: IntoRoute, E: Into<Failure>, F>(
        self,
        route: R,
        handler: impl Fn(R::Input, Context) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<(), E>> + Send + 'static,
    {
        self.handle_async(route, move |input, context| {
            let running = handler(input, context);
            async move { running.await.map_err(Into::into) }
        })
    }
}
