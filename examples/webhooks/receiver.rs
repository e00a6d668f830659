//! Somebody else's server.

use std::collections::{BTreeSet, VecDeque};
use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Result;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::{Router, routing};
use tokio::net::TcpListener;
use tokio::runtime::Runtime;
use tokio::sync::Mutex;

#[derive(Default)]
struct Inbox {
    refusals: VecDeque<StatusCode>,
    requests: usize,
    ids: BTreeSet<Vec<u8>>,
    accepted: Vec<String>,
}

pub(crate) struct Receiver {
    address: SocketAddr,
    inbox: Arc<Mutex<Inbox>>,
}

impl Receiver {
    /// Answers its first requests with the statuses in `refusals`, and accepts the rest.
    pub(crate) fn start(runtime: &Runtime, refusals: &[u16]) -> Result<Self> {
        let refusals = refusals.iter().map(|&code| StatusCode::from_u16(code));
        let inbox = Arc::new(Mutex::new(Inbox {
            refusals: refusals.collect::<Result<_, _>>()?,
            ..Inbox::default()
        }));
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0"))?;
        let address = listener.local_addr()?;
        let app = Router::new().route("/hook", routing::post(receive));
        runtime.spawn(axum::serve(listener, app.with_state(inbox.clone())).into_future());
        Ok(Self { address, inbox })
    }

    pub(crate) fn url(&self) -> String {
        format!("http://{}/hook", self.address)
    }

    pub(crate) fn summary(&self) -> String {
        let inbox = self.inbox.blocking_lock();
        let (requests, ids) = (inbox.requests, inbox.ids.len());
        let accepted = inbox.accepted.join(" ");
        format!("accepted {accepted} (requests: {requests}, delivery ids: {ids})")
    }
}

async fn receive(inbox: State<Arc<Mutex<Inbox>>>, headers: HeaderMap, body: String) -> StatusCode {
    let Some(id) = headers.get("webhook-id") else {
        return StatusCode::BAD_REQUEST;
    };
    let mut inbox = inbox.lock().await;
    inbox.requests += 1;
    inbox.ids.insert(id.as_bytes().to_vec());
    if let Some(refusal) = inbox.refusals.pop_front() {
        return refusal;
    }
    inbox.accepted.push(body);
    StatusCode::OK
}
