//! Commit, rollback, snapshots and what happens when they go wrong.

use std::panic::{AssertUnwindSafe, catch_unwind};

use diesel::prelude::*;
use diesel::sqlite::{AuthorizerContext, AuthorizerDecision};
use storage_core::{Error, ErrorKind, Result};
use storage_sqlite::database::{Database, JournalMode, Location};

use crate::connections::Census;
use crate::support::*;

fn mine<T>() -> Result<T> {
    Err(Error::new(ErrorKind::Conflict, "the caller's own"))
}

/// Makes `BEGIN` or `ROLLBACK` fail on this connection from here on.
fn forbid(conn: &mut SqliteConnection, operation: &'static str) {
    conn.on_authorize(move |action| match action {
        AuthorizerContext::Transaction(it) if it.operation == Some(operation) => {
            AuthorizerDecision::Deny
        }
        _ => AuthorizerDecision::Allow,
    });
}

#[test]
fn ok_commits_and_an_error_or_a_panic_rolls_back_and_frees_the_lock() {
    for pool_size in [1, 10] {
        let scratch = Scratch::new();
        let db = with_items(scratch.builder().pool_size(pool_size));
        let failed = db.write(|conn| run(conn, INSERT).and(mine::<()>()));
        refused(failed, ErrorKind::Conflict, "the caller's own");
        let panics = || db.write(|conn| -> Result<()> { panic!("{:?}", run(conn, INSERT)) });
        assert!(catch_unwind(AssertUnwindSafe(panics)).is_err());
        drop(scratch.hold("PRAGMA busy_timeout = 0; BEGIN IMMEDIATE"));
        write(&db, INSERT).unwrap();
        assert_eq!(count(&db), 1);
    }
}

#[test]
fn a_write_holds_the_lock_from_its_start_and_an_exclusive_one_keeps_readers_out() {
    let scratch = Scratch::new();
    let db = with_items(scratch.builder().journal_mode(JournalMode::Unchanged));
    let mut other = scratch.hold("PRAGMA busy_timeout = 0");
    let mut can = |_: &mut _| {
        Ok::<_, Error>([COUNT, "BEGIN IMMEDIATE; ROLLBACK"].map(|sql| run(&mut other, sql).is_ok()))
    };
    assert_eq!(db.read(&mut can).unwrap(), [true, true]);
    assert_eq!(db.write(&mut can).unwrap(), [true, false]);
    assert_eq!(db.write_exclusive(&mut can).unwrap(), [false, false]);
}

#[test]
fn diesels_transaction_nests_as_a_savepoint() {
    let db = with_items(Database::builder(Location::memory()));
    db.write(|conn| {
        conn.transaction(|conn| anyhow::Ok(run(conn, INSERT)?))?;
        let undone = conn.transaction(|conn| anyhow::Ok(run(conn, INSERT).and(mine::<()>())?));
        assert!(undone.is_err());
        anyhow::Ok(())
    })
    .unwrap();
    assert_eq!(count(&db), 1);
}

#[test]
fn a_read_sees_one_snapshot_from_its_start_and_cannot_write() {
    let scratch = Scratch::new();
    let db = scratch.open();
    let seen = db.read(|conn| write(&db, INSERT).and_then(|()| integer(conn, COUNT)));
    assert_eq!(seen.unwrap(), 0);
    for db in [db, with_items(scratch.builder().pool_size(1))] {
        refused(
            db.read(|conn| run(conn, INSERT)),
            ErrorKind::ReadOnly,
            "read-only",
        );
        write(&db, INSERT).unwrap();
    }
    assert_eq!(count(&scratch.open()), 3);
}

#[test]
fn a_read_waits_neither_for_a_writer_nor_for_those_in_line() {
    let scratch = Scratch::new();
    let db = with_items(
        scratch
            .builder()
            .pool_size(2)
            .busy_timeout(ms(1))
            .deadline(AGES),
    );
    let held = Held::write(&db);
    std::thread::scope(|scope| {
        for _ in 0..12 {
            scope.spawn(|| write(&db, INSERT).unwrap());
        }
        eventually(|| db.counters().retries >= 36);
        assert_eq!(count(&db), 0);
        drop(held);
    });
    assert_eq!(count(&db), 13);
}

