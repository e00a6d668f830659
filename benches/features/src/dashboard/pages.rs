//! Each page, over few rows and over many.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::{Filled, Server};
use crate::median;
use crate::site::Engine;

const SIZES: [usize; 2] = [1000, 1_000_000];
const TURNS: usize = 101;

const PAGES: [&str; 25] = [
    "overview",
    "overview?name=dead&hours=24",
    "jobs",
    "jobs?name=work&state=available",
    "jobs?name=rare",
    "jobs?group=rare",
    "jobs?state=blocked",
    "jobs?workflow=w",
    "job?id=ID",
    "dead",
    "dead?name=dead.rare",
    "dead?group=rare",
    "dead?error=503",
    "errors",
    "history",
    "history?group=rare",
    "groups",
    "policies",
    "policy?names=dead*",
    "schedules",
    "workers",
    "workflows",
    "workflow?id=w",
    "search?q=key",
    "confirm?action=cancel&scope=filter",
];

fn millis(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}

/// How long a dashboard that has nothing cached takes until the page is complete.
fn first_view(server: &Server, page: &str) -> Result<f64> {
    // This opens a connection, and caches nothing.
    server.open("search")?;
    let began = Instant::now();
    while server.refresh(page)?.is_loading() {
        ensure!(began.elapsed().as_secs() < 300, "{page} is still loading");
        std::thread::sleep(Duration::from_millis(20));
    }
    Ok(millis(began.elapsed()))
}

pub(crate) fn run(engine: Engine) -> Result<()> {
    let outboxes = [
        Filled::new(engine, SIZES[0])?,
        Filled::new(engine, SIZES[1])?,
    ];
    println!("\n### Milliseconds for a page on {engine:?}\n");
    println!("| page | 1,000 rows | 1,000,000 | ratio | cached | first view, 1,000 | 1,000,000 |");
    println!("|---|--:|--:|--:|---|--:|--:|");
    for page in PAGES {
        let mut sides = Vec::new();
        for outbox in &outboxes {
            let server = Server::new(&outbox.site)?;
            let address = page.replace("ID", &outbox.job.to_string());
            let first = first_view(&server, &address)?;
            sides.push((server, address, first, Vec::new()));
        }
        let mut is_cached = false;
        for _ in 0..TURNS {
            for (server, address, _, times) in &mut sides {
                let view = server.open(address)?;
                // A count that has grown old is made anew before a question is asked.
                ensure!(
                    !view.is_loading() || page.starts_with("confirm"),
                    "{page} is loading again"
                );
                times.push(millis(view.time));
                is_cached = view.html.contains("id=\"age\"");
            }
        }
        let [few, many] = [0, 1].map(|side| median(sides[side].3.clone()));
        println!(
            "| `{page}` | {few:.2} | {many:.2} | {:.2} | {} | {:.1} | {:.1} |",
            many / few,
            if is_cached { "yes" } else { "" },
            sides[0].2,
            sides[1].2,
        );
    }
    Ok(())
}
