//! The application's migrations.

use std::path::Path;

use storage_core::ErrorKind::{Invalid, Other};
use storage_sqlite::database::{Database, Location};

use crate::support::*;

const FAMILY: &str = "CREATE TABLE parents (id INTEGER PRIMARY KEY);
    CREATE TABLE items (parent REFERENCES parents ON DELETE CASCADE);
    INSERT INTO parents VALUES (1);
    INSERT INTO items VALUES (1);";

fn empty() -> Database {
    Database::open(Location::memory()).unwrap()
}

fn version(db: &Database) -> String {
    read(db, "PRAGMA user_version")
}

#[track_caller]
fn assert_untouched(db: &Database) {
    assert_eq!(version(db), "0");
    assert_eq!(read(db, "SELECT count(*) FROM sqlite_master"), "0");
}

fn add(root: &Path, name: &str, sql: &str) {
    std::fs::create_dir(root.join(name)).unwrap();
    std::fs::write(root.join(name).join("up.sql"), sql).unwrap();
}

#[test]
fn they_run_oldest_first_and_once() {
    let db = empty();
    assert_eq!(db.migrate(&[]).unwrap(), 0);
    assert_eq!(db.migrate(&[(5, INSERT), (1, SCHEMA)]).unwrap(), 2);
    assert_eq!(
        db.migrate(&[(1, SCHEMA), (5, INSERT), (6, INSERT)])
            .unwrap(),
        1
    );
    // As an older program would, during a deploy.
    assert_eq!(db.migrate(&[(1, SCHEMA)]).unwrap(), 0);
    assert_eq!((&*version(&db), count(&db)), ("6", 2));
}

#[test]
fn a_failure_names_its_version_and_undoes_them_all() {
    let db = empty();
    refused(
        db.migrate(&[(1, SCHEMA), (2, "nonsense")]),
        Other,
        "migration 2 failed",
    );
    assert_untouched(&db);
    assert_eq!(db.migrate(&[(1, SCHEMA)]).unwrap(), 1);
}

#[test]
fn a_script_cannot_keep_half_of_the_work() {
    let db = empty();
    for stray in [
        "COMMIT",
        "END",
        "ROLLBACK",
        "ROLLBACK; BEGIN",
        "ROLLBACK; CREATE TABLE late (a)",
    ] {
        refused(
            db.migrate(&[(1, SCHEMA), (2, stray)]),
            Invalid,
            "2 ends the transaction",
        );
        assert_untouched(&db);
    }
}

#[test]
fn repeated_versions_and_those_below_one_are_refused() {
    let db = empty();
    for other in [1, 0, -1] {
        refused(
            db.migrate(&[(1, SCHEMA), (other, "")]),
            Invalid,
            "repeated or below 1",
        );
    }
    assert_untouched(&db);
}

#[test]
fn a_table_can_be_rebuilt_without_losing_the_rows_that_refer_to_it() {
    let db = empty();
    let rebuild = "PRAGMA foreign_keys=OFF;
        CREATE TABLE new_parents (id INTEGER PRIMARY KEY, name TEXT NOT NULL);
        INSERT INTO new_parents SELECT id, '' FROM parents;
        DROP TABLE parents;
        ALTER TABLE new_parents RENAME TO parents;
        PRAGMA foreign_keys=ON;";
    db.migrate(&[(1, FAMILY), (2, rebuild)]).unwrap();
    assert_eq!(count(&db), 1);
    assert_eq!(read(&db, "PRAGMA foreign_keys"), "1");
}

#[test]
fn foreign_keys_hold_in_other_scripts_and_after_one_that_switches_them_off() {
    let db = empty();
    let orphaning = "pragma foreign_keys = 0; DELETE FROM parents";
    refused(
        db.migrate(&[(1, FAMILY), (2, orphaning)]),
        Invalid,
        "a row of \"items\"",
    );
    assert_untouched(&db);
    let scripts = [
        (1, FAMILY),
        (2, "PRAGMA foreign_keys = OFF"),
        (3, "DELETE FROM parents"),
    ];
    db.migrate(&scripts).unwrap();
    assert_eq!(count(&db), 0);
}

#[test]
fn a_directory_is_read_in_numeric_order_whatever_its_line_ends() {
    let (db, scratch) = (empty(), Scratch::new());
    let root = scratch.folder.path();
    add(
        root,
        "9_create",
        "\u{feff}-- Items.\r\n\r\nCREATE TABLE items (value);\r\n",
    );
    add(
        root,
        "10_fill",
        "INSERT INTO items VALUES (1) -- no final newline",
    );
    add(root, "0011", "");
    add(root, ".hidden", "nonsense");
    std::fs::write(root.join("README"), "nonsense").unwrap();
    assert_eq!(db.migrate_from_dir(root).unwrap(), 3);
    assert_eq!(db.migrate_from_dir(root).unwrap(), 0);
    assert_eq!((&*version(&db), count(&db)), ("11", 1));
}

#[test]
fn a_bad_directory_says_what_is_wrong_and_applies_nothing() {
    let db = empty();
    for (name, words) in [
        ("create_users", "has no version"),
        ("01_again", "repeated"),
        ("20260101000000_dated", "past SQLite's limit"),
    ] {
        let scratch = Scratch::new();
        add(scratch.folder.path(), "1_create", SCHEMA);
        add(scratch.folder.path(), name, INSERT);
        refused(db.migrate_from_dir(scratch.folder.path()), Invalid, words);
    }
    let scratch = Scratch::new();
    let root = scratch.folder.path();
    refused(db.migrate_from_dir(&scratch.path), Invalid, "cannot read");
    refused(db.migrate_from_dir(root), Invalid, "holds no migrations");
    std::fs::create_dir(root.join("1_empty")).unwrap();
    refused(db.migrate_from_dir(root), Invalid, "up.sql");
    assert_untouched(&db);
}
