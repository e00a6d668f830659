//! Every capability at once, for a long time, while workers are killed.
//!
//! It runs for 3 seconds, or at full size for 30 minutes. `OUTBOX_SOAK_SECONDS` sets another length.
//! The producer and one worker live through the whole run, so that a leak in them can show.

mod balance;
mod journal;
mod names;
mod operator;
mod producer;
mod samples;
mod worker;

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use outbox::AnyStore;

use self::balance::Ends;
use self::journal::Journal;
use self::samples::Samples;
use crate::child::Process;
use crate::site::{Site, eventually};
use crate::size;

const SECOND: Duration = Duration::from_secs(1);
/// How long history, unique keys and dead letters are kept.
const RETENTION: Duration = Duration::from_secs(60);
/// Sweeps and autovacuum run once a minute, so a shorter run is still filling up in its middle third.
const TIME_TO_LEVEL_OFF: Duration = Duration::from_secs(900);
/// The file that tells the producer to stop.
const STOP: &str = "stop";

/// Plays `role` in a child. The processes share `folder`.
pub(crate) fn play(store: AnyStore, role: &str, folder: &Path) -> Result<()> {
    let journal = Journal::open(folder)?;
    let worker = match role {
        "producer" => return producer::run(&store, &journal, &folder.join(STOP)),
        "automatic" => worker::builder(store, journal)?.auto_batch(),
        "single" => worker::builder(store, journal)?,
        _ => bail!("the soak has no role {role:?}"),
    };
    Ok(worker.build()?.run().map(drop)?)
}

fn length() -> Result<Duration> {
    Ok(match std::env::var("OUTBOX_SOAK_SECONDS") {
        Ok(seconds) => Duration::from_secs(seconds.parse()?),
        Err(_) => size(3 * SECOND, 1800 * SECOND),
    })
}

/// Says when something is to be done again.
struct Timer {
    period: Duration,
    last: Instant,
}

impl Timer {
    fn every(period: Duration) -> Self {
        let last = Instant::now();
        Self { period, last }
    }

    fn is_due(&mut self) -> bool {
        let is_due = self.last.elapsed() >= self.period;
        if is_due {
            self.last = Instant::now();
        }
        is_due
    }
}

pub(crate) fn ledger_balances_and_resources_level_off(site: &Site) -> Result<()> {
    let (length, folder) = (length()?, tempfile::tempdir()?);
    let role = |name| format!("soak {name} {}", folder.path().display());
    operator::set_up(site)?;
    let mut producer = Process::play(site, &role("producer"))?;
    let mut survivor = Process::play(site, &role("automatic"))?;
    let roles = [role("automatic"), role("single")];
    let mut victims = [
        Process::play(site, &roles[0])?,
        Process::play(site, &roles[1])?,
    ];

    let (mut ends, mut samples, mut kills) = (Ends::default(), Samples::default(), 0);
    let mut kill_timer = Timer::every((length / 6).min(3 * SECOND));
    let mut sample_timer = Timer::every((length / 12).min(7 * SECOND));
    let mut history_timer = Timer::every(RETENTION / 4);
    let mut tend = |survivor: &mut Process| {
        ensure!(!survivor.has_finished()?, "a worker ended by itself");
        if history_timer.is_due() {
            ends.read_history(&site.store)?;
        }
        operator::steer(&site.store)
    };

    let began = Instant::now();
    while began.elapsed() < length {
        std::thread::sleep(SECOND / 4);
        ensure!(!producer.has_finished()?, "the producer ended by itself");
        tend(&mut survivor)?;
        operator::pause_something(&site.store)?;
        if kill_timer.is_due() {
            victims[kills % 2].replace(site, &roles[kills % 2])?;
            kills += 1;
        }
        if sample_timer.is_due() {
            samples.take(site, &[("producer", &producer), ("worker", &survivor)])?;
        }
    }
    std::fs::write(folder.path().join(STOP), "")?;
    eventually("the queue is empty", || {
        tend(&mut survivor)?;
        Ok(producer.has_finished()? && operator::is_all_over(&site.store)?)
    })?;
    drop((survivor, victims));
    ends.read_history(&site.store)?;

    let (engine, seconds) = (site.engine, length.as_secs());
    println!("\n{engine:?}: {seconds} s, {kills} kills\n\n{samples}");
    let totals = balance::check(site, &journal::read(folder.path())?, &ends)?;
    println!("{totals}");
    ensure!(kills > 0, "no worker was killed");
    if length >= TIME_TO_LEVEL_OFF {
        totals.check_that_all_fates_were_met()?;
        let growing = samples.still_growing();
        ensure!(growing.is_empty(), "these still grow: {growing:?}");
    }
    Ok(())
}
