//! The backend on a real server. These tests show as ignored unless they are asked for:
//!
//! ```text
//! scripts/with-postgres cargo test -p storage-postgres --all-features -- --include-ignored
//! ```

mod kit;
mod support;
