//! Lookups and pages, among few records and among many.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use outbox::prelude::*;
use outbox::worker::{Failure, Until, Worker};
use outbox::{HistoryFilter, JobId, JobOutcome, Paging};

use super::{DAY, site_with_history};
use crate::site::{Engine, Site};
use crate::{NAME, median};

const SIZES: [usize; 2] = [1000, 1_000_000];
const TURNS: usize = 501;
const PAGE: usize = 20;

/// Each rare name, group and outcome has this many records, spread evenly over the history. A scan
/// that stepped over the others would read most of it for one page.
const RARE: usize = 25;

struct History {
    site: Site,
    ids: Vec<JobId>,
}

fn history(engine: Engine, size: usize) -> Result<History> {
    let (site, mut ids) = (site_with_history(engine, DAY)?, Vec::new());
    let job = |number: usize| match number % (size / RARE) {
        0 => NewJob::new("rare", "").group("usual"),
        1 => NewJob::new(NAME, "").group("rare"),
        2 => NewJob::new(NAME, "dies").group("usual"),
        _ => NewJob::new(NAME, "").group(format!("tenant-{}", number % 1000)),
    };
    for first in (0..size).step_by(10_000) {
        let receipts = site
            .store
            .put_all((first..size.min(first + 10_000)).map(job))?;
        ids.extend(receipts.iter().map(|receipt| receipt.id));
        let worker = Worker::builder(site.store.clone()).batch(1000);
        let worker = worker
            .handle("rare", |_, _| Ok(()))
            .handle(NAME, |payload, _| {
                if payload.is_empty() {
                    Ok(())
                } else {
                    Err(Failure::permanent("refused"))
                }
            });
        worker.until(Until::Empty).build()?.run()?;
    }
    Ok(History { site, ids })
}

/// The median microseconds of `call` in each history, taken in turns.
fn time(histories: &[History], call: impl Fn(&History, usize) -> Result<()>) -> Result<Vec<f64>> {
    let mut samples = vec![Vec::new(); histories.len()];
    for turn in 0..TURNS {
        for (history, samples) in histories.iter().zip(&mut samples) {
            let began = Instant::now();
            call(history, turn)?;
            samples.push(began.elapsed().as_secs_f64() * 1e6);
        }
    }
    Ok(samples.into_iter().map(median).collect())
}

pub(crate) fn run(engine: Engine) -> Result<()> {
    let histories = [history(engine, SIZES[0])?, history(engine, SIZES[1])?];
    println!("\n### Microseconds to read the history on {engine:?}\n");
    println!("| call | 1,000 records | 1,000,000 | ratio |\n|---|--:|--:|--:|");
    let row = |label: &str, times: Vec<f64>| {
        println!(
            "| {label} | {:.0} | {:.0} | {:.2} |",
            times[0],
            times[1],
            times[1] / times[0]
        );
    };

    let lookups = time(&histories, |History { site, ids }, turn| {
        let id = ids[turn * (ids.len() - 1) / TURNS];
        site.store
            .find_job(id)?
            .context("a record is missing")
            .map(drop)
    });
    row("a lookup, of another id each time", lookups?);

    let all = HistoryFilter::all;
    for (label, filter) in [
        ("no filter", all()),
        ("a rare name", all().try_name("rare")?),
        ("a rare group", all().try_group("rare")?),
        ("a rare outcome", all().outcome(JobOutcome::Dead)),
        (
            "a name and a group",
            all().try_name(NAME)?.try_group("usual")?,
        ),
    ] {
        let pages = time(&histories, |history, _| {
            let page = history
                .site
                .store
                .history(filter.clone(), Paging::limit(PAGE))?;
            ensure!(
                page.rows.len() == PAGE,
                "a page has {} rows",
                page.rows.len()
            );
            Ok(())
        });
        row(&format!("a page of {PAGE}, {label}"), pages?);
    }
    Ok(())
}
