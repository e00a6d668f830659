//! Writers take turns, and nothing but speed depends on that.

use std::cell::Cell;
use std::fs::File;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc::channel;

use diesel::SqliteConnection;
use storage_core::Result;
use storage_sqlite::database::{Builder, Database, JournalMode};

use crate::peer::{self, Peer};
use crate::support::*;
use crate::waiting::times_out;

/// Reads and then writes, so that two at once would lose an update.
fn increment(conn: &mut SqliteConnection) -> Result<()> {
    let value = integer(conn, "SELECT coalesce(max(value), 0) FROM items")?;
    run(
        conn,
        &format!("DELETE FROM items; INSERT INTO items VALUES ({value} + 1)"),
    )
}

fn counter(scratch: &Scratch) -> usize {
    read(&scratch.open(), "SELECT value FROM items")
        .parse()
        .unwrap()
}

fn processes_increment(processes: usize, each: usize, settings: fn(Builder) -> Builder) {
    if let Some(path) = peer::database() {
        let db = settings(Database::builder(path)).open().unwrap();
        peer::say("ready");
        peer::pause();
        return (0..each).for_each(|_| db.write(increment).unwrap());
    }
    let scratch = Scratch::new();
    drop(with_items(settings(scratch.builder())));
    let mut peers: Vec<_> = (0..processes).map(|_| Peer::spawn(&scratch.path)).collect();
    peers.iter_mut().for_each(|peer| peer.hear("ready"));
    peers.iter_mut().for_each(Peer::resume);
    peers.into_iter().for_each(Peer::finish);
    assert_eq!(counter(&scratch), processes * each);
}

/// Four handles, each as good as a process to the queue, add 25 each while `meanwhile` runs.
fn handles_add_100(scratch: &Scratch, meanwhile: impl FnOnce()) {
    std::thread::scope(|scope| {
        for db in [(); 4].map(|()| scratch.open()) {
            scope.spawn(move || (0..25).for_each(|_| db.write(increment).unwrap()));
        }
        meanwhile();
    });
}

/// Takes the turn without SQLite's lock and never gives it up, as a stopped process might.
fn stall_the_line(scratch: &Scratch, side_file: &str) -> File {
    let file = File::create(scratch.beside(side_file)).unwrap();
    file.lock().unwrap();
    file
}

#[test]
fn two_hundred_processes_lose_no_update_and_meet_no_lock_error() {
    processes_increment(200, size(5, 100), |defaults| defaults);
}

#[test]
fn processes_with_a_connection_per_transaction_lose_no_update() {
    processes_increment(size(20, 200), 5, |builder| builder.max_idle(0));
}

#[test]
fn processes_with_a_rollback_journal_lose_no_update() {
    processes_increment(size(20, 200), 3, |builder| {
        builder
            .journal_mode(JournalMode::Unchanged)
            .deadline(AGES * 5)
    });
}

#[test]
fn threads_write_in_the_order_they_came() {
    thread_local!(static HAS_TOLD: Cell<bool> = const { Cell::new(false) });
    let (scratch, (waits, is_waiting)) = (Scratch::new(), channel());
    let builder = scratch.builder().busy_timeout(ms(1)).deadline(None);
    let db = &with_items(builder.on_retry(move |_| {
        if !HAS_TOLD.replace(true) {
            waits.send(()).unwrap();
        }
    }));
    let held = Held::write(db);
    std::thread::scope(|scope| {
        for place in 2..=9 {
            scope.spawn(move || write(db, &format!("INSERT INTO items VALUES ({place})")).unwrap());
            is_waiting.recv().unwrap();
        }
        drop(held);
    });
    assert_eq!(
        read(db, "SELECT group_concat(value, '') FROM items"),
        "123456789"
    );
}

/// Under SQLite's own busy handler, the other would almost never find the lock free.
#[test]
fn a_writer_that_comes_straight_back_does_not_starve_another() {
    let (scratch, is_done) = (Scratch::new(), AtomicBool::new(false));
    let (greedy, other) = (scratch.open(), scratch.open());
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(SeqCst) {
                let slow = |conn: &mut _| run(conn, INSERT).map(|()| std::thread::sleep(ms(10)));
                greedy.write(slow).unwrap();
            }
        });
        let overtaken = (0..15).map(|_| {
            let start = count(&other);
            eventually(|| count(&other) > start);
            let before = count(&other);
            other.write(|conn| Ok(integer(conn, COUNT)? - before))
        });
        let overtaken: Result<Vec<_>> = overtaken.collect();
        is_done.store(true, SeqCst);
        let mut overtaken = overtaken.unwrap();
        overtaken.sort();
        // The median, since a busy machine can keep a thread from joining the line.
        assert!(overtaken[7] <= 3, "{overtaken:?}");
    });
}

#[test]
fn a_foreign_writer_loses_no_update() {
    let scratch = Scratch::new();
    handles_add_100(&scratch, || {
        let mut conn = scratch.foreign();
        for _ in 0..50 {
            conn.immediate_transaction(|conn| anyhow::Ok(increment(conn)?))
                .unwrap();
        }
    });
    assert_eq!(counter(&scratch), 150);
}