#[test]
fn entering_again_where_that_would_deadlock_fails_at_once() {
    let (wal, journal) = (Scratch::new(), Scratch::new());
    let itself = |outcome| drop(refused(outcome, ErrorKind::Misuse, "wait for itself"));
    let peek = |db: &Database| db.read(|conn| run(conn, COUNT));

    let db = with_items(wal.builder().pool_size(2));
    itself(db.write(|_| write(&db.clone(), INSERT)));
    itself(db.read(|_| peek(&db)));
    db.write(|_| peek(&db)).unwrap();

    let unchanged = journal.builder().journal_mode(JournalMode::Unchanged);
    for db in [wal.builder().pool_size(1), unchanged].map(with_items) {
        itself(db.write(|_| peek(&db)));
        itself(db.read(|_| write(&db, INSERT)));
        write(&db, INSERT).unwrap();
    }
}

#[test]
fn a_failed_rollback_discards_the_connection_and_keeps_the_first_error() {
    let (scratch, census) = (Scratch::new(), Census::default());
    let db = with_items(census.of(scratch.builder().pool_size(1)));
    assert!(db.write(|_| mine::<()>()).is_err());
    assert_eq!(census.open(), 1);

    let failed = db.write(|conn| {
        forbid(conn, "ROLLBACK");
        run(conn, INSERT).and(mine::<()>())
    });
    refused(failed, ErrorKind::Conflict, "the caller's own");
    assert_eq!(census.open(), 0);
    write(&db, INSERT).unwrap();
    assert_eq!((count(&db), census.opened()), (1, 2));
}

#[test]
fn an_uncertain_begin_discards_the_connection_and_keeps_its_error() {
    let (scratch, census) = (Scratch::new(), Census::default());
    let db = with_items(census.of(scratch.builder().pool_size(1)));
    db.write(|conn| run(conn, INSERT).map(|()| forbid(conn, "BEGIN")))
        .unwrap();
    refused(write(&db, INSERT), ErrorKind::Other, "not authorized");
    assert_eq!(census.open(), 0);
    write(&db, INSERT).unwrap();
    assert_eq!((count(&db), census.opened()), (2, 2));
}

#[test]
fn a_swallowed_error_that_rolled_back_fails_the_commit_and_keeps_no_part() {
    let scratch = Scratch::new();
    let db = scratch.open();
    write(&db, "CREATE UNIQUE INDEX one_each ON items (value)").unwrap();
    let swallowed = db.write(|conn| {
        run(conn, INSERT)?;
        assert!(run(conn, "INSERT OR ROLLBACK INTO items VALUES (1)").is_err());
        assert!(run(conn, "INSERT INTO items VALUES (2)").is_err());
        Ok(())
    });
    refused(swallowed, ErrorKind::Other, "nothing was committed");
    assert_eq!(count(&db), 0);
    write(&db, INSERT).unwrap();
}

#[test]
fn a_commit_that_a_deferred_constraint_refuses_rolls_back() {
    let scratch = Scratch::new();
    let db = scratch.open();
    let tree =
        "CREATE TABLE tree (id PRIMARY KEY, up REFERENCES tree DEFERRABLE INITIALLY DEFERRED)";
    write(&db, tree).unwrap();
    let orphan = write(
        &db,
        "INSERT INTO items VALUES (1); INSERT INTO tree VALUES (1, 2)",
    );
    refused(orphan, ErrorKind::Other, "FOREIGN KEY");
    write(&db, INSERT).unwrap();
    assert_eq!(count(&db), 1);
}

#[test]
fn a_transaction_ended_or_left_unfinished_from_inside_is_misuse() {
    let scratch = Scratch::new();
    let db = scratch.open();
    refused(
        write(&db, "ROLLBACK"),
        ErrorKind::Misuse,
        "ended from inside",
    );
    let unfinished = db.write(|conn| {
        let nested = |conn: &mut _| -> QueryResult<()> { panic!("{:?}", run(conn, INSERT)) };
        assert!(catch_unwind(AssertUnwindSafe(|| conn.transaction(nested))).is_err());
        Ok(())
    });
    refused(unfinished, ErrorKind::Misuse, "left unfinished");
    write(&db, INSERT).unwrap();
    assert_eq!(count(&db), 1);
}
