//! Files that are removed or replaced under a handle, and what only looks like it.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use storage_core::ErrorKind;
use storage_sqlite::database::{Builder, Database, JournalMode};

use crate::peer::{self, Peer};
use crate::support::*;

/// Each file of a folder, with its inode, length and last change. Reading one would drop locks.
fn survey(folder: &Path) -> BTreeMap<PathBuf, (u64, u64, i64, i64)> {
    let entries = folder
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let describe = |path: PathBuf| {
        let it = path.metadata().unwrap();
        (path, (it.ino(), it.len(), it.mtime(), it.mtime_nsec()))
    };
    entries.map(describe).collect()
}

fn rename_over(path: &Path) {
    let new = path.with_extension("new");
    fs::write(&new, "").unwrap();
    fs::rename(new, path).unwrap();
}

fn remove(path: &Path) {
    fs::remove_file(path).unwrap();
}

fn recreate(path: &Path) {
    remove(path);
    fs::write(path, "").unwrap();
}

type Harm = fn(&Path);

const HARMS: [(Harm, &str); 3] = [
    (remove, "was removed"),
    (rename_over, "was replaced"),
    (recreate, "was replaced"),
];

#[test]
fn whatever_comes_first_after_the_change_touches_no_file() {
    type First = fn(&Database) -> Option<storage_core::Result<()>>;
    let firsts: [First; 3] = [
        |db| Some(write(db, INSERT)),
        |db| Some(db.read(|conn| run(conn, COUNT))),
        // Only closing.
        |_| None,
    ];
    let pools: [fn(Builder) -> Builder; 2] = [|it| it, |it| it.max_lifetime(Duration::ZERO)];
    for suffix in ["", "-wal", "-shm"] {
        for (harm, words) in HARMS {
            for (first, pool) in firsts
                .into_iter()
                .flat_map(|it| pools.map(|pool| (it, pool)))
            {
                let scratch = Scratch::new();
                let db = with_items(pool(scratch.builder()));
                harm(&scratch.beside(suffix));
                let before = survey(scratch.folder.path());
                if let Some(outcome) = first(&db) {
                    let words = format!("test.db{suffix}\" {words}");
                    refused(outcome, ErrorKind::Misuse, &words);
                    refused(write(&db, INSERT), ErrorKind::Misuse, &words);
                }
                drop(db);
                assert_eq!(survey(scratch.folder.path()), before, "{suffix} {words}");
            }
        }
    }
}

#[test]
fn a_change_within_a_transaction_keeps_it_from_committing() {
    let scratch = Scratch::new();
    let db = scratch.open();
    write(&db, INSERT).unwrap();
    assert_eq!(count(&db), 1);
    let outcome = db.write(|conn| run(conn, INSERT).map(|()| remove(&scratch.beside("-shm"))));
    refused(outcome, ErrorKind::Misuse, "was removed");
    // The stopped handle has closed its connections, so it is not in the way of a new one.
    assert_eq!(count(&scratch.open()), 1);
}

#[test]
fn a_change_after_a_long_run_of_writes_fails_the_very_next_one() {
    let scratch = Scratch::new();
    let db = scratch.open();
    // Long enough for the checks to come to rest on the folder alone.
    (0..2000).for_each(|_| write(&db, INSERT).unwrap());
    remove(&scratch.beside("-shm"));
    refused(write(&db, INSERT), ErrorKind::Misuse, "was removed");
}

#[test]
fn a_change_within_the_commit_is_not_acknowledged() {
    let scratch = Scratch::new();
    let (db, path) = (scratch.open(), scratch.path.clone());
    let outcome = db.write(|conn| {
        conn.on_commit(move || {
            rename_over(&path);
            diesel::sqlite::CommitDecision::Proceed
        });
        run(conn, INSERT)
    });
    refused(outcome, ErrorKind::CommitUnknown, "was replaced");
}

#[test]
fn the_commits_of_a_process_that_came_after_the_removal_survive() {
    if let Some(path) = peer::database() {
        write(
            &Database::open(path).unwrap(),
            "INSERT INTO items VALUES (2), (3)",
        )
        .unwrap();
        return;
    }
    let scratch = Scratch::new();
    let db = scratch.open();
    write(&db, INSERT).unwrap();
    remove(&scratch.beside("-shm"));
    Peer::spawn(&scratch.path).finish();
    // SQLite would give a new handle of this process the old `-shm`.
    refused(scratch.builder().open(), ErrorKind::Misuse, "was replaced");
    drop(db);
    assert_eq!(count(&scratch.open()), 3);
}

#[test]
fn a_moved_folder_gets_no_side_files_and_no_commit() {
    for mode in [JournalMode::Wal, JournalMode::Unchanged] {
        let scratch = Scratch::new();
        let [here, there] = ["here", "there"].map(|name| scratch.folder.path().join(name));
        fs::create_dir(&here).unwrap();
        let db = Database::builder(here.join("a.db"))
            .journal_mode(mode)
            .open()
            .unwrap();
        fs::rename(&here, &there).unwrap();
        fs::create_dir(&here).unwrap();
        let before = [&here, &there].map(|folder| survey(folder));
        refused(write(&db, SCHEMA), ErrorKind::Misuse, "removed or moved");
        drop(db);
        assert_eq!([&here, &there].map(|folder| survey(folder)), before);
    }
}

