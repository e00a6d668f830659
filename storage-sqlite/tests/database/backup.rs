//! Copies of a live database. The command's tests run the documented steps.

use std::fs;

use storage_core::ErrorKind;
use storage_sqlite::database::{Database, JournalMode, Location};

use crate::support::*;

#[test]
fn a_copy_has_what_is_committed_and_the_same_journal_mode() {
    for (mode, name) in [
        (JournalMode::Wal, "wal"),
        (JournalMode::Unchanged, "delete"),
    ] {
        let (scratch, copy) = (Scratch::new(), Scratch::new());
        let db = with_items(
            scratch
                .builder()
                .journal_mode(mode)
                .pragma("page_size", 1024),
        );
        write(&db, "INSERT INTO items VALUES (1); PRAGMA user_version = 7").unwrap();
        let uncommitted = Held::write(&db);
        let bytes = db.backup(&copy.path).unwrap();
        drop(uncommitted);

        assert_eq!(copy.files(), ["test.db"]);
        let [original, file] = [&scratch, &copy].map(|it| it.path.metadata().unwrap());
        assert_eq!(
            (file.len(), file.permissions()),
            (bytes, original.permissions())
        );
        let copy = copy
            .builder()
            .journal_mode(JournalMode::Unchanged)
            .open()
            .unwrap();
        let pragmas = [
            "journal_mode",
            "user_version",
            "page_size",
            "integrity_check",
        ];
        let values = pragmas.map(|pragma| read(&copy, &format!("PRAGMA {pragma}")));
        assert_eq!(
            (count(&copy), values),
            (1, [name, "7", "1024", "ok"].map(String::from))
        );
    }
}

#[test]
fn memory_can_be_copied_to_any_name() {
    let (db, scratch) = (
        with_items(Database::builder(Location::memory())),
        Scratch::new(),
    );
    write(&db, INSERT).unwrap();
    let path = scratch.beside(" it's 100%#");
    db.backup(&path).unwrap();
    assert_eq!(count(&Database::open(&path).unwrap()), 1);
}

#[test]
fn no_file_is_replaced_and_none_is_left() {
    let scratch = Scratch::new();
    let db = scratch.open();
    for suffix in [".1", ".2-wal", ".3-journal"] {
        fs::write(scratch.beside(suffix), "mine").unwrap();
    }
    let before = scratch.files();
    for suffix in ["", "-wal", "-shm", "-journal", "-turn", "-next"] {
        refused(
            db.backup(scratch.beside(suffix)),
            ErrorKind::Invalid,
            "own files",
        );
    }
    for suffix in [".1", ".2", ".3"] {
        refused(
            db.backup(scratch.beside(suffix)),
            ErrorKind::Invalid,
            "exists",
        );
    }
    for path in [scratch.folder.path(), &scratch.beside(".4/"), "".as_ref()] {
        refused(
            db.backup(path),
            ErrorKind::Invalid,
            "not the name of a file",
        );
    }
    refused(
        db.backup(scratch.beside(".5/a")),
        ErrorKind::Unavailable,
        "folder",
    );
    assert_eq!(scratch.files(), before);
    assert_eq!(fs::read(scratch.beside(".1")).unwrap(), b"mine");
}

#[cfg(unix)]
#[test]
fn a_link_does_not_hide_the_databases_own_files() {
    let (scratch, other) = (Scratch::new(), Scratch::new());
    std::os::unix::fs::symlink(scratch.folder.path(), &other.path).unwrap();
    let outcome = scratch.open().backup(other.path.join("test.db-journal"));
    refused(outcome, ErrorKind::Invalid, "own files");
}
