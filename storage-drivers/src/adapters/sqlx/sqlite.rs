//! sqlx on SQLite.

use std::borrow::Cow;

use sqlx::{AssertSqlSafe, Connection};
use sqlx_sqlite::SqliteConnection;
use storage_core::backend::CheckedJob;

use super::classify;
use crate::Producer;
use crate::adapters::asynchronous::{Adapter, AsyncPuts, Storing};
use crate::adapters::failure::Scope;
use crate::statements::sqlite_put::{Put, Value};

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
            let (sql, values) = put.statement(producer.injected_time());
            let mut query = sqlx::query_as(AssertSqlSafe(producer.prefix.apply(sql)));
            for value in values {
                query = match value {
                    Value::Integer(number) => query.bind(number),
                    Value::Text(text) => query.bind(text.map(Cow::into_owned)),
                    Value::Blob(bytes) => query.bind(bytes.map(Cow::into_owned)),
                };
            }
            let scope = Scope::new(self.is_in_transaction());
            // To the end, because outside a transaction the last step is the commit.
            let rows = query.fetch_all(&mut **self).await;
            put.receipts(rows.map_err(|error| classify(&error, scope).with_source(error))?)
        })
    }
}