#[test]
fn a_handle_with_no_connection_open_moves_on_to_a_new_file() {
    let (scratch, other) = (Scratch::new(), Scratch::new());
    let db = with_items(scratch.builder().max_idle(0));
    write(&other.open(), INSERT).unwrap();
    fs::rename(&other.path, &scratch.path).unwrap();
    assert_eq!(count(&db), 1);
}

#[test]
fn a_process_that_comes_after_the_log_was_removed_does_not_append_to_a_hole() {
    if let Some(path) = peer::database() {
        refused(
            Database::open(path),
            ErrorKind::Misuse,
            "-wal\" was replaced",
        );
        return;
    }
    let scratch = Scratch::new();
    write(&scratch.open(), INSERT).unwrap();
    // This leaves the first page out of the log, so the open reads nothing that is gone.
    let idle = scratch.open();
    write(&idle, "UPDATE items SET rowid = 7").unwrap();
    remove(&scratch.beside("-wal"));
    Peer::spawn(&scratch.path).finish();
    drop(idle);
    assert_eq!(count(&scratch.open()), 1);
}

#[test]
fn a_log_that_came_after_the_open_is_checked_too() {
    let scratch = Scratch::new();
    let db = with_items(scratch.builder().journal_mode(JournalMode::Unchanged));
    drop(scratch.hold("PRAGMA journal_mode = WAL"));
    write(&db, INSERT).unwrap();
    remove(&scratch.beside("-wal"));
    refused(write(&db, INSERT), ErrorKind::Misuse, "-wal\" was removed");
}

#[test]
fn a_symbolic_link_matters_only_once_it_leads_to_another_file() {
    let (scratch, other) = (Scratch::new(), Scratch::new());
    drop((scratch.open(), other.open()));
    let link = scratch.beside(".link");
    symlink(&scratch.path, &link).unwrap();
    let db = Database::open(&link).unwrap();
    remove(&link);
    write(&db, INSERT).unwrap();
    symlink(&scratch.path, &link).unwrap();
    assert_eq!(count(&db), 1);
    remove(&link);
    symlink(&other.path, &link).unwrap();
    refused(
        write(&db, INSERT),
        ErrorKind::Misuse,
        ".link\" was replaced",
    );
}

#[test]
fn a_file_that_is_moved_and_leaves_a_link_would_get_a_second_log() {
    let scratch = Scratch::new();
    let (db, moved) = (scratch.open(), scratch.beside(".moved"));
    fs::rename(&scratch.path, &moved).unwrap();
    symlink(&moved, &scratch.path).unwrap();
    refused(write(&db, INSERT), ErrorKind::Misuse, "was replaced");
}

#[test]
fn a_log_that_comes_and_goes_with_the_connections_stops_nobody() {
    let (scratch, rounds) = (Scratch::new(), size(100, 5000));
    drop(scratch.open());
    let handles = [
        scratch.builder().max_idle(0),
        scratch.builder().max_idle(0),
        scratch.builder().max_lifetime(Duration::ZERO).pool_size(1),
    ];
    std::thread::scope(|scope| {
        for builder in handles {
            scope.spawn(move || {
                let db = builder.open().unwrap();
                for _ in 0..rounds {
                    write(&db, INSERT).unwrap();
                    count(&db);
                }
            });
        }
    });
    assert_eq!(count(&scratch.open()), 3 * rounds);
    assert!(!scratch.beside("-wal").exists());
}

/// Collects the text of every event.
#[derive(Clone, Default)]
struct Events(Arc<Mutex<String>>);

impl tracing::Subscriber for Events {
    fn event(&self, event: &tracing::Event<'_>) {
        event.record(
            &mut |_: &tracing::field::Field, value: &dyn std::fmt::Debug| {
                *self.0.lock().unwrap() += &format!("{} {value:?}\n", event.metadata().level());
            },
        );
    }
    fn enabled(&self, _: &tracing::Metadata<'_>) -> bool {
        true
    }
    fn new_span(&self, _: &tracing::span::Attributes<'_>) -> tracing::Id {
        tracing::Id::from_u64(1)
    }
    fn record(&self, _: &tracing::Id, _: &tracing::span::Record<'_>) {}
    fn record_follows_from(&self, _: &tracing::Id, _: &tracing::Id) {}
    fn enter(&self, _: &tracing::Id) {}
    fn exit(&self, _: &tracing::Id) {}
}

#[test]
fn a_second_hard_link_gets_one_warning_at_open() {
    peer::alone(|| {
        let (scratch, events) = (Scratch::new(), Events::default());
        tracing::subscriber::set_global_default(events.clone()).unwrap();
        let warnings = || events.0.lock().unwrap().matches("hard links").count();
        assert_eq!((count(&scratch.open()), warnings()), (0, 0));
        fs::hard_link(&scratch.path, scratch.beside(".twin")).unwrap();
        assert_eq!((count(&scratch.open()), warnings()), (0, 1));
        assert!(events.0.lock().unwrap().contains("WARN the database"));
    });
}
