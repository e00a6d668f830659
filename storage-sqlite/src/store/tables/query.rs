//! Running a statement through Diesel's cache, which keys it by its text.
//!
//! Diesel's own builders cannot vary a table's name, and prepare every `UPDATE` anew.

use std::ops::ControlFlow;

use diesel::connection::LoadConnection;
use diesel::query_builder::{AstPass, Query, QueryFragment, QueryId};
use diesel::row::{Field, Row as _};
use diesel::sql_types::{BigInt, Binary, Nullable, Text, Untyped};
use diesel::sqlite::{Sqlite, SqliteType, SqliteValue};
use diesel::{Connection, QueryResult, SqliteConnection};
use storage_core::{ErrorText, Key, Name, Result, Timestamp, Token};

use super::Tables;
use crate::database::classify;

/// A value for a numbered parameter.
#[derive(Clone, Copy)]
pub(super) enum Bind<'a> {
    Null,
    Int(i64),
    Text(&'a str),
    Blob(&'a [u8]),
}

macro_rules! binds {
    ($($type:ty => $convert:expr),* $(,)?) => {$(
        impl<'a> From<$type> for Bind<'a> {
            fn from(value: $type) -> Self {
                $convert(value)
            }
        }
    )*};
}

binds! {
    i64 => Self::Int,
    u32 => |value| Self::Int(i64::from(value)),
    usize => |value| Self::Int(i64::try_from(value).unwrap_or(i64::MAX)),
    Timestamp => |time: Timestamp| Self::Int(time.as_millis()),
    Token => |token: Token| Self::Int(token.as_i64()),
    &'a [u8] => Self::Blob,
    &'a Name => |name: &'a Name| Self::Text(name.as_str()),
    &'a Key => |key: &'a Key| Self::Text(key.as_str()),
    &'a ErrorText => |text: &'a ErrorText| Self::Text(text.as_str()),
}

impl<'a, T: Into<Bind<'a>>> From<Option<T>> for Bind<'a> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

/// An array of [`Bind`]s, for `?1`, `?2` and so on.
macro_rules! params {
    ($($value:expr),* $(,)?) => { &[$($crate::store::tables::query::Bind::from($value)),*] };
}
pub(super) use params;

struct Statement<'a> {
    sql: &'a str,
    binds: &'a [Bind<'a>],
}

impl QueryId for Statement<'_> {
    type QueryId = ();
    const HAS_STATIC_QUERY_ID: bool = false;
}

impl Query for Statement<'_> {
    type SqlType = Untyped;
}

impl QueryFragment<Sqlite> for Statement<'_> {
    fn walk_ast<'b>(&'b self, mut out: AstPass<'_, 'b, Sqlite>) -> QueryResult<()> {
        out.push_sql(self.sql);
        // Diesel writes a `?` for each value. The text numbers its own, so these go in a comment.
        out.push_sql(" -- ");
        self.binds.iter().try_for_each(|bind| match bind {
            Bind::Null => out.push_bind_param::<Nullable<BigInt>, _>(&None::<i64>),
            Bind::Int(value) => out.push_bind_param::<BigInt, _>(value),
            Bind::Text(value) => out.push_bind_param::<Text, _>(*value),
            Bind::Blob(value) => out.push_bind_param::<Binary, _>(*value),
        })
    }
}

type DieselRow<'a> = <SqliteConnection as LoadConnection>::Row<'a, 'a>;

/// A row, read from left to right. The tables are `STRICT`, so each column has its declared type.
pub(super) struct Row<'a> {
    row: DieselRow<'a>,
    column: usize,
}

