//! Fixed statements that each connection parses once, and pragmas read as one value.

use diesel::prelude::*;
use diesel::query_builder::{AstPass, Query, QueryFragment, QueryId};
use diesel::sql_types::{BigInt, Text};
use diesel::sqlite::Sqlite;

macro_rules! statements {
    ($($name:ident = $sql:literal;)*) => {$(
        #[derive(Clone, Copy, QueryId)]
        pub(in crate::database) struct $name;

        impl QueryFragment<Sqlite> for $name {
            fn walk_ast<'b>(&'b self, mut out: AstPass<'_, 'b, Sqlite>) -> QueryResult<()> {
                out.push_sql($sql);
                Ok(())
            }
        }

        impl RunQueryDsl<SqliteConnection> for $name {}
    )*};
}

statements! {
    Begin = "BEGIN";
    BeginImmediate = "BEGIN IMMEDIATE";
    BeginExclusive = "BEGIN EXCLUSIVE";
    Commit = "COMMIT";
    Rollback = "ROLLBACK";
    DataVersion = "PRAGMA data_version";
}

impl Query for DataVersion {
    type SqlType = BigInt;
}

/// The first value that `sql` returns.
pub(in crate::database) fn integer(conn: &mut SqliteConnection, sql: &str) -> QueryResult<i64> {
    diesel::dsl::sql::<BigInt>(sql).get_result(conn)
}

/// The first column that `sql` returns.
pub(in crate::database) fn texts(
    conn: &mut SqliteConnection,
    sql: &str,
) -> QueryResult<Vec<String>> {
    diesel::dsl::sql::<Text>(sql).load(conn)
}

pub(super) fn is_in_wal_mode(conn: &mut SqliteConnection) -> QueryResult<bool> {
    Ok(texts(conn, "PRAGMA journal_mode")? == ["wal"])
}

/// Whether the main database has a table of this name.
pub(in crate::database) fn has_table(conn: &mut SqliteConnection, name: &str) -> QueryResult<bool> {
    let count =
        "SELECT count(*) FROM sqlite_master WHERE type = 'table' AND name COLLATE NOCASE = ";
    let count = diesel::dsl::sql::<BigInt>(count).bind::<Text, _>(name);
    Ok(count.get_result::<i64>(conn)? > 0)
}
