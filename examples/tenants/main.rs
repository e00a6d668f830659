//! Three troubles of a queue that tenants share, each without a policy and then with one.
//!
//! Run it with `cargo run --example tenants`. Every figure that it prints is measured as it runs.

mod capped;
mod fair;
mod provider;
mod rated;

use anyhow::Result;
use outbox::prelude::*;
use outbox::{AnyStore, PolicyChange};

fn main() -> Result<()> {
    fair::show()?;
    println!();
    capped::show()?;
    println!();
    rated::show()
}

/// An empty outbox. A policy is stored in it, so that every worker in every process follows it.
fn outbox_with(policy: Option<PolicyChange>) -> Result<AnyStore> {
    let store = outbox::migrate("sqlite::memory:")?;
    if let Some(policy) = policy {
        store.set_policy(policy)?;
    }
    Ok(store)
}

#[cfg(test)]
mod test;
