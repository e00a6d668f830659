//! One file for each driver. An adapter binds a statement's values, reads its rows, and finds the
//! engine's code in the driver's error.

#[cfg(any(
    feature = "sqlx-postgres",
    feature = "sqlx-sqlite",
    feature = "tokio-postgres"
))]
mod asynchronous;
mod failure;
#[cfg(feature = "rusqlite")]
mod rusqlite;
#[cfg(any(feature = "sea-orm-postgres", feature = "sea-orm-sqlite"))]
mod sea_orm;
#[cfg(any(feature = "sqlx-postgres", feature = "sqlx-sqlite"))]
mod sqlx;
#[cfg(feature = "tokio-postgres")]
mod tokio_postgres;

use storage_core::backend::CheckedJob;
use storage_core::{Error, ErrorKind, Receipt, Result};

#[cfg(any(
    feature = "sqlx-postgres",
    feature = "sqlx-sqlite",
    feature = "tokio-postgres"
))]
pub use self::asynchronous::AsyncPuts;
#[cfg(feature = "rusqlite")]
pub use self::rusqlite::Puts;
use crate::statements::{PUT_BYTES, size};

fn check_size(jobs: &[CheckedJob]) -> Result<()> {
    let bytes: usize = jobs.iter().map(size).sum();
    if bytes <= PUT_BYTES {
        return Ok(());
    }
    let message = format!(
        "the batch has {bytes} bytes; the limit is {PUT_BYTES}, so put it in several calls"
    );
    Err(Error::new(ErrorKind::Invalid, message))
}

/// The receipt of a put of one job.
fn first(receipts: Vec<Receipt>) -> Result<Receipt> {
    let first = receipts.first().copied();
    first.ok_or_else(|| Error::classified(ErrorKind::Other, "the put gave no receipt"))
}
