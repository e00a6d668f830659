//! What every connection gets, and how the pool keeps and closes them.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use diesel::connection::SimpleConnection;
use diesel::prelude::*;
use storage_core::{ErrorKind, Result};
use storage_sqlite::database::{Builder, Database, JournalMode, Location, Synchronous};

use crate::support::*;

/// Counts the connections that are set up. Each stays in the `Arc`'s count until it is closed.
#[derive(Default)]
pub(crate) struct Census(Arc<AtomicUsize>);

impl Census {
    pub(crate) fn of(&self, builder: Builder) -> Builder {
        let opened = Arc::downgrade(&self.0);
        builder.on_open(move |conn| {
            let opened = opened.upgrade().unwrap();
            opened.fetch_add(1, SeqCst);
            conn.on_rollback(move || drop(Arc::clone(&opened)));
            Ok(())
        })
    }

    pub(crate) fn opened(&self) -> usize {
        self.0.load(SeqCst)
    }

    pub(crate) fn open(&self) -> usize {
        Arc::strong_count(&self.0) - 1
    }
}

const PRAGMAS: [&str; 6] = [
    "journal_mode",
    "busy_timeout",
    "foreign_keys",
    "synchronous",
    "cache_size",
    "temp_store",
];

fn pragmas(conn: &mut SqliteConnection) -> Result<String> {
    let values = PRAGMAS.map(|name| text(conn, &format!("PRAGMA {name}")));
    Ok(values.into_iter().collect::<Result<Vec<_>>>()?.join(" "))
}

/// The pragmas of the writer and of `readers` readers that are open together.
fn survey(db: &Database, readers: u32) -> Vec<String> {
    if readers == 0 {
        return vec![db.write(pragmas).unwrap()];
    }
    db.read(|conn| pragmas(conn).map(|own| [vec![own], survey(db, readers - 1)].concat()))
        .unwrap()
}

#[test]
fn first_grown_and_replaced_connections_get_every_pragma() {
    type Pool = fn(Builder) -> Builder;
    let pools: [(Pool, usize); 3] = [
        (|kept| kept, 10),
        (|replaced| replaced.max_lifetime(Duration::ZERO), 20),
        (|zero_idle| zero_idle.max_idle(0), 20),
    ];
    for (pool, least_opened) in pools {
        for (synchronous, level) in [(Synchronous::Normal, 1), (Synchronous::Full, 2)] {
            let (scratch, census) = (Scratch::new(), Census::default());
            let builder = scratch.builder().synchronous(synchronous);
            let builder = builder
                .pragma("cache_size", -123)
                .pragma("TEMP_STORE", "memory");
            let db = census.of(pool(builder)).open().unwrap();
            for _ in 0..2 {
                assert_eq!(
                    survey(&db, 9),
                    vec![format!("wal 5000 1 {level} -123 2"); 10]
                );
            }
            assert!(census.opened() >= least_opened);
        }
    }
}

#[test]
fn a_urls_pragmas_apply_but_ours_win() {
    let scratch = Scratch::new();
    let url = format!(
        "sqlite://{}?_pragma=journal_mode(DELETE)&_pragma=busy_timeout(1)&_pragma=foreign_keys=off\
         &_pragma=synchronous(OFF)&_pragma=cache_size(-77)&_pragma=temp_store%3Dfile",
        scratch.path.display()
    );
    let db = Database::open(Location::url(&url).unwrap()).unwrap();
    assert_eq!(survey(&db, 2), ["wal 5000 1 1 -77 1"; 3]);
}

#[test]
fn an_unchanged_journal_stays_as_it_is_and_defaults_to_full() {
    let scratch = Scratch::new();
    let unchanged = || with_items(scratch.builder().journal_mode(JournalMode::Unchanged));
    assert_eq!(
        unchanged().write(pragmas).unwrap(),
        "delete 5000 1 3 -16384 0"
    );
    drop(scratch.open());
    assert_eq!(unchanged().read(pragmas).unwrap(), "wal 5000 1 2 -16384 0");
}

