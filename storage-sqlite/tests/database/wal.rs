//! The write-ahead log stays short.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use storage_sqlite::database::Database;

use crate::support::*;

const MB: u64 = 1 << 20;

fn wal_size(scratch: &Scratch) -> u64 {
    scratch.beside("-wal").metadata().unwrap().len()
}

/// Commits a quarter of a megabyte at a time, and gives the largest that the log was.
fn churn(scratch: &Scratch, db: &Database, megabytes: u64) -> u64 {
    let replace = "REPLACE INTO items (rowid, value) VALUES (1, randomblob(262144))";
    let sizes = (0..megabytes * 4).map(|_| write(db, replace).map(|()| wal_size(scratch)).unwrap());
    sizes.max().unwrap()
}

#[test]
fn it_is_bounded_under_constant_writes() {
    let scratch = Scratch::new();
    assert!(churn(&scratch, &scratch.open(), 50) < 17 * MB);
}

/// There is no moment without a reader, which SQLite's own checkpoints would need.
#[test]
fn it_is_bounded_under_several_writers_and_readers_that_always_overlap() {
    let (scratch, is_done) = (Scratch::new(), AtomicBool::new(false));
    let open = || with_items(scratch.builder().pragma("wal_autocheckpoint", 256));
    let (reader, writers) = (open(), [open(), open()]);
    let (scratch, each) = (&scratch, size(32, 512));
    let largest = std::thread::scope(|scope| {
        let mut reads = VecDeque::from([Held::read(&reader)]);
        let (reader, is_done) = (&reader, &is_done);
        scope.spawn(move || {
            while !is_done.load(SeqCst) {
                reads.push_back(Held::read(reader));
                reads.pop_front();
            }
        });
        let writers = writers.map(|db| scope.spawn(move || churn(scratch, &db, each)));
        let sizes = writers.map(|writer| writer.join());
        is_done.store(true, SeqCst);
        sizes.map(Result::unwrap).into_iter().max().unwrap()
    });
    // It should start over at 1 MB. The slack is for readers that a busy machine holds up.
    assert!(largest < 24 * MB, "{largest} bytes");
}

#[test]
fn writers_keep_going_through_a_long_read_and_the_log_shrinks_after_it() {
    let scratch = Scratch::new();
    let db = scratch.open();
    let reader = Held::read(&db);
    assert!(churn(&scratch, &db, 40) >= 40 * MB);
    assert_eq!(db.counters().retries, 0);
    drop(reader);
    // One commit copies the log to the database, and the next starts it over.
    write(&db, INSERT).unwrap();
    write(&db, INSERT).unwrap();
    assert!(wal_size(&scratch) <= 20 * MB);
}

#[test]
fn checkpoints_can_be_left_to_the_application() {
    let scratch = Scratch::new();
    let db = with_items(scratch.builder().pragma("wal_autocheckpoint", 0));
    assert!(churn(&scratch, &db, 18) >= 18 * MB);
}

#[test]
fn a_copy_of_a_live_file_holds_what_was_committed() {
    let (scratch, backup) = (Scratch::new(), Scratch::new());
    let db = scratch.open();
    write(&db, INSERT).unwrap();
    let _uncommitted = Held::write(&db);
    scratch
        .foreign()
        .vacuum_into(None, backup.path.to_str().unwrap())
        .unwrap();
    assert_eq!(count(&backup.open()), 1);
}
