//! The pragmas that decide what survives a power cut.

use diesel::connection::SimpleConnection;
use storage_sqlite::database::{Builder, Database, JournalMode, Location, Synchronous};

use crate::support::*;

/// The journal mode, `synchronous`, `fullfsync` and `checkpoint_fullfsync` of the writer.
fn syncing(builder: Builder) -> String {
    let db = builder.open().unwrap();
    let names = [
        "journal_mode",
        "synchronous",
        "fullfsync",
        "checkpoint_fullfsync",
    ];
    let pragma = |name| db.write(|conn| text(conn, &format!("PRAGMA {name}")));
    names.map(|name| pragma(name).unwrap()).join(" ")
}

#[test]
fn full_is_extra_under_a_rollback_journal_unless_a_hook_sets_the_pragma() {
    use {JournalMode::Unchanged, Synchronous::*};
    type Setup = fn(Builder) -> Builder;
    let cases: [(Setup, &str); 8] = [
        (|it| it, "wal 1 0 1"),
        (|it| it.synchronous(Full), "wal 2 1 1"),
        (
            |it| it.synchronous(Full).pragma("fullfsync", 0),
            "wal 2 0 1",
        ),
        (|it| it.journal_mode(Unchanged), "delete 3 1 1"),
        (
            |it| it.journal_mode(Unchanged).synchronous(Full),
            "delete 3 1 1",
        ),
        (
            |it| it.journal_mode(Unchanged).synchronous(Normal),
            "delete 1 0 1",
        ),
        (
            |it| {
                let hooked = it.on_open(|conn| conn.batch_execute("PRAGMA synchronous = FULL"));
                hooked.journal_mode(Unchanged)
            },
            "delete 2 1 1",
        ),
        (
            |it| {
                let hooked = it.on_open(|conn| conn.batch_execute("PRAGMA journal_mode = DELETE"));
                hooked.synchronous(Full)
            },
            "delete 3 1 1",
        ),
    ];
    for (setup, expected) in cases {
        assert_eq!(syncing(setup(Scratch::new().builder())), expected);
    }

    let scratch = Scratch::new();
    let url = format!(
        "sqlite:{}?_pragma=synchronous(FULL)",
        scratch.path.display()
    );
    let builder = Database::builder(Location::url(&url).unwrap());
    assert_eq!(syncing(builder.journal_mode(Unchanged)), "delete 3 1 1");
}
