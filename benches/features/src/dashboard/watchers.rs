//! A drain while ten pages are open, beside one while none is.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use outbox::worker::Worker;

use super::{Filled, Server, job};
use crate::site::Engine;
use crate::{NAME, median, ratio};

const SIZE: usize = 1_000_000;
const WINDOW: Duration = Duration::from_secs(12);
const TURNS: usize = 9;
const TURNS_FROM_COLD: usize = 3;

/// Six of them read the whole queue, or all dead letters.
const PAGES: [&str; 10] = [
    "overview",
    "overview?name=work",
    "jobs",
    "jobs?state=processing",
    "dead",
    "errors",
    "history",
    "groups",
    "policies",
    "workers",
];

/// Asks for `page` as its script would, and counts how often.
fn watch(server: &Server, page: &str, until: Instant, views: &AtomicUsize) -> Result<()> {
    while Instant::now() < until {
        let html = server.refresh(page)?.html;
        views.fetch_add(1, Ordering::Relaxed);
        let (_, rest) = html.split_once("data-refresh=\"").context("no interval")?;
        let interval = Duration::from_millis(rest.split('"').next().unwrap_or(rest).parse()?);
        thread::sleep(interval.min(until.saturating_duration_since(Instant::now())));
    }
    Ok(())
}

/// Jobs a second, and the number of views. It leaves as many jobs as it found.
fn drain(outbox: &mut Filled, server: Option<&Server>) -> Result<(f64, usize)> {
    let worker = Worker::builder(outbox.site.store.clone())
        .concurrency(4)
        .batch(32);
    let worker = worker.handle(NAME, |_, _| Ok(())).build()?;
    let (control, began, views) = (worker.control(), Instant::now(), AtomicUsize::new(0));
    let (report, time) = thread::scope(|scope| {
        let views = &views;
        let open = |server| {
            PAGES.map(|page| scope.spawn(move || watch(server, page, began + WINDOW, views)))
        };
        let watchers = server.map(open);
        scope.spawn(move || {
            thread::sleep(WINDOW);
            control.drain();
        });
        let report = worker.run()?;
        let time = began.elapsed();
        for watcher in watchers.into_iter().flatten() {
            watcher.join().ok().context("a watcher panicked")??;
        }
        anyhow::Ok((report, time))
    })?;
    outbox
        .site
        .fill((0..report.done as usize).map(|it| job(NAME, it)))?;
    outbox.site.settle()?;
    Ok((report.done as f64 / time.as_secs_f64(), views.into_inner()))
}

fn row(
    label: &str,
    turns: usize,
    outbox: &mut Filled,
    mut watched: impl FnMut(&mut Filled) -> Result<(f64, usize)>,
) -> Result<()> {
    let (mut alone, mut beside, mut views) = (Vec::new(), Vec::new(), 0);
    for turn in 0..2 * turns {
        // Each goes first in every other pair.
        if matches!(turn % 4, 0 | 3) {
            alone.push(drain(outbox, None)?.0);
        } else {
            let (rate, count) = watched(outbox)?;
            beside.push(rate);
            views += count;
        }
    }
    let of_sums = beside.iter().sum::<f64>() / alone.iter().sum::<f64>();
    let each = Vec::from_iter(
        beside
            .iter()
            .zip(&alone)
            .map(|(a, b)| format!("{:.2}", a / b)),
    );
    println!(
        "| {label} | {:.0} | {:.0} | {:.2} | {of_sums:.2} | {} | {} |",
        median(alone.clone()),
        median(beside.clone()),
        ratio(&beside, &alone),
        views / turns,
        each.join(" "),
    );
    Ok(())
}

pub(crate) fn run(engine: Engine) -> Result<()> {
    let mut outbox = Filled::new(engine, SIZE)?;
    println!("\n### Jobs a second on {engine:?}, beside ten pages\n");
    println!(
        "| the pages | alone | watched | median ratio | of the sums | views a turn | each turn |"
    );
    println!("|---|--:|--:|--:|--:|--:|---|");

    let server = Server::new(&outbox.site)?;
    for page in PAGES {
        while server.open(page)?.is_loading() {
            thread::sleep(Duration::from_millis(100));
        }
    }
    row("are open", TURNS, &mut outbox, |it| {
        drain(it, Some(&server))
    })?;
    drop(server);
    row(
        "are all opened as the turn begins",
        TURNS_FROM_COLD,
        &mut outbox,
        |outbox| {
            let server = Server::new(&outbox.site)?;
            drain(outbox, Some(&server))
        },
    )
}
