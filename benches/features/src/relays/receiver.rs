//! Webhook endpoints that do no work, on a thread of their own.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Result;
use axum::Router;
use axum::body::Bytes;
use axum::routing::post;
use tokio::runtime::{Builder, Runtime};

pub(super) struct Receiver {
    runtime: Runtime,
    counted: Arc<AtomicUsize>,
}

impl Receiver {
    pub(super) fn new() -> Result<Self> {
        let runtime = Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()?;
        let counted = Arc::default();
        Ok(Self { runtime, counted })
    }

    /// Opens a port, and gives its URL. `/` answers after `delay` and counts the request, `/other`
    /// only answers, and `/hang` never does.
    pub(super) fn listen(&self, delay: Duration) -> Result<String> {
        let counted = Arc::clone(&self.counted);
        let answer = async move |_: Bytes| {
            if !delay.is_zero() {
                tokio::time::sleep(delay).await;
            }
        };
        let count = async move |body| {
            answer(body).await;
            counted.fetch_add(1, Relaxed);
        };
        let router = Router::new()
            .route("/", post(count))
            .route("/other", post(answer))
            .route("/hang", post(std::future::pending::<()>));
        let listener = self
            .runtime
            .block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))?;
        let url = format!("http://{}/", listener.local_addr()?);
        self.runtime
            .spawn(axum::serve(listener, router).into_future());
        Ok(url)
    }

    pub(super) fn counted(&self) -> usize {
        self.counted.load(Relaxed)
    }
}