fn hold_until_killed(path: &Path) {
    let db = Database::open(path).unwrap();
    db.write(|conn| {
        run(conn, INSERT)?;
        peer::say("holding");
        peer::pause();
        run(conn, "ROLLBACK")
    })
    .unwrap();
}

#[test]
fn a_killed_holder_frees_those_in_line_and_keeps_nothing() {
    if let Some(path) = peer::database() {
        return hold_until_killed(&path);
    }
    let scratch = Scratch::new();
    let waiters =
        [(); 3].map(|()| with_items(scratch.builder().busy_timeout(ms(5)).deadline(AGES)));
    let mut holder = Peer::spawn(&scratch.path);
    holder.hear("holding");
    std::thread::scope(|scope| {
        for db in &waiters {
            let before = db.counters().retries;
            scope.spawn(|| write(db, INSERT).unwrap());
            eventually(|| db.counters().retries > before);
        }
        drop(holder);
    });
    assert_eq!(count(&waiters[0]), 3);
}

#[test]
fn the_deadline_holds_in_line_behind_another_process() {
    if let Some(path) = peer::database() {
        return hold_until_killed(&path);
    }
    let scratch = Scratch::new();
    let db = with_items(scratch.builder().busy_timeout(AGES).deadline(ms(300)));
    let mut holder = Peer::spawn(&scratch.path);
    holder.hear("holding");
    let error = times_out(ms(300), || write(&db, INSERT));
    assert!(format!("{error:?}").contains("another process is writing"));
    drop(holder);

    // The place that was given up holds nobody back.
    let turn = File::open(scratch.beside("-turn")).unwrap();
    eventually(|| turn.try_lock().is_ok());
    drop(turn);
    write(&db, INSERT).unwrap();
}

#[test]
fn a_line_that_stands_still_is_gone_round() {
    for side_file in ["-turn", "-next"] {
        let scratch = Scratch::new();
        let _stalled = stall_the_line(&scratch, side_file);
        // Even by a writer that cannot wait at all.
        write(&with_items(scratch.builder().deadline(ms(0))), INSERT).unwrap();
        handles_add_100(&scratch, || ());
        assert_eq!(counter(&scratch), 101);
    }
}

#[test]
fn side_files_that_are_deleted_in_use_lose_no_update() {
    let scratch = Scratch::new();
    handles_add_100(&scratch, || {
        for side_file in ["-turn", "-next"] {
            std::fs::remove_file(scratch.beside(side_file)).unwrap();
        }
        handles_add_100(&scratch, || ());
    });
    assert_eq!(counter(&scratch), 200);
}

#[test]
fn side_files_that_cannot_be_opened_lose_no_update() {
    for side_file in ["-turn", "-next"] {
        let scratch = Scratch::new();
        std::fs::create_dir(scratch.beside(side_file)).unwrap();
        handles_add_100(&scratch, || ());
        assert_eq!(counter(&scratch), 100);
    }
}

#[cfg(unix)]
#[test]
fn side_files_that_cannot_be_written_lose_no_update() {
    use std::os::unix::fs::PermissionsExt;

    peer::alone(|| {
        crate::fork::give_up_root();
        for mode in [0o444, 0o000] {
            let scratch = Scratch::new();
            drop(scratch.open());
            for path in ["-turn", "-next"].map(|suffix| scratch.beside(suffix)) {
                std::fs::set_permissions(&path, PermissionsExt::from_mode(mode)).unwrap();
                assert!(File::create(path).is_err());
            }
            handles_add_100(&scratch, || ());
            assert_eq!(counter(&scratch), 100);
        }
    });
}

#[cfg(unix)]
#[test]
fn a_side_file_that_is_a_link_is_not_written_through() {
    let scratch = Scratch::new();
    let target = scratch.folder.path().join("notes.txt");
    std::fs::write(&target, "keep").unwrap();
    std::os::unix::fs::symlink(&target, scratch.beside("-turn")).unwrap();
    handles_add_100(&scratch, || ());
    assert_eq!(counter(&scratch), 100);
    assert_eq!(std::fs::read_to_string(target).unwrap(), "keep");
}

#[cfg(target_os = "linux")]
#[test]
fn timed_out_waiters_leak_no_thread_and_no_file() {
    peer::alone(|| {
        let entries = |folder| std::fs::read_dir(folder).unwrap().count();
        let (threads, files) = (|| entries("/proc/self/task"), || entries("/proc/self/fd"));
        let (scratch, at_start) = (Scratch::new(), (threads(), files()));
        drop(scratch.open());
        let holders = (
            stall_the_line(&scratch, "-turn"),
            scratch.hold("BEGIN IMMEDIATE"),
        );
        for _ in 0..10 {
            let db = scratch.builder().deadline(ms(5)).open().unwrap();
            for _ in 0..3 {
                times_out(ms(5), || write(&db, INSERT));
            }
        }
        // One waits in the kernel for all those handles, until the holder lets go.
        eventually(|| threads() == at_start.0 + 1);
        drop(holders);
        eventually(|| (threads(), files()) == at_start);
    });
}