impl Row<'_> {
    fn next<T>(&mut self, read: impl FnOnce(SqliteValue<'_, '_, '_>) -> T) -> Option<T> {
        self.column += 1;
        self.row.get(self.column - 1)?.value().map(read)
    }

    pub(super) fn optional_int(&mut self) -> Option<i64> {
        self.next(|mut value| value.read_long())
    }

    pub(super) fn int(&mut self) -> i64 {
        self.optional_int().unwrap_or(0)
    }

    /// Reads a blob or a text, which need not be UTF-8; `None` for NULL.
    pub(super) fn bytes<T>(&mut self, read: impl FnOnce(&[u8]) -> T) -> Option<T> {
        self.next(|mut value| {
            if value.value_type() != Some(SqliteType::Text) {
                return read(value.read_blob());
            }
            // As a blob, a text comes in the database's encoding, which may be UTF-16.
            let text = value.read_text();
            if !text.contains(char::REPLACEMENT_CHARACTER) {
                return read(text.as_bytes());
            }
            // Diesel may have mended broken UTF-8, which the caller must see as it is.
            let (text, stored) = (text.to_owned(), value.read_blob());
            let is_utf8_file = String::from_utf8_lossy(stored) == text;
            read(if is_utf8_file {
                stored
            } else {
                text.as_bytes()
            })
        })
    }

    pub(super) fn blob(&mut self) -> Vec<u8> {
        self.bytes(<[u8]>::to_vec).unwrap_or_default()
    }
}

impl Tables<'_> {
    /// Runs a statement, and returns how many rows it changed.
    pub(super) fn execute(&mut self, sql: &str, binds: &[Bind<'_>]) -> Result<usize> {
        let changed = self.conn.execute_returning_count(&Statement { sql, binds });
        changed.map_err(|error| classify(self.conn, error))
    }

    /// Hands `visit` one row after another until it breaks, and returns what it broke with.
    pub(super) fn visit<T>(
        &mut self,
        sql: &str,
        binds: &[Bind<'_>],
        mut visit: impl FnMut(&mut Row<'_>) -> ControlFlow<T>,
    ) -> Result<Option<T>> {
        let visited = self.conn.load(Statement { sql, binds }).and_then(|rows| {
            for row in rows {
                if let ControlFlow::Break(value) = visit(&mut Row {
                    row: row?,
                    column: 0,
                }) {
                    return Ok(Some(value));
                }
            }
            Ok(None)
        });
        visited.map_err(|error| classify(self.conn, error))
    }

    pub(super) fn first<T>(
        &mut self,
        sql: &str,
        binds: &[Bind<'_>],
        mut read: impl FnMut(&mut Row<'_>) -> T,
    ) -> Result<Option<T>> {
        self.visit(sql, binds, |row| ControlFlow::Break(read(row)))
    }

    pub(super) fn all<T>(
        &mut self,
        sql: &str,
        binds: &[Bind<'_>],
        read: impl FnMut(&mut Row<'_>) -> T,
    ) -> Result<Vec<T>> {
        self.all_while(sql, binds, read, |_| true)
    }

    /// The rows up to and including the first for which `goes_on` is false.
    pub(super) fn all_while<T>(
        &mut self,
        sql: &str,
        binds: &[Bind<'_>],
        mut read: impl FnMut(&mut Row<'_>) -> T,
        mut goes_on: impl FnMut(&T) -> bool,
    ) -> Result<Vec<T>> {
        let mut rows = Vec::new();
        self.visit(sql, binds, |row| {
            rows.push(read(row));
            match rows.last().is_some_and(&mut goes_on) {
                true => ControlFlow::Continue(()),
                false => ControlFlow::Break(()),
            }
        })?;
        Ok(rows)
    }

    pub(super) fn exists(&mut self, sql: &str, binds: &[Bind<'_>]) -> Result<bool> {
        Ok(self.first(sql, binds, |_| ())?.is_some())
    }

    /// The one integer that a statement gives, unless it is NULL.
    pub(super) fn scalar(&mut self, sql: &str, binds: &[Bind<'_>]) -> Result<Option<i64>> {
        Ok(self.first(sql, binds, |row| row.optional_int())?.flatten())
    }
}
