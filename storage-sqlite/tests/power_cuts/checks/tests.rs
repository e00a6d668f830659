//! No setting of SQLite's breaks a transaction apart, so these show by hand that the checks can tell.

use std::collections::BTreeSet;

use anyhow::Result;
use storage_core::ManualClock;
use storage_sqlite::SqliteStore;
use storage_sqlite::database::Location;

use super::{Fault, Violation, commits, requests};
use crate::application::{self, Kind, Request};
use crate::history::History;
use crate::setting::Mode;
use crate::state::State;
use crate::support::Sql;

fn with_two_requests(clock: &ManualClock) -> Result<SqliteStore> {
    let store = application::open(Location::memory(), clock)?;
    for number in [1, 3] {
        let kind = Kind::Ordered;
        Request { kind, number }.save(&store)?;
    }
    Ok(store)
}

fn fault_of<T>(outcome: Result<T>) -> Result<Option<Fault>> {
    let violation = outcome.err().map(anyhow::Error::downcast::<Violation>);
    Ok(violation.transpose()?.map(|violation| violation.fault))
}

#[test]
fn rows_and_jobs_that_are_tampered_with_are_found() -> Result<()> {
    let swap = "UPDATE outbox_jobs SET payload =
        CAST(iif(CAST(payload AS TEXT) = 'Ordered-1', 'Ordered-3', 'Ordered-1') AS BLOB)";
    for (sql, fault) in [
        ("SELECT 1", None),
        ("DELETE FROM requests", Some(Fault::Apart)),
        ("DELETE FROM outbox_jobs", Some(Fault::Apart)),
        (
            "INSERT INTO effects SELECT * FROM requests",
            Some(Fault::NotOnce),
        ),
        (swap, Some(Fault::OutOfOrder)),
    ] {
        let clock = ManualClock::default();
        let store = with_two_requests(&clock)?;
        store.database().write(|conn| conn.run(sql))?;
        let drain = |saved| requests::drain_and_check(&store, &clock, &saved, &BTreeSet::new());
        assert_eq!(
            fault_of(requests::saved(&store).and_then(drain))?,
            fault,
            "{sql}"
        );
    }
    Ok(())
}

#[test]
fn a_state_that_no_commit_left_is_found() -> Result<()> {
    let store = with_two_requests(&ManualClock::default())?;
    let (start, found) = (State::default(), store.database().read(State::read)?);
    let outcome = commits::check(Mode::WalNormal, &start, &History::default(), 0, &found);
    assert_eq!(fault_of(outcome)?, Some(Fault::NotAPrefix));
    Ok(())
}
