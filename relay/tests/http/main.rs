//! Webhooks, against receivers that the tests start on loopback. None connects anywhere else.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod receiver;
mod replies;
mod requests;
mod support;
mod targets;
