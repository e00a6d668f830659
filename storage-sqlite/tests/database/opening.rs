//! What opening refuses, warns of and survives.

use std::fmt::{Debug, Write};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use storage_core::ErrorKind::{Corrupt, Invalid, ReadOnly, TimedOut, Unavailable, Unsupported};
use storage_sqlite::database::{Database, JournalMode, Location};
use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Level, Metadata, Subscriber};

use crate::peer::{self, Peer, alone};
use crate::support::*;

fn with_query(scratch: &Scratch, query: &str) -> Location {
    Location::url(&format!("sqlite://{}?{query}", scratch.path.display())).unwrap()
}

#[test]
fn a_bad_path_fails_with_its_cause_and_makes_nothing() {
    let scratch = Scratch::new();
    let folder = scratch.folder.path();
    refused(
        Database::open(folder.join("no/a.db")),
        Unavailable,
        "folder does not exist",
    );
    refused(Database::open(folder), Unavailable, "is a directory");
    refused(
        scratch.builder().create(false).open(),
        Unavailable,
        "file does not exist",
    );
    let must_exist = Database::builder(with_query(&scratch, "mode=rwc")).create(false);
    refused(must_exist.open(), Unavailable, "file does not exist");
    refused(Database::open(""), Invalid, "not a file name");
    refused(Database::open("a\0b"), Invalid, "not a file name");
    assert!(scratch.files().is_empty());
}

#[test]
fn a_file_that_is_not_a_database_is_refused_and_left_alone() {
    let (scratch, letter) = (Scratch::new(), "Dear reader,\n".repeat(100));
    std::fs::write(&scratch.path, &letter).unwrap();
    refused(scratch.builder().open(), Corrupt, "test.db");
    assert_eq!(std::fs::read_to_string(&scratch.path).unwrap(), letter);
    assert_eq!(scratch.files(), ["test.db"]);
}

#[test]
fn bad_settings_are_refused() {
    let scratch = Scratch::new();
    let builder = || scratch.builder();
    refused(builder().pool_size(0).open(), Invalid, "pool of 0");
    refused(
        builder().busy_timeout(Duration::MAX).open(),
        Invalid,
        "busy timeout",
    );
    refused(builder().backoff(ms(0), ms(1)).open(), Invalid, "backoff");
    refused(builder().backoff(ms(2), ms(1)).open(), Invalid, "backoff");
    assert!(scratch.files().is_empty());
}

#[test]
fn the_largest_and_the_smallest_settings_work() {
    let scratch = Scratch::new();
    let largest = (scratch.builder().pool_size(u32::MAX).retry_limit(u32::MAX))
        .deadline(Duration::MAX)
        .max_lifetime(Duration::MAX)
        .backoff(Duration::MAX, Duration::MAX);
    let smallest = (scratch.builder().pool_size(1).retry_limit(0))
        .deadline(Duration::ZERO)
        .busy_timeout(Duration::ZERO);
    for (rows, builder) in (1..).zip([largest, smallest]) {
        let db = with_items(builder);
        write(&db, INSERT).unwrap();
        assert_eq!(count(&db), rows);
    }
}

#[test]
fn url_parameters_reach_sqlite_and_what_it_rejects_is_an_error() {
    let scratch = Scratch::new();
    drop(scratch.open());
    let open = |query| Database::open(with_query(&scratch, query));
    refused(open("mode=ro"), ReadOnly, "read-only");
    for query in ["mode=sideways", "cache=some", "vfs=none"] {
        refused(open(query), Invalid, "SQLite rejects");
    }
    assert_eq!(count(&open("mode=rw&cache=private").unwrap()), 0);
}

/// This VFS has no shared memory, so SQLite answers the switch to WAL with the mode it had.
#[cfg(unix)]
#[test]
fn a_file_that_cannot_be_in_wal_is_refused_unless_that_is_chosen() {
    let scratch = Scratch::new();
    let builder = Database::builder(with_query(&scratch, "vfs=unix-dotfile"));
    refused(
        builder.clone().open(),
        Unsupported,
        "JournalMode::Unchanged",
    );
    let db = with_items(builder.journal_mode(JournalMode::Unchanged));
    assert_eq!(read(&db, "PRAGMA journal_mode"), "delete");
}

#[test]
fn opening_a_locked_file_ends_at_the_deadline() {
    let scratch = Scratch::new();
    let holder = scratch.hold("CREATE TABLE items (value); BEGIN EXCLUSIVE");
    refused(
        scratch.builder().deadline(ms(50)).open(),
        TimedOut,
        "deadline of 50ms",
    );
    drop(holder);
    assert_eq!(count(&scratch.open()), 0);
}

#[test]
fn opening_and_reading_wait_for_no_writer_and_leave_no_side_files() {
    let scratch = Scratch::new();
    let holder = scratch.hold("PRAGMA journal_mode = WAL; CREATE TABLE items (a); BEGIN IMMEDIATE");
    assert_eq!(count(&scratch.builder().open().unwrap()), 0);
    drop(holder);
    assert_eq!(scratch.files(), ["test.db"]);
}

#[test]
fn eight_processes_open_and_migrate_one_new_file_at_once() {
    if let Some(path) = peer::database() {
        peer::say("ready");
        peer::pause();
        let db = Database::open(path).unwrap();
        db.migrate(&[(1, SCHEMA), (2, INSERT)]).unwrap();
        return assert_eq!(read(&db, "PRAGMA journal_mode"), "wal");
    }
    for _ in 0..size(5, 100) {
        let scratch = Scratch::new();
        let mut peers = [(); 8].map(|()| Peer::spawn(&scratch.path));
        peers.iter_mut().for_each(|peer| peer.hear("ready"));
        peers.iter_mut().for_each(Peer::resume);
        peers.into_iter().for_each(Peer::finish);
        assert_eq!(count(&scratch.open()), 1);
    }
}

/// With `--no-default-features`, on a system that has an older SQLite, this sees the warning.
#[test]
fn a_sqlite_with_the_wal_reset_bug_is_named_in_a_warning() {
    alone(|| {
        let (scratch, warnings) = (Scratch::new(), Arc::new(Warnings::default()));
        let db = tracing::subscriber::with_default(Arc::clone(&warnings), || scratch.open());
        let (version, warnings) = (
            read(&db, "SELECT sqlite_version()"),
            warnings.0.lock().unwrap(),
        );
        let parts: Vec<u32> = version
            .split('.')
            .map(|part| part.parse().unwrap())
            .collect();
        if matches!(
            (parts[1], parts[2]),
            (52.., _) | (51, 3..) | (50, 7..) | (44, 6..)
        ) {
            assert_eq!(*warnings, "");
        } else {
            assert!(warnings.starts_with(&format!("SQLite {version} has the WAL-reset bug")));
        }
    });
}

#[derive(Default)]
struct Warnings(Mutex<String>);

impl Subscriber for Warnings {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        *metadata.level() <= Level::WARN
    }

    fn event(&self, event: &Event<'_>) {
        let mut text = self.0.lock().unwrap();
        event.record(&mut |_: &Field, value: &dyn Debug| write!(text, "{value:?}").unwrap());
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }
    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}
