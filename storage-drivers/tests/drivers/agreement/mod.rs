//! The same puts give the same jobs and the same refusals by Diesel, by each adapter and by plain
//! SQL. `PROPTEST_CASES` and `PROPTEST_RNG_SEED` size and seed the run.

mod request;

use std::cell::RefCell;
use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use diesel_async::{AsyncConnection, AsyncPgConnection};
use proptest::test_runner::{Config, RngSeed, TestCaseError, TestRunner};
use storage_core::prelude::*;
use storage_core::{AnyStore, ErrorKind, JobId, JobState, Receipt, Timestamp, When};
use storage_postgres::PostgresStore;

use self::request::{Request, history};
use crate::driver::{Connection, Driver, RUNTIME, call};
use crate::site::{Engine, Site, rows};

/// A way to put.
enum Way {
    Diesel,
    DieselAsync(PostgresStore, Box<AsyncPgConnection>),
    Adapter(Box<Connection>),
    PlainSql(Box<Connection>),
}

/// What a put did.
#[derive(Clone, Debug, PartialEq)]
enum Outcome {
    /// For each job, the place in the queue of the job in its receipt, and whether it is new.
    Receipts(Vec<(usize, bool)>),
    /// As plain SQL tells it.
    Accepted,
    Refused(ErrorKind),
}

/// One way to put, with an outbox of its own.
struct Side {
    name: String,
    way: Way,
    store: AnyStore,
    engine: Engine,
    site: Site,
}

impl Side {
    fn new(name: &str, engine: Engine, way: impl FnOnce(&Site) -> Result<Way>) -> Result<Self> {
        let site = Site::new(engine)?;
        Ok(Self {
            name: name.to_owned(),
            way: way(&site)?,
            store: site.open()?,
            engine,
            site,
        })
    }

    /// Puts `batch`, for which Diesel's outcome is `expected`.
    fn put(&mut self, batch: &[Request], expected: Option<&Outcome>) -> Result<Outcome> {
        let jobs = batch.iter().map(Request::job);
        let receipts = match &mut self.way {
            Way::Diesel => self.store.put_all(jobs),
            Way::DieselAsync(store, connection) => {
                RUNTIME.block_on(store.on_async(connection).put_all(jobs))
            }
            Way::Adapter(connection) => call!(connection, put_all(jobs)),
            Way::PlainSql(connection) => {
                let sql = Request::sql(batch, self.engine, &self.site.prefix.apply("outbox_put"));
                return put_plain(connection, self.engine, &sql, expected);
            }
        };
        let rows = rows(&self.store)?.into_iter().enumerate();
        let places: HashMap<_, _> = rows.map(|(place, row)| (row.job.id, place)).collect();
        let locate = |receipt: &Receipt| (places[&receipt.id], receipt.created);
        Ok(match receipts {
            Ok(receipts) => Outcome::Receipts(receipts.iter().map(locate).collect()),
            Err(error) => Outcome::Refused(error.kind()),
        })
    }

    /// Removes every job and key, and returns the jobs without what depends on the time of the put.
    fn take_jobs(&self) -> Result<Vec<(storage_core::Job, When, JobState)>> {
        let mut taken = Vec::new();
        for row in rows(&self.store)? {
            let mut job = row.job;
            let _ = self.store.cancel(job.id, false)?;
            let is_instant =
                [0, 1, 1 << 42, Timestamp::MAX.as_millis()].contains(&job.due.as_millis());
            let due = match is_instant {
                true => When::At(job.due),
                false => When::After(job.due.since(job.created_at)),
            };
            (job.id, job.due, job.created_at) =
                (JobId::from_u128(0), Timestamp::MIN, Timestamp::MIN);
            taken.push((job, due, row.state));
        }
        self.store.prune_keys(Duration::ZERO)?.total()?;
        Ok(taken)
    }
}

