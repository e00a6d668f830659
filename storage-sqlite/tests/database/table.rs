//! The single-table helper.

use storage_core::ErrorKind::{Invalid, Other, TimedOut, Unavailable};
use storage_sqlite::database::{Column, JournalMode, Table, TableBuilder};

use crate::connections::Census;
use crate::support::*;

const INDEXES: &str = "SELECT group_concat(info.name) FROM \
    (SELECT name FROM pragma_index_list('items') WHERE origin = 'c' ORDER BY name) AS list, \
    pragma_index_info(list.name) AS info";

fn items(scratch: &Scratch) -> TableBuilder {
    Table::builder(&scratch.path, "items").column(Column::untyped("value"))
}

fn ask(table: &Table, query: &str) -> String {
    table.run(|conn| text(conn, query)).unwrap()
}

#[test]
fn first_use_creates_typed_columns_constraints_and_indexes() {
    let scratch = Scratch::new();
    let table = Table::builder(&scratch.path, "items")
        .column(
            Column::integer("i")
                .constraint("UNIQUE")
                .constraint("NOT NULL"),
        )
        .column(Column::real("r"))
        .column(Column::text("t"))
        .column(Column::blob("b"))
        .column(Column::bool("f"))
        .column(Column::json("j"))
        .column(Column::untyped("u"))
        .index("r")
        .index("t")
        .open()
        .unwrap();
    assert_eq!(
        read(table.database(), "SELECT count(*) FROM sqlite_master"),
        "0"
    );

    let insert = |conn: &mut _| {
        run(
            conn,
            "INSERT INTO items VALUES ('1', 2, 3, x'04', true, '1.0', '7')",
        )
    };
    table.run(insert).unwrap();
    let row = "SELECT printf('%s %s %s %s %s %s %s', \
               quote(i), quote(r), quote(t), quote(b), quote(f), quote(j), quote(u)) FROM items";
    assert_eq!(ask(&table, row), "1 2.0 '3' X'04' 1 '1.0' '7'");
    assert_eq!(ask(&table, INDEXES), "r,t");
    refused(table.run(insert), Other, "UNIQUE");
    refused(
        table.run(|conn| run(conn, "INSERT INTO items DEFAULT VALUES")),
        Other,
        "NOT NULL",
    );
}

#[test]
fn each_block_has_its_own_connection_and_the_exclusive_lock() {
    let (scratch, census) = (Scratch::new(), Census::default());
    let table = items(&scratch).settings(|it| census.of(it)).open().unwrap();
    let at_open = census.opened();
    assert_eq!(ask(&table, "PRAGMA journal_mode"), "delete");
    let mut reader = scratch.hold("PRAGMA busy_timeout = 0");
    assert!(table.run(|_| run(&mut reader, COUNT)).is_err());
    assert_eq!((census.opened() - at_open, census.open()), (2, 0));
}

#[test]
fn a_first_block_that_fails_does_not_lose_the_table_for_the_next() {
    let scratch = Scratch::new();
    let table = items(&scratch).open().unwrap();
    assert!(
        table
            .run(|conn| run(conn, INSERT).and(run(conn, "nonsense")))
            .is_err()
    );
    assert_eq!(ask(&table, COUNT), "0");
}

#[test]
fn only_an_existing_table_needs_no_columns() {
    let scratch = Scratch::new();
    let bare = |name| Table::builder(&scratch.path, name).open();
    refused(bare("items"), Unavailable, "does not exist");
    write(&scratch.open(), INSERT).unwrap();
    assert_eq!(ask(&bare("ITEMS").unwrap(), COUNT), "1");
    assert_eq!(ask(&bare("items").unwrap(), "PRAGMA journal_mode"), "wal");
    refused(
        bare("other").unwrap().run(|_| Ok(())),
        Invalid,
        "list its columns",
    );
}

#[test]
fn names_stay_text_and_a_misspelt_index_is_an_error() {
    let (scratch, name) = (Scratch::new(), "a`b\"; DROP TABLE c; --");
    let table = Table::builder(&scratch.path, name).column(Column::text(name));
    let named =
        "SELECT c.name FROM sqlite_master t, pragma_table_info(t.name) c WHERE c.name = t.name";
    assert_eq!(ask(&table.index(name).open().unwrap(), named), name);

    refused(
        Table::builder(&scratch.path, "").open(),
        Invalid,
        "cannot name",
    );
    refused(items(&scratch).index("a\0").open(), Invalid, "cannot name");
    let misspelt = items(&scratch).index("valeu").open().unwrap();
    refused(misspelt.run(|_| Ok(())), Other, "no such column: valeu");
}

#[test]
fn it_takes_the_settings_of_the_database() {
    let scratch = Scratch::new();
    let table = items(&scratch).settings(|it| it.journal_mode(JournalMode::Wal).deadline(ms(20)));
    let table = table.open().unwrap();
    assert_eq!(ask(&table, "PRAGMA journal_mode"), "wal");
    let _holder = scratch.hold("BEGIN IMMEDIATE");
    refused(table.run(|_| Ok(())), TimedOut, "deadline of 20ms");
}
