//! Scratch databases and short forms of what every test does.

use std::path::PathBuf;
use std::sync::mpsc::{Sender, channel};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use diesel::connection::SimpleConnection;
use diesel::dsl::sql;
use diesel::prelude::*;
use diesel::sql_types::{BigInt, Text};
use storage_core::{Error, ErrorKind, Result};
use storage_sqlite::database::{Builder, Database, classify};
use tempfile::TempDir;

/// Longer than any step takes on a busy machine. A test waits this long only to fail.
pub(crate) const AGES: Duration = Duration::from_secs(60);
pub(crate) const SCHEMA: &str = "CREATE TABLE items (value)";
pub(crate) const INSERT: &str = "INSERT INTO items VALUES (1)";
pub(crate) const COUNT: &str = "SELECT count(*) FROM items";

pub(crate) fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// `full` under `OUTBOX_TEST_FULL=1`.
pub(crate) fn size<T>(small: T, full: T) -> T {
    match std::env::var("OUTBOX_TEST_FULL").as_deref() {
        Ok("1") => full,
        _ => small,
    }
}

/// A path in a folder that is deleted afterwards.
pub(crate) struct Scratch {
    pub(crate) path: PathBuf,
    pub(crate) folder: TempDir,
}

impl Scratch {
    pub(crate) fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("test.db");
        Self { path, folder }
    }

    pub(crate) fn builder(&self) -> Builder {
        Database::builder(&self.path)
    }

    /// Opens the database, with the table `items`.
    pub(crate) fn open(&self) -> Database {
        with_items(self.builder())
    }

    /// A connection that knows nothing of the layer, as another program's would.
    pub(crate) fn foreign(&self) -> SqliteConnection {
        let mut conn = SqliteConnection::establish(self.path.to_str().unwrap()).unwrap();
        conn.set_busy_timeout(AGES);
        conn
    }

    /// A foreign connection that has run `sql`, and keeps its locks until it is dropped.
    pub(crate) fn hold(&self, sql: &str) -> SqliteConnection {
        let mut conn = self.foreign();
        conn.batch_execute(sql).unwrap();
        conn
    }

    pub(crate) fn beside(&self, suffix: &str) -> PathBuf {
        self.folder.path().join(format!("test.db{suffix}"))
    }

    /// The names in the folder, sorted.
    pub(crate) fn files(&self) -> Vec<String> {
        let entries = self.folder.path().read_dir().unwrap();
        let names = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap());
        let mut names: Vec<_> = names.collect();
        names.sort();
        names
    }
}

/// Opens the database, and creates the table `items` without replacing the first connection.
pub(crate) fn with_items(builder: Builder) -> Database {
    let db = builder.open().unwrap();
    write(&db, "CREATE TABLE IF NOT EXISTS items (value)").unwrap();
    db
}

pub(crate) fn run(conn: &mut SqliteConnection, script: &str) -> Result<()> {
    let outcome = conn.batch_execute(script);
    outcome.map_err(|error| classify(conn, error))
}

pub(crate) fn integer(conn: &mut SqliteConnection, query: &str) -> Result<i64> {
    let outcome = sql::<BigInt>(query).get_result(conn);
    outcome.map_err(|error| classify(conn, error))
}

pub(crate) fn text(conn: &mut SqliteConnection, query: &str) -> Result<String> {
    let outcome = sql::<Text>(query).get_result(conn);
    outcome.map_err(|error| classify(conn, error))
}

pub(crate) fn write(db: &Database, script: &str) -> Result<()> {
    db.write(|conn| run(conn, script))
}

pub(crate) fn read(db: &Database, query: &str) -> String {
    db.read(|conn| text(conn, query)).unwrap()
}

pub(crate) fn count(db: &Database) -> i64 {
    db.read(|conn| integer(conn, COUNT)).unwrap()
}

/// Checks the kind of the error, and that its text holds `words`.
#[track_caller]
pub(crate) fn refused<T>(outcome: Result<T>, kind: ErrorKind, words: &str) -> Error {
    let error = outcome.err().expect("it should have failed");
    assert_eq!(error.kind(), kind, "{error}");
    assert!(error.to_string().contains(words), "{error}");
    error
}

#[track_caller]
pub(crate) fn eventually(mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < AGES, "the condition never held");
        std::thread::sleep(ms(2));
    }
}

/// A transaction that another thread keeps open until this is dropped, and then commits.
pub(crate) struct Held(Option<(Sender<()>, JoinHandle<Result<()>>)>);

impl Held {
    /// With one row inserted.
    pub(crate) fn write(db: &Database) -> Self {
        Self::start(db, |db, pause| {
            db.write(|conn| run(conn, INSERT).map(|()| pause()))
        })
    }

    pub(crate) fn read(db: &Database) -> Self {
        Self::start(db, |db, pause| {
            db.read(|conn| run(conn, COUNT).map(|()| pause()))
        })
    }

    fn start(db: &Database, transaction: fn(&Database, &dyn Fn()) -> Result<()>) -> Self {
        let ((began, has_begun), (release, is_released)) = (channel(), channel());
        let db = db.clone();
        let thread = std::thread::spawn(move || {
            transaction(&db, &|| {
                began.send(()).unwrap();
                is_released.recv().unwrap();
            })
        });
        has_begun.recv().unwrap();
        Self(Some((release, thread)))
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        let (release, thread) = self.0.take().unwrap();
        release.send(()).unwrap();
        thread.join().unwrap().unwrap();
    }
}
