//! What a job costs in a workflow of 100,000 and in one of 1,000,000, half of which wait for the rest.

use anyhow::Result;
use outbox::prelude::*;

use super::{ID, chain, drain, seconds};
use crate::median;
use crate::site::{Engine, Site};

const TURNS: usize = 3;
const LOOKS: usize = 200;

/// Microseconds for each job of the put and of the drain, and for a look at the counts.
fn costs(engine: Engine, count: usize) -> Result<[f64; 3]> {
    let (site, workflow) = (Site::new(engine)?, chain(&[count / 2; 2]));
    let put = seconds(|| Ok(site.store.put_workflow(workflow)?))?;
    let looks = (0..LOOKS).map(|_| seconds(|| Ok(site.store.workflow(ID)?)));
    let look = median(looks.collect::<Result<_>>()?);
    let drain = drain(&site, 1, 1000, count)?;
    Ok([put / count as f64, drain / count as f64, look].map(|seconds| seconds * 1e6))
}

pub(crate) fn run(engine: Engine) -> Result<()> {
    let turn = |_| Ok((costs(engine, 100_000)?, costs(engine, 1_000_000)?));
    let turns = (0..TURNS).map(turn).collect::<Result<Vec<_>>>()?;
    println!(
        "\n### Sizes on {engine:?}\n\n| µs | 100,000 jobs | 1,000,000 | ratio |\n|---|--:|--:|--:|"
    );
    for (n, label) in ["put, for each job", "drain, for each job", "counts"]
        .into_iter()
        .enumerate()
    {
        let (small, large): (Vec<_>, Vec<_>) = turns.iter().map(|(a, b)| (a[n], b[n])).unzip();
        let ratio = crate::ratio(&large, &small);
        println!(
            "| {label} | {:.1} | {:.1} | {ratio:.2} |",
            median(small),
            median(large)
        );
    }
    Ok(())
}
