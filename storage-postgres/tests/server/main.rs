//! The backend on a real server. These tests show as ignored unless they are asked for:
//!
//! ```text
//! scripts/with-postgres cargo test -p storage-postgres --features diesel-async -- --include-ignored
//! ```

#[cfg(feature = "diesel-async")]
mod asynchronous;
mod borrowed;
mod connections;
mod damage;
mod deadlines;
mod editing;
mod errors;
mod example;
mod format;
mod format_2;
mod handlers;
mod history;
mod housekeeping;
mod isolation;
mod kit;
mod migrations;
mod places;
mod plain_sql;
mod plans;
mod policies;
mod server_clock;
mod steps;
#[allow(dead_code, reason = "shared with the other tests")]
#[path = "../support/mod.rs"]
mod support;
mod sweeps;
mod upgrade;
mod wakeups;
