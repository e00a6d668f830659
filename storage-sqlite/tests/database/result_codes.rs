//! Each result code that is classified, provoked in SQLite itself.

use diesel::connection::SimpleConnection;
use diesel::prelude::*;
use libsqlite3_sys as ffi;
use storage_core::{Error, ErrorKind, NewJob, StoreExt};
use storage_sqlite::SqliteStore;
use storage_sqlite::database::{Database, JournalMode, Location, classify, result_code};

use crate::support::*;

const BIG_INSERT: &str = "INSERT INTO items VALUES (zeroblob(200000))";

/// The code and the kind of the failure of `sql`. A `?` gets a value, because Diesel's cleanup of
/// one wipes the code from the connection.
fn failure(conn: &mut SqliteConnection, sql: &str) -> storage_core::Result<(i32, ErrorKind)> {
    let query = diesel::sql_query(sql).into_boxed();
    let query = match sql.contains('?') {
        true => query.bind::<diesel::sql_types::Text, _>("bound"),
        false => query,
    };
    let error = query.execute(conn).expect_err(sql);
    let code = result_code(conn, &error).unwrap();
    let error = classify(conn, error);
    assert!(error.find_source::<diesel::result::Error>().is_some());
    Ok((code, error.kind()))
}

/// Runs `provoke` in a write transaction, and rolls that back.
fn in_write<T>(
    db: &Database,
    provoke: impl FnOnce(&mut SqliteConnection) -> Result<T, Error>,
) -> T {
    let mut found = None;
    let _ = db.write(|conn| {
        found = Some(provoke(conn));
        Err::<(), _>(Error::new(ErrorKind::Other, "roll back"))
    });
    found.unwrap().unwrap()
}

#[test]
fn busy() {
    let (scratch, other) = (Scratch::new(), Scratch::new());
    let db = with_items(scratch.builder().busy_timeout(ms(1)));
    drop(other.open());
    let _holder = other.hold("BEGIN IMMEDIATE");
    let found = in_write(&db, |conn| {
        run(conn, &format!("ATTACH '{}' AS other", other.path.display()))?;
        failure(conn, "INSERT INTO other.items VALUES (?)")
    });
    assert_eq!(found, (ffi::SQLITE_BUSY, ErrorKind::Busy));
}

#[test]
fn a_stale_snapshot_fails_at_once_and_says_to_begin_immediate() {
    let scratch = Scratch::new();
    let db = with_items(scratch.builder().busy_timeout(AGES * 60));
    let found = db.read(|conn| {
        write(&db, INSERT)?;
        run(conn, "PRAGMA query_only = off")?;
        failure(conn, "INSERT INTO items VALUES (?)")
    });
    assert_eq!(found.unwrap(), (ffi::SQLITE_BUSY_SNAPSHOT, ErrorKind::Busy));

    let mut foreign = scratch.hold("BEGIN; SELECT count(*) FROM items");
    write(&db, INSERT).unwrap();
    let error = refused(
        run(&mut foreign, INSERT),
        ErrorKind::Busy,
        "BEGIN IMMEDIATE",
    );
    assert!(error.is_retryable());
    assert_eq!(db.counters().retries, 0);
}

#[test]
fn locked() {
    let url = "file:locked?mode=memory&cache=shared";
    let builder = Database::builder(Location::url(url).unwrap());
    let db = with_items(builder.retry_limit(2));
    let mut other = SqliteConnection::establish(url).unwrap();
    other
        .batch_execute("BEGIN; INSERT INTO items VALUES (1)")
        .unwrap();
    let found = db.read(|conn| failure(conn, "SELECT ? FROM items"));
    assert_eq!(
        found.unwrap(),
        (ffi::SQLITE_LOCKED_SHAREDCACHE, ErrorKind::Busy)
    );
    refused(write(&db, INSERT), ErrorKind::TimedOut, "in attempt 3");
}

/// SQLite tries for ten seconds before it gives this code.
#[cfg(target_os = "linux")]
#[test]
#[allow(unsafe_code)]
fn protocol() {
    use std::os::fd::AsRawFd;

    let scratch = Scratch::new();
    let db = with_items(scratch.builder().pool_size(1).retry_limit(0));
    let shared_memory = std::fs::File::options()
        .write(true)
        .open(scratch.beside("-shm"))
        .unwrap();
    // The five bytes that readers lock, as a process that breaks the WAL's protocol might.
    let lock = libc::flock {
        l_type: libc::F_WRLCK as _,
        l_whence: libc::SEEK_SET as _,
        l_start: 123,
        l_len: 5,
        l_pid: 0,
    };
    // SAFETY: the file is open, and `lock` lives for the call.
    let locked = unsafe { libc::fcntl(shared_memory.as_raw_fd(), libc::F_OFD_SETLK, &lock) };
    assert_eq!(locked, 0);
    let error = refused(write(&db, INSERT), ErrorKind::TimedOut, "retry limit");
    let cause = error.find_source::<diesel::result::Error>().unwrap();
    assert_eq!(cause.to_string(), "locking protocol");
}

