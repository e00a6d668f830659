//! sqlx on PostgreSQL.

use sqlx::postgres::{PgConnection, PgRow};
use sqlx::{AssertSqlSafe, Connection, Row};
use storage_core::backend::CheckedJob;

use super::classify;
use crate::Producer;
use crate::adapters::asynchronous::{Adapter, AsyncPuts, Storing};
use crate::adapters::failure::Scope;
use crate::statements::postgres::{Arrays, Put, Stored, Value};

impl Producer {
    /// Puts on an sqlx connection to PostgreSQL. `&mut tx` of a transaction or a pooled connection
    /// is one.
    pub fn on_sqlx_postgres<'a>(&'a self, connection: &'a mut PgConnection) -> AsyncPuts<'a> {
        AsyncPuts::new(self, connection)
    }
}

impl Adapter for &mut PgConnection {
    fn store<'a>(
        &'a mut self,
        producer: &'a Producer,
        jobs: &'a [CheckedJob],
        pages: &'a [Vec<u8>],
    ) -> Storing<'a> {
        Box::pin(async move {
            let put = Put::new(jobs, pages);
            let (sql, values) = put.statement(producer, Arrays::WithNulls);
            let mut query = sqlx::query(AssertSqlSafe(sql));
            for value in values {
                query = match value {
                    Value::Boolean(value) => query.bind(value),
                    Value::BigInt(value) => query.bind(value),
                    Value::Text(value) => query.bind(value),
                    Value::Bytea(value) => query.bind(value),
                    Value::SmallInts(values) => query.bind(values),
                    Value::BigInts(values) => query.bind(values),
                    Value::Texts(values) => query.bind(values),
                    Value::Byteas(values) => query.bind(values),
                };
            }
            let scope = Scope::new(self.is_in_transaction());
            // To the end, because outside a transaction the commit comes after the row.
            let rows = query.fetch_all(&mut **self).await;
            let stored = rows.and_then(|rows| read(rows.first()));
            let stored = stored.map_err(|error| classify(&error, scope).with_source(error))?;
            stored.receipts(jobs)
        })
    }
}

pub(in crate::adapters) fn read(row: Option<&PgRow>) -> sqlx::Result<Stored> {
    let row = row.ok_or(sqlx::Error::RowNotFound)?;
    Ok(Stored {
        ids: row.try_get("ids")?,
        known: row.try_get("known")?,
    })
}
