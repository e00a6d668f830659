//! Drives the dashboard over HTTP. The tests in `browser` need Chromium, and run with `--ignored`.
//! With the feature `test-postgres`, run them all under `scripts/with-postgres`.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

#[macro_use]
mod support;

mod access;
mod browser;
mod by_filter;
mod degraded;
mod diagnosis;
mod input;
mod job;
mod listings;
mod privacy;
mod slow;
mod steering;
