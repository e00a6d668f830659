//! A web service with a typed, traced worker that drains on SIGTERM or Ctrl-C. It answers an order
//! with the id of its job, by which the client can follow it.
//!
//! ```text
//! cargo run --example axum
//! curl -i 127.0.0.1:3000/orders --json '{"item":"teapot"}'
//! curl -i 127.0.0.1:3000/jobs/ID          # its progress, or its result
//! curl -i 127.0.0.1:3000/jobs/ID/result   # waits for the result
//! curl -i 127.0.0.1:3000/ready
//! ```
//!
//! | Variable | Meaning | Default |
//! |---|---|---|
//! | `SHOP_LISTEN` | The service's address | `127.0.0.1:3000` |
//! | `SHOP_DATABASE` | Its SQLite file | one in a temporary folder |
//! | `SHOP_WAREHOUSE` | The URL that hears of each order | a receiver that it starts on loopback |

#![allow(missing_docs, reason = "Diesel's `table!` makes public items")]

mod jobs;

use std::env;
use std::time::Duration;

use anyhow::Result;
use axum::body::Body;
use axum::extract::State;
use axum::http::{Request, StatusCode};
use axum::routing::{get, post};
use axum::{Json, Router};
use diesel::prelude::*;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use outbox::prelude::*;
use outbox::worker::Worker;
use outbox::{PolicyChange, SqliteStore};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::net::TcpListener;

const SCHEMA: &str = "CREATE TABLE orders (id INTEGER PRIMARY KEY, item TEXT NOT NULL)";
const HISTORY: Duration = Duration::from_secs(7 * 86_400);

diesel::table! {
    orders {
        id -> BigInt,
        item -> Text,
    }
}

#[derive(Deserialize)]
struct NewOrder {
    item: String,
}

#[derive(Serialize, Deserialize)]
struct ShipOrder {
    order: i64,
    item: String,
}

impl TypedJob for ShipOrder {
    const NAME: &str = "order.ship";
}

fn worker(store: SqliteStore, warehouse: String) -> outbox::Result<Worker> {
    let http = Client::builder(TokioExecutor::new()).build_http();
    Worker::builder(store)
        .concurrency(100)
        .handle_async(ShipOrder::route(), move |job, context| {
            let http = http.clone();
            let request = Request::post(&warehouse)
                .header("content-type", "application/json")
                .header("idempotency-key", context.id().to_string());
            async move {
                let request = request.body(Body::from(serde_json::to_vec(&job)?))?;
                context.set_progress(1, 2, "waiting for the warehouse");
                let status = http.request(request).await?.status();
                if !status.is_success() {
                    return Err(format!("the warehouse answered {status}").into());
                }
                tracing::info!(job.order, "the warehouse has the order");
                context.set_progress(2, 2, "shipped");
                context.set_result_json(&json!({ "shipped": job.item }));
                Ok(())
            }
        })
        .build()
}

/// Saves the order and its job in one transaction.
async fn place_order(
    State(store): State<SqliteStore>,
    Json(NewOrder { item }): Json<NewOrder>,
) -> Result<(StatusCode, Json<Value>), StatusCode> {
    let placed = store.write_async(|tx| {
        let order = diesel::insert_into(orders::table)
            .values(orders::item.eq(&item))
            .returning(orders::id)
            .get_result(tx.connection())?;
        let job = tx.put(&ShipOrder { order, item })?.id;
        anyhow::Ok(json!({ "order": order, "job": job.to_string() }))
    });
    match placed.await {
        Ok(ids) => Ok((StatusCode::CREATED, Json(ids))),
        Err(error) => {
            tracing::error!(%error, "an order was not saved");
            Err(StatusCode::INTERNAL_SERVER_ERROR)
        }
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    tracing_subscriber::fmt().init();
    let folder = tempfile::tempdir()?;
    let path = env::var_os("SHOP_DATABASE").map_or(folder.path().join("shop.db"), Into::into);
    let store = SqliteStore::builder(path).migrate()?;
    store.database().migrate(&[(1, SCHEMA)])?;
    store.set_policy(PolicyChange::new(ShipOrder::NAME).history(HISTORY))?;
    let warehouse = match env::var("SHOP_WAREHOUSE") {
        Ok(url) => url,
        Err(_) => start_warehouse().await?,
    };

    let worker = worker(store.clone(), warehouse)?;
    let control = worker.control();
    let ready = async move || match control.is_ready() {
        true => StatusCode::OK,
        false => StatusCode::SERVICE_UNAVAILABLE,
    };
    let app = Router::new()
        .route("/orders", post(place_order))
        .route("/jobs/{id}", get(jobs::show))
        .route("/jobs/{id}/result", get(jobs::await_result))
        .route("/ready", get(ready))
        .with_state(store);

    let shutdown = shutdown_signal()?;
    let address = env::var("SHOP_LISTEN").unwrap_or("127.0.0.1:3000".into());
    let listener = TcpListener::bind(address).await?;
    tracing::info!("listening on {}", listener.local_addr()?);

    // The server outlasts the drain: it says that it is not ready, and saves late orders for the
    // next run.
    let (drained, when_drained) = tokio::sync::oneshot::channel();
    let server = axum::serve(listener, app)
        .with_graceful_shutdown(async { when_drained.await.unwrap_or(()) });
    let server = tokio::spawn(server.into_future());
    let report = worker.run_async(shutdown).await;
    drained.send(()).ok();
    server.await??;
    tracing::info!(report = ?report?, "drained");
    Ok(())
}

#[cfg(unix)]
fn shutdown_signal() -> Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};

    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

#[cfg(windows)]
fn shutdown_signal() -> Result<impl Future<Output = ()>> {
    let mut interrupt = tokio::signal::windows::ctrl_c()?;
    Ok(async move { interrupt.recv().await.unwrap_or(()) })
}

/// Starts a stand-in for another service, and returns its URL.
async fn start_warehouse() -> Result<String> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}/shipments", listener.local_addr()?);
    let ship = async |Json(job): Json<ShipOrder>| tracing::info!(job.order, "shipping");
    let app = Router::new().route("/shipments", post(ship));
    tokio::spawn(axum::serve(listener, app).into_future());
    Ok(url)
}

#[cfg(all(test, unix))]
mod test;