fn put_plain(
    connection: &mut Connection,
    engine: Engine,
    sql: &str,
    expected: Option<&Outcome>,
) -> Result<Outcome> {
    let conflict = Outcome::Refused(ErrorKind::Conflict);
    if engine == Engine::Sqlite && expected == Some(&conflict) {
        // The documented exception: this is a repeat. It is undone, to keep the outboxes alike.
        connection.execute(&format!("BEGIN; {sql}; ROLLBACK"))?;
        return Ok(conflict);
    }
    let Err(error) = connection.execute(sql) else {
        return Ok(Outcome::Accepted);
    };
    let message = format!("{error:#}");
    ensure!(message.contains("_put"), "not a refusal: {message}");
    // Rust checks every job before any key, and SQL goes row by row.
    let is_invalid = expected == Some(&Outcome::Refused(ErrorKind::Invalid));
    Ok(match message.contains("had other content") && !is_invalid {
        true => conflict,
        false => Outcome::Refused(ErrorKind::Invalid),
    })
}

fn sides(engine: Engine) -> Result<Vec<Side>> {
    let mut sides = vec![Side::new("Diesel", engine, |_| Ok(Way::Diesel))?];
    let drivers = Driver::ALL.into_iter().filter(|it| it.engine() == engine);
    for driver in drivers.clone() {
        let adapter = |site: &Site| Ok(Way::Adapter(driver.connect(site)?.into()));
        sides.push(Side::new(&format!("{driver:?}"), engine, adapter)?);
    }
    for driver in drivers.take(1) {
        let plain = |site: &Site| Ok(Way::PlainSql(driver.connect(site)?.into()));
        sides.push(Side::new("plain SQL", engine, plain)?);
    }
    if engine == Engine::Postgres {
        sides.push(Side::new("diesel-async", engine, |site| {
            let store = site.postgres(site.schema().expect("it has one")).open()?;
            let connection = RUNTIME.block_on(AsyncPgConnection::establish(&site.target()))?;
            Ok(Way::DieselAsync(store, connection.into()))
        })?);
    }
    Ok(sides)
}

/// Plays `history` on every side, and returns Diesel's outcomes.
fn compare(sides: &mut [Side], history: &[Vec<Request>]) -> Result<Vec<Outcome>> {
    let (diesel, others) = sides.split_first_mut().expect("Diesel is the first");
    diesel.take_jobs()?;
    let outcomes = history.iter().map(|batch| diesel.put(batch, None));
    let (outcomes, jobs) = (outcomes.collect::<Result<Vec<_>>>()?, diesel.take_jobs()?);
    for side in others {
        // A history that failed has left its jobs.
        side.take_jobs()?;
        for (batch, expected) in history.iter().zip(&outcomes) {
            let outcome = side.put(batch, Some(expected))?;
            let agrees = match (&outcome, expected) {
                (Outcome::Accepted, Outcome::Receipts(_)) => true,
                _ => outcome == *expected,
            };
            ensure!(agrees, "{}: {outcome:?}, not {expected:?}", side.name);
        }
        let stored = side.take_jobs()?;
        ensure!(stored == jobs, "{}: {stored:#?}, not {jobs:#?}", side.name);
    }
    Ok(outcomes)
}

fn every_way_agrees_with_diesel(engine: Engine) -> Result<()> {
    let mut config = Config::default();
    if std::env::var_os("PROPTEST_CASES").is_none() {
        config.cases = 48;
    }
    if config.rng_seed == RngSeed::Random {
        config.rng_seed = RngSeed::Fixed(0);
    }
    config.failure_persistence = None;

    let (sides, seen) = (RefCell::new(sides(engine)?), RefCell::new(Vec::new()));
    let result = TestRunner::new(config).run(&history(), |history| {
        let outcomes = compare(&mut sides.borrow_mut(), &history);
        let outcomes = outcomes.map_err(|error| TestCaseError::fail(format!("{error:#}")))?;
        seen.borrow_mut().extend(outcomes);
        Ok(())
    });
    result.map_err(|error| anyhow!("{error}"))?;

    let seen = seen.into_inner();
    for kind in [ErrorKind::Invalid, ErrorKind::Conflict] {
        assert!(
            seen.contains(&Outcome::Refused(kind)),
            "no put was {kind:?}"
        );
    }
    let has_repeat =
        |it: &Outcome| matches!(it, Outcome::Receipts(all) if all.iter().any(|it| !it.1));
    assert!(seen.iter().any(has_repeat), "no put was a repeat");
    Ok(())
}

crate::for_each_engine!(every_way_agrees_with_diesel);
