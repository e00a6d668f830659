//! The members of one step against as many plain jobs, drained by one worker and by four.

use anyhow::Result;
use outbox::prelude::*;

use super::{chain, drain, jobs};
use crate::site::{Engine, Site};
use crate::{median, ratio};

const TURNS: usize = 5;

pub(crate) fn run(engine: Engine) -> Result<()> {
    println!("\n### Members on {engine:?}\n");
    println!("| workers | batch | plain jobs/s | members/s | ÷ plain |\n|--:|--:|--:|--:|--:|");
    for workers in [1, 4] {
        for (batch, count) in [(1, 3000), (32, 20_000), (1000, 50_000)] {
            let (mut plain, mut members) = (Vec::new(), Vec::new());
            for _ in 0..TURNS {
                let site = Site::new(engine)?;
                site.fill(jobs(count))?;
                plain.push(count as f64 / drain(&site, workers, batch, count)?);
                drop(site);

                let site = Site::new(engine)?;
                site.store.put_workflow(chain(&[count]))?;
                members.push(count as f64 / drain(&site, workers, batch, count)?);
            }
            let ratio = ratio(&members, &plain);
            let (plain, members) = (median(plain), median(members));
            println!("| {workers} | {batch} | {plain:.0} | {members:.0} | {ratio:.2} |");
        }
    }
    Ok(())
}
