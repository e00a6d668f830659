//! SQLite's put, and what its [result codes](https://sqlite.org/rescode.html) mean.

#[cfg(any(feature = "rusqlite", feature = "sqlx-sqlite"))]
pub(crate) mod put;
#[cfg(any(feature = "rusqlite", feature = "sqlx-sqlite"))]
mod sql;

use storage_core::ErrorKind;

/// The primary codes that have a kind of their own.
pub const KINDS: [(i32, ErrorKind); 10] = [
    (5, ErrorKind::Busy),         // BUSY
    (6, ErrorKind::Busy),         // LOCKED
    (8, ErrorKind::ReadOnly),     // READONLY
    (10, ErrorKind::Unavailable), // IOERR
    (11, ErrorKind::Corrupt),     // CORRUPT
    (13, ErrorKind::Full),        // FULL
    (14, ErrorKind::Unavailable), // CANTOPEN
    (15, ErrorKind::Busy),        // PROTOCOL
    (18, ErrorKind::Invalid),     // TOOBIG
    (26, ErrorKind::Corrupt),     // NOTADB
];

/// The primary code of an extended one.
pub fn primary(code: i32) -> i32 {
    code & 0xff
}

/// The kind of a primary or an extended code.
pub fn kind_of(code: i32) -> ErrorKind {
    let known = KINDS.iter().find(|(known, _)| *known == primary(code));
    known.map_or(ErrorKind::Other, |(_, kind)| *kind)
}
