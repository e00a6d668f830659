//! Puts jobs inside a transaction of the database driver that an application already uses.
//!
//! A [`Producer`] holds no connection. It is lent one for each call, and writes by one statement:
//!
//! ```no_run
//! # #[cfg(feature = "sqlx-postgres")]
//! # async fn place(pool: sqlx::PgPool) -> anyhow::Result<()> {
//! use storage_core::NewJob;
//! use storage_drivers::Producer;
//!
//! let producer = Producer::new();
//! let mut tx = pool.begin().await?;
//! sqlx::query("INSERT INTO orders VALUES (17)").execute(&mut *tx).await?;
//! producer.on_sqlx_postgres(&mut tx).put(NewJob::new("receipt.send", "order 17")).await?;
//! tx.commit().await?;
//! # Ok(())
//! # }
//! ```
//!
//! This crate links nothing but the drivers that are switched on. Migrations and workers need a
//! store, which may be in another program.
//!
//! | Feature | Driver | Method | Needs Rust |
//! |---|---|---|---|
//! | `sqlx-postgres` | sqlx 0.9 | `on_sqlx_postgres` | 1.94 |
//! | `sqlx-sqlite` | sqlx 0.9 | `on_sqlx_sqlite` | 1.94 |
//! | `sea-orm-postgres`, `sea-orm-sqlite` | SeaORM 2 | `on_sea_orm` | 1.94 |
//! | `tokio-postgres` | tokio-postgres 0.7 | `on_tokio_postgres` | |
//! | `rusqlite` | rusqlite 0.39 to 0.44 | `on_rusqlite` | |

#![forbid(unsafe_code)]

#[cfg(any(
    feature = "rusqlite",
    feature = "sqlx-postgres",
    feature = "sqlx-sqlite",
    feature = "tokio-postgres"
))]
mod adapters;
mod producer;
#[doc(hidden)]
pub mod statements;

#[cfg(any(
    feature = "sqlx-postgres",
    feature = "sqlx-sqlite",
    feature = "tokio-postgres"
))]
pub use adapters::AsyncPuts;
#[cfg(feature = "rusqlite")]
pub use adapters::Puts;
pub use producer::Producer;
pub use statements::PUT_BYTES;
