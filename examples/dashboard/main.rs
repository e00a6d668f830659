//! The dashboard, over a made-up shop with tenants, failures, a schedule and workflows.
//!
//! ```text
//! cargo run --example dashboard
//! ```
//!
//! It listens on `DASHBOARD_LISTEN`, by default `127.0.0.1:8080`, and keeps its SQLite file in a
//! temporary folder until Ctrl-C.

mod handlers;
mod past;
mod traffic;

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use axum::Router;
use axum::response::Redirect;
use axum::routing::get;
use outbox::dashboard::{Access, Dashboard, Role};
use outbox::worker::Schedule;
use outbox::{AsyncOutbox, NewJob, SqliteStore};
use tokio::net::TcpListener;

use self::past::Rewound;
use self::traffic::Traffic;

#[tokio::main]
async fn main() -> Result<()> {
    let address = std::env::var("DASHBOARD_LISTEN").unwrap_or("127.0.0.1:8080".into());
    let listener = TcpListener::bind(&address).await;
    let listener =
        listener.with_context(|| format!("set DASHBOARD_LISTEN to another than {address}"))?;
    let address = listener.local_addr()?;
    ensure!(
        address.ip().is_loopback(),
        "it has no password, so listen on loopback"
    );

    let (folder, clock) = (tempfile::tempdir()?, Rewound::an_hour());
    let store = SqliteStore::builder(folder.path().join("shop.db"));
    let store = store.clock(clock.clone()).migrate()?;
    let traffic = store.call_async(move |it| past::play(it, &clock)).await?;

    let pages = Dashboard::new(store.clone(), Access::localhost(Role::Operator))
        .hide_payloads("billing.*")?;
    let app = Router::new()
        .route("/", get(async || Redirect::to("/admin/jobs/")))
        .nest_service("/admin/jobs", pages.router());
    println!("The dashboard is at http://{address}/admin/jobs/");

    let report = NewJob::new("report.build", "sales");
    let schedule = Schedule::every("sales-report", Duration::from_secs(60), report)?;
    let worker = handlers::worker(store.clone()).schedule(schedule);
    let worker = worker
        .concurrency(8)
        .drain_timeout(Duration::from_millis(200));
    let ctrl_c = async { tokio::signal::ctrl_c().await.unwrap_or(()) };
    tokio::select! {
        served = axum::serve(listener, app) => served?,
        worked = worker.build()?.run_async(ctrl_c) => drop(worked?),
        failure = keep_ordering(store, traffic) => failure?,
    }
    Ok(())
}

async fn keep_ordering(store: SqliteStore, mut traffic: Traffic) -> Result<()> {
    loop {
        tokio::time::sleep(Duration::from_secs(4)).await;
        let order = move |store: &SqliteStore| traffic.order(store).map(|()| traffic);
        traffic = store.call_async(order).await?;
    }
}

#[cfg(test)]
mod test;
