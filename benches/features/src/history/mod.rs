//! Reading, awaiting and pruning the history. Drains are timed beside the peers, elsewhere.

pub(crate) mod lookups;
pub(crate) mod retention;
pub(crate) mod waits;

use std::time::Duration;

use anyhow::Result;
use outbox::PolicyChange;
use outbox::prelude::*;

use crate::site::{Engine, Site};

const DAY: Duration = Duration::from_secs(86_400);

fn site_with_history(engine: Engine, age: Duration) -> Result<Site> {
    let site = Site::new(engine)?;
    site.store.set_policy(PolicyChange::new("*").history(age))?;
    Ok(site)
}
