//! A transactional outbox and durable job store, on SQLite, PostgreSQL or memory.
//!
//! An application commits its own rows and its jobs in one transaction. A [worker](worker::Worker)
//! then runs each job at least once, retries it if it fails, and in the end keeps it as a dead
//! letter.
//!
//! ```
//! use outbox::prelude::*;
//! use outbox::worker::{Until, Worker};
//!
//! let store = outbox::migrate("sqlite::memory:")?; // or "shop.db", or "postgres://..."
//! store.put(NewJob::new("receipt.send", "order 17"))?;
//!
//! let worker = Worker::builder(store).handle("receipt.send", |payload, _context| {
//!     println!("sending the receipt for {}", str::from_utf8(&payload)?);
//!     Ok(())
//! });
//! assert_eq!(worker.until(Until::Empty).build()?.run()?.done, 1);
//! # Ok::<(), outbox::Error>(())
//! ```
//!
//! # Where to look
//!
//! | To | See |
//! |---|---|
//! | Open a store | [`migrate`] and [`open`], or a backend's builder |
//! | Put a job, or an event with many targets | [`NewJob`], [`Event`], [`StoreExt`] |
//! | Share a transaction with Diesel queries | The backend's `tx.connection()` and `store.on(conn)` |
//! | Share one with sqlx, SeaORM, tokio-postgres or rusqlite | [`Producer`] |
//! | Run jobs | [`worker`] |
//! | Count, list, cancel, pause and replay | [`Outbox`] |
//! | Limit concurrency and rates, and be fair to tenants | [`PolicyChange`], [`Pause`] |
//! | Write code for any backend | [`Transactor`] |
//! | Test without sleeping | [`ManualClock`], [`Worker::run_due`](worker::Worker::run_due) |
//!
//! # Features
//!
//! Only `sqlite` is on by default. A service that only puts, through a [`Producer`], needs no
//! backend: with `default-features = false` it links no Diesel, no libpq and no SQLite of ours.
//!
//! | Feature | Adds |
//! |---|---|
//! | `sqlite` | The SQLite backend, with SQLite compiled in |
//! | `sqlite-system` | The same on the system's SQLite, 3.37 or later |
//! | `postgres` | The PostgreSQL backend, on the system's libpq |
//! | `postgres-bundled` | The same with libpq compiled in, which needs OpenSSL's headers |
//! | `memory` | The backend for tests |
//! | `conformance` | `Faulty`, a store that fails on demand, and the kit for authors of backends |
//! | `dashboard` | Web pages for operators, as an axum router |
//! | `relay` | `relay::Sink`, to pass jobs on to another system |
//! | `relay-http`, `relay-nats` | The same, with a sink for signed webhooks or for NATS JetStream |
//! | `serde` | `TypedJob`: jobs as serde types, stored as JSON |
//! | `tokio` | Async handlers, `Worker::run_async` and `AsyncOutbox` |
//! | `cron` | `Schedule::cron`, in IANA time zones |
//! | `metrics` | `Metrics`, an observer that reports through the `metrics` facade |
//! | `diesel-async`, `rusqlite`, `tokio-postgres` | Puts in that driver's transactions |
//! | `sqlx-postgres`, `sqlx-sqlite`, `sea-orm-postgres`, `sea-orm-sqlite` | The same. These need Rust 1.94 |

#![forbid(unsafe_code)]

mod address;
mod connect;

pub use address::Address;
/// For the command, which hides passwords in its messages. It is not part of the API.
#[cfg(feature = "sqlite-system")]
#[doc(hidden)]
pub use address::password_start;
#[cfg(feature = "conformance")]
pub use conformance;
pub use connect::{migrate, open};
#[cfg(feature = "dashboard")]
pub use dashboard;
/// The Diesel whose connections the SQL backends lend.
#[cfg(any(feature = "sqlite-system", feature = "postgres"))]
pub use diesel;
#[cfg(feature = "relay")]
pub use relay;
pub use storage_core::*;
pub use storage_drivers::{self as drivers, Producer};
#[cfg(feature = "memory")]
pub use storage_memory::{self as memory, MemoryStore};
#[cfg(feature = "postgres")]
pub use storage_postgres::{self as postgres, PostgresStore};
#[cfg(feature = "sqlite-system")]
pub use storage_sqlite::{self as sqlite, SqliteStore};