#[test]
fn full_keeps_nothing_and_passes_when_there_is_room() {
    let scratch = Scratch::new();
    let db = with_items(scratch.builder().pragma("max_page_count", 10));
    let found = in_write(&db, |conn| failure(conn, BIG_INSERT));
    assert_eq!(found, (ffi::SQLITE_FULL, ErrorKind::Full));
    refused(
        write(&db, &format!("{INSERT}; {BIG_INSERT}")),
        ErrorKind::Full,
        "full",
    );
    write(&db, &format!("PRAGMA max_page_count = 1000; {BIG_INSERT}")).unwrap();
    assert_eq!(count(&db), 1);
}

#[cfg(unix)]
#[test]
#[allow(unsafe_code)]
fn an_io_error_is_unavailable_in_a_statement_and_unknown_in_a_commit() {
    fn limit_file_size(bytes: libc::rlim_t) {
        let mut limit = libc::rlimit {
            rlim_cur: 0,
            rlim_max: 0,
        };
        // SAFETY: `limit` lives for the calls, and ignoring a signal runs no code.
        unsafe {
            libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
            libc::getrlimit(libc::RLIMIT_FSIZE, &raw mut limit);
            limit.rlim_cur = bytes.min(limit.rlim_max);
            assert_eq!(libc::setrlimit(libc::RLIMIT_FSIZE, &raw const limit), 0);
        }
    }

    crate::peer::alone(|| {
        let scratch = Scratch::new();
        let (db, spilling) = (
            scratch.open(),
            with_items(scratch.builder().pragma("cache_size", 1)),
        );
        let store = SqliteStore::builder(scratch.builder()).migrate().unwrap();
        let mut borrowed = scratch.foreign();
        run(&mut borrowed, "PRAGMA wal_checkpoint(TRUNCATE)").unwrap();
        limit_file_size(100_000);
        let found = in_write(&spilling, |conn| failure(conn, BIG_INSERT));
        let commit = write(&db, BIG_INSERT);
        let put = store
            .on(&mut borrowed)
            .put(NewJob::new("big", [0; 200_000]));
        limit_file_size(libc::RLIM_INFINITY);
        assert_eq!(found, (ffi::SQLITE_IOERR_WRITE, ErrorKind::Unavailable));
        refused(commit, ErrorKind::CommitUnknown, "disk I/O error");
        refused(put, ErrorKind::CommitUnknown, "disk I/O error");
        write(&db, BIG_INSERT).unwrap();
        assert_eq!(count(&db), 1);
    });
}

#[test]
fn cannot_open() {
    let scratch = Scratch::new();
    let attach = format!(
        "ATTACH '{}' AS other",
        scratch.beside("/none/a.db").display()
    );
    let (code, kind) = in_write(&scratch.open(), |conn| failure(conn, &attach));
    assert_eq!(
        (code & 0xff, kind),
        (ffi::SQLITE_CANTOPEN, ErrorKind::Unavailable)
    );
}

#[test]
fn corrupt_and_not_a_database() {
    let scratch = Scratch::new();
    let builder = scratch.builder().journal_mode(JournalMode::Unchanged);
    let db = with_items(builder.max_idle(0));
    let mut bytes = std::fs::read(&scratch.path).unwrap();
    bytes[4096..].fill(0xff);
    std::fs::write(&scratch.path, &bytes).unwrap();
    let found = db.read(|conn| failure(conn, "SELECT ? FROM items"));
    assert_eq!(found.unwrap(), (ffi::SQLITE_CORRUPT, ErrorKind::Corrupt));

    std::fs::write(scratch.beside(".txt"), [b'a'; 4096]).unwrap();
    let attach = format!("ATTACH '{}' AS other", scratch.beside(".txt").display());
    let found = in_write(&db, |conn| failure(conn, &attach));
    assert_eq!(found, (ffi::SQLITE_NOTADB, ErrorKind::Corrupt));
}

#[test]
fn read_only_and_too_big() {
    let scratch = Scratch::new();
    let db = scratch.open();
    let found = db.read(|conn| failure(conn, "INSERT INTO items VALUES (?)"));
    assert_eq!(found.unwrap(), (ffi::SQLITE_READONLY, ErrorKind::ReadOnly));
    let found = db.read(|conn| failure(conn, "SELECT ?, zeroblob(3000000000)"));
    assert_eq!(found.unwrap(), (ffi::SQLITE_TOOBIG, ErrorKind::Invalid));
}

#[test]
fn an_error_that_only_reads_like_a_lock_is_not_one() {
    let scratch = Scratch::new();
    let db = scratch.open();
    let trigger = "CREATE TRIGGER mimic BEFORE INSERT ON items \
                   BEGIN SELECT raise(ABORT, 'database is locked'); END";
    write(&db, trigger).unwrap();
    let found = in_write(&db, |conn| failure(conn, "INSERT INTO items VALUES (?)"));
    assert_eq!(found, (ffi::SQLITE_CONSTRAINT_TRIGGER, ErrorKind::Other));
    refused(write(&db, INSERT), ErrorKind::Other, "database is locked");
}

#[test]
fn a_foreign_connection_is_classified_too() {
    let scratch = Scratch::new();
    let db = scratch.open();
    let mut conn = scratch.hold("PRAGMA busy_timeout = 0; PRAGMA max_page_count = 10");
    assert_eq!(
        failure(&mut conn, BIG_INSERT).unwrap(),
        (ffi::SQLITE_FULL, ErrorKind::Full)
    );
    let _held = Held::write(&db);
    assert_eq!(
        failure(&mut conn, INSERT).unwrap(),
        (ffi::SQLITE_BUSY, ErrorKind::Busy)
    );
}
