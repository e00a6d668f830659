//! Which migrations an outbox has, and whether this code can use it.
//!
//! `diesel_migrations` knows one ledger, which is the application's, and no prefix.

use std::ops::RangeInclusive;

use diesel::pg::Pg;
use diesel::sql_types::{BigInt, Bool, Text};
use diesel::{QueryableByName, sql_query};
use storage_core::backend::check_format;
use storage_core::{Error, ErrorKind, Prefix, Result};

use crate::calls::only;
use crate::connection::{OwnConnection, Patience};
use crate::error::{Context, sqlstate};

/// The formats that this code works on.
pub(crate) const FORMATS: RangeInclusive<i64> = 1..=2;

#[derive(Clone, Copy, Debug, Default, QueryableByName)]
pub(crate) struct Ledger {
    /// The newest of its versions that this code knows; 0 for none.
    #[diesel(sql_type = BigInt)]
    pub(crate) format: i64,
    #[diesel(sql_type = BigInt)]
    oldest_compatible: i64,
}

/// What a transaction knows of the outbox's format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Format {
    First,
    MayBeFirst,
    Second,
}

#[derive(QueryableByName)]
struct Server {
    #[diesel(sql_type = BigInt)]
    major: i64,
    #[diesel(sql_type = Text)]
    encoding: String,
    #[diesel(sql_type = Bool)]
    has_ledger: bool,
}

impl Ledger {
    pub(crate) fn read(connection: &mut OwnConnection, prefix: &Prefix) -> Result<Self> {
        // Unlike `to_regclass`, reading the catalog shows a table made while we waited for a lock.
        let server = "SELECT current_setting('server_version_num')::bigint / 10000 AS major,
            current_setting('server_encoding') AS encoding,
            EXISTS (SELECT FROM pg_tables WHERE tablename = 'outbox_migrations'
                        AND schemaname = ANY (current_schemas(false))) AS has_ledger";
        let server: Server = one_row(connection, prefix, server)?;
        if server.major < 15 || server.encoding != "UTF8" {
            let message = format!(
                "the database is {} on PostgreSQL {}; use a UTF8 database on version 15 or later",
                server.encoding, server.major
            );
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        if !server.has_ledger {
            return Ok(Self::default());
        }
        let ledger = format!(
            "SELECT coalesce(max(version) FILTER (WHERE version <= {known}), 0) AS format,
                coalesce(max(oldest_compatible), 0) AS oldest_compatible FROM outbox_migrations",
            known = FORMATS.end(),
        );
        one_row(connection, prefix, &ledger)
    }

    /// Reads it, and checks that this code can use the outbox.
    pub(crate) fn read_usable(connection: &mut OwnConnection, prefix: &Prefix) -> Result<Self> {
        let ledger = Self::read(connection, prefix)?;
        ledger.check(FORMATS)?;
        Ok(ledger)
    }

    /// The format, given that another process may have migrated since this was read.
    pub(crate) fn last_seen(self) -> Format {
        if self.format < 2 {
            Format::MayBeFirst
        } else {
            Format::Second
        }
    }

    pub(crate) fn check(self, usable: RangeInclusive<i64>) -> Result<()> {
        check_format(usable, self.format, self.oldest_compatible)
    }

    /// A statement that fails if the outbox has been migrated since this was read. It goes with
    /// `BEGIN`, to save a round trip, and there only an error can carry an answer.
    pub(crate) fn guard(self, prefix: &Prefix) -> String {
        let (format, known) = (self.format, *FORMATS.end());
        let mut sql = format!(
            "SELECT ('the outbox was migrated to format ' || version)::int FROM outbox_migrations
             WHERE oldest_compatible > {known}"
        );
        if format < known {
            sql += &format!(" OR version BETWEEN {format} + 1 AND {known}");
        }
        prefix.apply(&sql)
    }

    pub(crate) fn is_failed_guard(error: &diesel::result::Error) -> bool {
        sqlstate(error).as_deref() == Some("22P02")
    }
}

pub(crate) fn outbox_id(connection: &mut OwnConnection, prefix: &Prefix) -> Result<u64> {
    #[derive(QueryableByName)]
    struct Identity {
        #[diesel(sql_type = BigInt)]
        id: i64,
    }
    let Identity { id } = one_row(connection, prefix, "SELECT id FROM outbox_identity")?;
    Ok(id.cast_unsigned())
}

fn one_row<R: QueryableByName<Pg> + Send + 'static>(
    connection: &mut OwnConnection,
    prefix: &Prefix,
    sql: &str,
) -> Result<R> {
    let rows = connection.load(sql_query(prefix.apply(sql)).into_boxed(), Patience::None);
    only(rows.map_err(|error| Context::POOLED.classify(error))?)
}
