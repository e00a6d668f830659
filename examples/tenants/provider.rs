//! Somebody else's mail server, on loopback.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::{Router, routing};
use tokio::net::TcpListener;
use tokio::runtime::Runtime;
use tokio::sync::Mutex;

/// How many requests it accepts in any one second.
pub(crate) const PER_SECOND: usize = 20;

#[derive(Default)]
struct Ledger {
    accepted: Vec<Instant>,
    refused: usize,
}

/// It serves until it is dropped.
pub(crate) struct Provider {
    address: SocketAddr,
    ledger: Arc<Mutex<Ledger>>,
    _runtime: Runtime,
}

impl Provider {
    pub(crate) fn start() -> Result<Self> {
        let (runtime, ledger) = (Runtime::new()?, Arc::default());
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0"))?;
        let address = listener.local_addr()?;
        let app = Router::new().route("/send", routing::post(receive));
        runtime.spawn(axum::serve(listener, app.with_state(Arc::clone(&ledger))).into_future());
        Ok(Self {
            address,
            ledger,
            _runtime: runtime,
        })
    }

    pub(crate) fn url(&self) -> String {
        format!("http://{}/send", self.address)
    }

    pub(crate) fn accepted_and_refused(&self) -> (usize, usize) {
        let ledger = self.ledger.blocking_lock();
        (ledger.accepted.len(), ledger.refused)
    }
}

async fn receive(ledger: State<Arc<Mutex<Ledger>>>, _to: String) -> Response {
    let mut ledger = ledger.lock().await;
    let oldest_that_counts = ledger.accepted.iter().nth_back(PER_SECOND - 1);
    if oldest_that_counts.is_some_and(|it| it.elapsed() < Duration::from_secs(1)) {
        ledger.refused += 1;
        return (StatusCode::TOO_MANY_REQUESTS, [(header::RETRY_AFTER, "1")]).into_response();
    }
    ledger.accepted.push(Instant::now());
    StatusCode::OK.into_response()
}
