//! What all requests share.

use std::sync::Arc;
use std::time::Duration;

use storage_core::{AnyStore, AsyncOutbox};
use tokio::sync::Semaphore;

use crate::actions::Tasks;
use crate::http::Problem;
use crate::reading::Cache;
use crate::view::Privacy;
use crate::{Access, Dashboard};

/// With the cache's reads and the tasks, this leaves the application part of a default pool.
const REQUESTS_AT_ONCE: usize = 3;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);

pub(crate) struct App {
    pub(crate) store: AnyStore,
    pub(crate) access: Access,
    pub(crate) privacy: Privacy,
    pub(crate) cache: Cache,
    pub(crate) tasks: Tasks,
    requests: Arc<Semaphore>,
}

impl App {
    pub(crate) fn new(dashboard: Dashboard) -> Arc<Self> {
        Arc::new(Self {
            cache: Cache::new(dashboard.store.clone()),
            store: dashboard.store,
            access: dashboard.access,
            privacy: Privacy::new(dashboard.hidden),
            tasks: Tasks::default(),
            requests: Arc::new(Semaphore::new(REQUESTS_AT_ONCE)),
        })
    }

    /// Runs the blocking part of a request off the executor.
    pub(crate) async fn run<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Arc<Self>) -> Result<T, Problem> + Send + 'static,
    ) -> Result<T, Problem> {
        let answer = async {
            let permit = Arc::clone(&self.requests).acquire_owned().await;
            let app = Arc::clone(self);
            // The thread keeps the permit, so a store that hangs holds only a few threads.
            let call = move |_: &AnyStore| {
                let _permit = permit;
                work(&app)
            };
            self.store.call_async(call).await
        };
        let answer = tokio::time::timeout(REQUEST_TIMEOUT, answer).await;
        answer.unwrap_or(Err(Problem::Silent(REQUEST_TIMEOUT)))
    }
}
