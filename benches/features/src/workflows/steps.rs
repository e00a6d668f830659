//! The same 2,000 jobs in one step and in several, from the put to the end.

use anyhow::Result;
use outbox::prelude::*;

use super::{chain, drain, seconds};
use crate::site::{Engine, Site};
use crate::{median, ratio};

const TURNS: usize = 15;
const JOBS: usize = 2000;
const BATCH: usize = 32;

pub(crate) fn run(engine: Engine) -> Result<()> {
    let rows = [1, 2, 100, 1000];
    let mut costs = vec![Vec::new(); rows.len()];
    for _ in 0..TURNS {
        for (steps, costs) in rows.into_iter().zip(&mut costs) {
            let (site, workflow) = (Site::new(engine)?, chain(&vec![JOBS / steps; steps]));
            let put = seconds(|| Ok(site.store.put_workflow(workflow)?))?;
            costs.push(1e3 * (put + drain(&site, 1, BATCH, JOBS)?));
        }
    }
    println!(
        "\n### Steps on {engine:?}\n\n| steps | jobs in each | ms | ÷ one step |\n|--:|--:|--:|--:|"
    );
    for (steps, own) in rows.into_iter().zip(&costs) {
        let (size, ratio) = (JOBS / steps, ratio(own, &costs[0]));
        println!(
            "| {steps} | {size} | {:.1} | {ratio:.2} |",
            median(own.clone())
        );
    }
    Ok(())
}
