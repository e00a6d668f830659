//! One customer's endpoint can take only a few requests at once, however many workers there are.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use outbox::prelude::*;
use outbox::worker::{Until, Worker};
use outbox::{AnyStore, PolicyChange};

const NAME: &str = "webhook.post";
const WORKERS: usize = 2;
const SLOTS: usize = 6;
const CAP: u32 = 3;

pub(crate) fn show() -> Result<()> {
    println!(
        "{WORKERS} workers with {SLOTS} slots each post to a fragile endpoint and a sturdy one"
    );
    run("no policy", None)?;
    let cap = PolicyChange::new(NAME)
        .group("fragile")
        .group_concurrency(CAP);
    run(&format!("a cap of {CAP}"), Some(cap))
}

fn run(label: &str, policy: Option<PolicyChange>) -> Result<()> {
    let store = crate::outbox_with(policy)?;
    for endpoint in ["fragile", "sturdy"] {
        store.put_all((0..18).map(|_| NewJob::new(NAME, endpoint).group(endpoint)))?;
    }

    let (fragile, sturdy) = (Arc::default(), Arc::default());
    thread::scope(|scope| {
        let start = |_| scope.spawn(|| work(&store, Arc::clone(&fragile), Arc::clone(&sturdy)));
        let workers = Vec::from_iter((0..WORKERS).map(start));
        (workers.into_iter()).try_for_each(|it| it.join().expect("a worker does not panic"))
    })?;

    let (fragile, sturdy) = (fragile.peak.load(SeqCst), sturdy.peak.load(SeqCst));
    println!(
        "  {label:<16} at the peak the fragile one had {fragile} requests, the sturdy one {sturdy}"
    );
    Ok(())
}

/// The workers know nothing of the cap or of each other.
fn work(store: &AnyStore, fragile: Arc<Endpoint>, sturdy: Arc<Endpoint>) -> Result<()> {
    Worker::builder(store.clone())
        .handle(NAME, move |endpoint, _| {
            match &endpoint[..] {
                b"fragile" => fragile.post(),
                _ => sturdy.post(),
            }
            Ok(())
        })
        .concurrency(SLOTS)
        .until(Until::Empty)
        .build()?
        .run()?;
    Ok(())
}

/// Stands in for a slow server, and counts the requests that it has at once.
#[derive(Default)]
struct Endpoint {
    open: AtomicUsize,
    peak: AtomicUsize,
}

impl Endpoint {
    fn post(&self) {
        self.peak
            .fetch_max(self.open.fetch_add(1, SeqCst) + 1, SeqCst);
        thread::sleep(Duration::from_millis(100));
        self.open.fetch_sub(1, SeqCst);
    }
}
