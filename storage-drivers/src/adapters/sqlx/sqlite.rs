//! sqlx on SQLite.

use std::borrow::Cow;

use sqlx::query::Query;
use sqlx::{AssertSqlSafe, Connection, FromRow};
use sqlx_sqlite::{Sqlite, SqliteArguments, SqliteConnection};
use storage_core::backend::CheckedJob;

use super::classify;
use crate::Producer;
use crate::adapters::asynchronous::{Adapter, AsyncPuts, Storing};
use crate::adapters::failure::Scope;
use crate::statements::sqlite::put::{Put, Row, Statement, Value};

impl Producer {
    /// Puts on an sqlx connection to SQLite. `&mut tx` of a transaction or a pooled connection is
    /// one.
    pub fn on_sqlx_sqlite<'a>(&'a self, connection: &'a mut SqliteConnection) -> AsyncPuts<'a> {
        AsyncPuts::new(self, connection)
    }
}

impl Adapter for &mut SqliteConnection {
    fn store<'a>(
        &'a mut self,
        producer: &'a Producer,
        jobs: &'a [CheckedJob],
        pages: &'a [Vec<u8>],
    ) -> Storing<'a> {
        Box::pin(async move {
            let put = Put::new(jobs, pages)?;
            let scope = Scope::new(self.is_in_transaction());
            let classify = |error| classify(&error, scope).with_source(error);
            if let Some(direct) = put.direct(producer) {
                let done = query(direct).execute(&mut **self).await.map_err(classify)?;
                if done.rows_affected() == 1 {
                    return Ok(put.direct_receipts(done.last_insert_rowid()));
                }
            }
            let general = query(put.general(producer)).try_map(|row| Row::from_row(&row));
            // To the end, because outside a transaction the last step is the commit.
            put.receipts(general.fetch_all(&mut **self).await.map_err(classify)?)
        })
    }
}

fn query(Statement { sql, values }: Statement<'_>) -> Query<'static, Sqlite, SqliteArguments> {
    let mut query = sqlx::query(AssertSqlSafe(sql));
    for value in values {
        query = match value {
            Value::Integer(number) => query.bind(number),
            Value::Text(text) => query.bind(text.map(Cow::into_owned)),
            Value::Blob(bytes) => query.bind(bytes.map(Cow::into_owned)),
        };
    }
    query
}
