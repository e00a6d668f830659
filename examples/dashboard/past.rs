//! An hour of the shop's past, played in a moment, so that the pages have something to show.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use outbox::prelude::*;
use outbox::{Clock, PolicyChange, Rate, Result, SqliteStore, SystemClock, Timestamp};

use crate::handlers;
use crate::traffic::{self, Traffic};

const MINUTES: i64 = 60;
const DAY: Duration = Duration::from_secs(86_400);

/// The system's clock, some minutes behind.
#[derive(Clone, Debug)]
pub(crate) struct Rewound(Arc<AtomicI64>);

impl Rewound {
    pub(crate) fn an_hour() -> Self {
        Self(Arc::new(AtomicI64::new(MINUTES)))
    }
}

impl Clock for Rewound {
    fn now(&self) -> Timestamp {
        Timestamp::clamped(SystemClock.now().as_millis() - self.0.load(Ordering::Relaxed) * 60_000)
    }
}

/// It leaves the clock at the present.
pub(crate) fn play(store: &SqliteStore, clock: &Rewound) -> Result<Traffic> {
    store.set_policy(PolicyChange::new("*").history(DAY).history_payload(true))?;
    store.set_policy(
        PolicyChange::new("fanout.*")
            .fair(true)
            .group_concurrency(2),
    )?;
    store.set_policy(PolicyChange::new("newsletter.send").rate("12/1m".parse::<Rate>()?))?;

    let mut worker = handlers::worker(store.clone())
        .unlisted()
        .batch(100)
        .build()?;
    let mut traffic = Traffic::new();
    for minutes_ago in (0..MINUTES).rev() {
        clock.0.store(minutes_ago, Ordering::Relaxed);
        let wave = 12.0 + 5.0 * (minutes_ago as f64 / 7.0).sin();
        for _ in 0..wave as u8 + fastrand::u8(..4) {
            traffic.order(store)?;
        }
        start_trouble(store, minutes_ago)?;
        worker.run_due()?;
    }
    store.put(NewJob::new("report.build", "sales"))?;
    Ok(traffic)
}

fn start_trouble(store: &SqliteStore, minutes_ago: i64) -> Result<()> {
    match minutes_ago {
        40 => drop(store.put_workflow(traffic::export("export-initech", &["orders", "users"]))?),
        25 => {
            let tables = ["orders", "users", "invoices", "refunds"];
            store.put_workflow(traffic::export("export-acme", &tables))?;
        }
        // No worker has a handler for these.
        18 => {
            let render = |id| NewJob::new("invoice.render", format!("invoice {id}"));
            store.put_all((1..=42).map(|id| render(id).group("umbrella")))?;
        }
        // The first fails for good, and holds up the others.
        12 => {
            let update = |payload| NewJob::new("stock.sync", payload).ordering_key("teapot");
            store.put_all(["", "14", "13", "11"].map(update))?;
        }
        6 => drop(store.pause("billing.charge")?),
        3 => {
            let letter = |id| NewJob::new("newsletter.send", format!("reader {id}"));
            store.put_all((1..=1200).map(|id| letter(id).group("initech")))?;
        }
        _ => {}
    }
    Ok(())
}
