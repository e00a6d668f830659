//! Somebody else's server, which checks signatures with the specification's reference library.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use anyhow::Result;
use axum::http::{HeaderMap, StatusCode};
use axum::{Router, routing};
use standardwebhooks::Webhook;
use tokio::net::TcpListener;
use tokio::sync::Mutex;

#[derive(Default)]
struct Inbox {
    refusals: VecDeque<u16>,
    requests: usize,
    /// By `webhook-id`, so that a repeat has no effect.
    accepted: BTreeMap<Vec<u8>, String>,
}

pub(crate) struct Receiver {
    pub(crate) name: &'static str,
    pub(crate) url: String,
    pub(crate) secret: String,
    inbox: Arc<Mutex<Inbox>>,
}

impl Receiver {
    /// Answers its first requests with the statuses in `refusals`, and accepts the rest.
    pub(crate) async fn start(name: &'static str, refusals: &[u16]) -> Result<Self> {
        // A real secret is random.
        let secret = format!("whsec_{name:A<32}");
        let (verifier, inbox) = (
            Arc::new(Webhook::new(&secret)?),
            Arc::<Mutex<Inbox>>::default(),
        );
        inbox.lock().await.refusals.extend(refusals);

        let own = Arc::clone(&inbox);
        let receive = async move |headers: HeaderMap, body: String| {
            if verifier.verify(body.as_bytes(), &headers).is_err() {
                return StatusCode::UNAUTHORIZED;
            }
            let mut inbox = own.lock().await;
            inbox.requests += 1;
            if let Some(refusal) = inbox.refusals.pop_front() {
                return StatusCode::from_u16(refusal).unwrap_or_default();
            }
            let id = headers["webhook-id"].as_bytes().to_vec();
            inbox.accepted.entry(id).or_insert(body);
            StatusCode::OK
        };
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let url = format!("http://{}/hook", listener.local_addr()?);
        let app = Router::new().route("/hook", routing::post(receive));
        tokio::spawn(axum::serve(listener, app).into_future());
        Ok(Self {
            name,
            url,
            secret,
            inbox,
        })
    }

    pub(crate) async fn summary(&self) -> String {
        let inbox = self.inbox.lock().await;
        let accepted = Vec::from_iter(inbox.accepted.values().cloned()).join(" ");
        format!("accepted {accepted} at request {}", inbox.requests)
    }
}