#[test]
fn a_pragma_that_is_ours_unknown_or_sql_is_refused_before_the_file_is_made() {
    let scratch = Scratch::new();
    for (name, words) in [
        ("journal_mode", "Builder::journal_mode"),
        ("Synchronous", "Builder::synchronous"),
        ("busy_timeout", "Builder::busy_timeout"),
        ("foreign_keys", "always on"),
        ("locking_mode", "write_exclusive"),
        ("application_id", "migration"),
        ("user_version", "Database::migrate"),
        ("query_only", "Database::read"),
        ("cash_size", "spelling"),
        ("main.synchronous", "not the name"),
        ("cache_size = 1; --", "not the name"),
    ] {
        refused(
            scratch.builder().pragma(name, 0).open(),
            ErrorKind::Invalid,
            words,
        );
    }
    assert!(scratch.files().is_empty());
}

#[test]
fn a_pragmas_value_stays_text() {
    let scratch = Scratch::new();
    drop(scratch.open());
    let db = scratch
        .builder()
        .pragma("cache_size", "1'; DROP TABLE items; --");
    assert_eq!(count(&db.open().unwrap()), 0);
}

#[test]
fn pragmas_that_shape_a_new_file_reach_it() {
    for mode in [JournalMode::Wal, JournalMode::Unchanged] {
        for auto_vacuum in ["0", "2"] {
            let scratch = Scratch::new();
            let builder = scratch.builder().journal_mode(mode).max_idle(0);
            let builder = builder.pragma("auto_vacuum", auto_vacuum);
            let db = with_items(builder.pragma("page_size", 8192));
            assert_eq!(read(&db, "PRAGMA page_size"), "8192");
            assert_eq!(read(&db, "PRAGMA auto_vacuum"), auto_vacuum);
        }
    }
}

#[test]
fn the_open_hook_runs_after_the_pragmas_on_every_connection() {
    let scratch = Scratch::new();
    let db = scratch.builder().pragma("cache_size", -5).on_open(|conn| {
        conn.batch_execute("CREATE TEMP TABLE seen AS SELECT * FROM pragma_cache_size")
    });
    let db = db.open().unwrap();
    let seen = |conn: &mut _| integer(conn, "SELECT * FROM seen");
    assert_eq!((db.write(seen).unwrap(), db.read(seen).unwrap()), (-5, -5));
}

#[test]
fn a_failing_or_panicking_open_hook_reaches_its_caller_and_costs_no_slot() {
    let (scratch, mood) = (Scratch::new(), Arc::new(AtomicUsize::new(0)));
    let in_hook = Arc::clone(&mood);
    let builder = scratch.builder().pool_size(2);
    let db = with_items(builder.on_open(move |conn| match in_hook.load(SeqCst) {
        0 => Ok(()),
        1 => conn.batch_execute("SELECT no_such_function()"),
        _ => panic!("in the hook"),
    }));
    mood.store(1, SeqCst);
    refused(db.read(pragmas), ErrorKind::Other, "no_such_function");
    mood.store(2, SeqCst);
    assert!(std::thread::scope(|scope| scope.spawn(|| count(&db)).join()).is_err());
    mood.store(0, SeqCst);
    assert_eq!(count(&db), 0);
}

#[test]
fn no_more_than_max_idle_connections_are_kept() {
    for max_idle in [0, 1, 3, 10] {
        let (scratch, census) = (Scratch::new(), Census::default());
        let db = census
            .of(scratch.builder().max_idle(max_idle))
            .open()
            .unwrap();
        survey(&db, 9);
        assert_eq!(census.open(), max_idle as usize);
    }
}

#[test]
fn close_closes_idle_connections_at_once_and_the_others_as_they_end() {
    let (scratch, census) = (Scratch::new(), Census::default());
    let db = with_items(census.of(scratch.builder()));
    survey(&db, 4);
    let held = (Held::write(&db), Held::read(&db));
    db.clone().close();
    assert_eq!(census.open(), 2);
    refused(write(&db, INSERT), ErrorKind::Misuse, "closed");
    refused(db.read(pragmas), ErrorKind::Misuse, "closed");
    drop(held);
    assert_eq!(census.open(), 0);
    assert!(!scratch.beside("-wal").exists());
    assert_eq!(count(&scratch.open()), 1);
}

#[test]
fn dropping_the_last_clone_closes_every_connection() {
    let (scratch, census) = (Scratch::new(), Census::default());
    let db = census.of(scratch.builder()).open().unwrap();
    survey(&db.clone(), 4);
    assert_eq!(census.open(), 5);
    drop(db);
    assert_eq!(census.open(), 0);
}
