//! What one endpoint that hangs costs the 99 others.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use outbox::prelude::*;
use outbox::relay::{self, http::Webhooks};
use outbox::worker::{Route, Worker};
use outbox::{Event, PolicyChange, Target};

use super::endpoint;
use super::receiver::Receiver;
use crate::site::{Engine, Site};
use crate::{median, ratio};

const ENDPOINTS: usize = 100;
/// How long an endpoint takes to answer, and how many events there are. With the first the relay's
/// slots set the pace, and with the second the store does.
const LOADS: [(Duration, usize); 2] = [(Duration::from_millis(20), 100), (Duration::ZERO, 500)];
const GROUP_CAP: u32 = 4;
const TURNS: usize = 9;

pub(crate) fn run(engine: Engine) -> Result<()> {
    LOADS.into_iter().try_for_each(|load| compare(engine, load))
}

fn compare(engine: Engine, load: (Duration, usize)) -> Result<()> {
    let (mut well, mut hanging) = (Vec::new(), Vec::new());
    for _ in 0..TURNS {
        well.push(rate_of_others(engine, load, "other")?);
        hanging.push(rate_of_others(engine, load, "hang")?);
    }
    let turns = Vec::from_iter(
        hanging
            .iter()
            .zip(&well)
            .map(|(a, b)| format!("{:.2}", a / b)),
    );
    println!(
        "{engine:?}, answers in {:?}: deliveries a second to 99 endpoints: {:.0} beside one that answers, {:.0} beside \
         one that hangs; ratio {:.2}, of {}",
        load.0,
        median(well.clone()),
        median(hanging.clone()),
        ratio(&hanging, &well),
        turns.join(" "),
    );
    Ok(())
}

/// The first endpoint gets its requests at `path`.
fn rate_of_others(engine: Engine, (delay, events): (Duration, usize), path: &str) -> Result<f64> {
    let (mut site, receiver) = (Site::new(engine)?, Receiver::new()?);
    let mut targets = Vec::new();
    for number in 0..ENDPOINTS {
        let url = receiver.listen(delay)? + if number == 0 { path } else { "" };
        targets
            .push(Target::new("hook", number.to_string()).snapshot(endpoint(&url)?.to_snapshot()));
    }
    for number in 0..events {
        let event = Event::new(number.to_string(), "placed", vec![b'x'; 200]);
        site.store.publish(event.targets(targets.clone()))?;
    }
    Worker::builder(site.store.clone())
        .dispatch_fanout()
        .build()?
        .run_due()?;
    site.store
        .set_policy(PolicyChange::new("fanout.hook.*").group_concurrency(GROUP_CAP))?;
    site.settle()?;

    let sink = Webhooks::to_targets(["127.0.0.1".parse()?])?;
    let worker = relay::worker(site.store.clone(), Route::matching("fanout.hook.*"), sink);
    let worker = worker.drain_timeout(Duration::ZERO).build()?;
    let (expected, began, mut took) = ((ENDPOINTS - 1) * events, Instant::now(), Duration::ZERO);
    tokio::runtime::Runtime::new()?.block_on(worker.run_async(async {
        while receiver.counted() < expected && began.elapsed() < Duration::from_secs(600) {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        took = began.elapsed();
    }))?;
    ensure!(
        receiver.counted() == expected,
        "{} of {expected} arrived",
        receiver.counted()
    );
    Ok(expected as f64 / took.as_secs_f64())
}
