//! SeaORM, on either engine.

use sea_orm::{ConnAcquireErr, ConnectionTrait, DbBackend, DbErr, QueryResult, RuntimeErr};
use sea_orm::{Statement, Value};
use storage_core::backend::CheckedJob;
use storage_core::{Error, ErrorKind, Result};

use super::asynchronous::{Adapter, AsyncPuts, Storing};
use super::failure::{Cause, Scope};
use crate::Producer;

impl Producer {
    /// Puts on a SeaORM transaction or connection.
    ///
    /// The driver does not say whether a transaction is open, so a lost connection is always
    /// [`CommitUnknown`](ErrorKind::CommitUnknown). An engine whose feature is off is
    /// [`Unsupported`](ErrorKind::Unsupported).
    pub fn on_sea_orm<'a>(&'a self, connection: &'a impl ConnectionTrait) -> AsyncPuts<'a> {
        AsyncPuts::new(self, SeaOrm(connection))
    }
}

struct SeaOrm<'a, C>(&'a C);

impl<C: ConnectionTrait> Adapter for SeaOrm<'_, C> {
    fn store<'a>(
        &'a mut self,
        producer: &'a Producer,
        jobs: &'a [CheckedJob],
        pages: &'a [Vec<u8>],
    ) -> Storing<'a> {
        match self.0.get_database_backend() {
            #[cfg(feature = "sea-orm-postgres")]
            DbBackend::Postgres => Box::pin(postgres::store(self.0, producer, jobs, pages)),
            #[cfg(feature = "sea-orm-sqlite")]
            DbBackend::Sqlite => Box::pin(sqlite::store(self.0, producer, jobs, pages)),
            other => Box::pin(async move {
                let message = format!(
                    "this build cannot put on SeaORM's {other:?} backend; use PostgreSQL with the \
                     feature sea-orm-postgres, or SQLite with sea-orm-sqlite"
                );
                Err(Error::new(ErrorKind::Unsupported, message))
            }),
        }
    }
}

async fn rows(
    connection: &impl ConnectionTrait,
    sql: String,
    values: impl IntoIterator<Item = Value>,
) -> Result<Vec<QueryResult>> {
    let statement = Statement::from_sql_and_values(connection.get_database_backend(), sql, values);
    connection.query_all_raw(statement).await.map_err(|error| {
        let scope = Scope::MayCommit;
        let failure = match &error {
            DbErr::Query(RuntimeErr::SqlxError(error))
            | DbErr::Exec(RuntimeErr::SqlxError(error)) => super::sqlx::classify(error, scope),
            DbErr::ConnectionAcquire(ConnAcquireErr::Timeout) => {
                Cause::NotSent(ErrorKind::TimedOut).classify(scope)
            }
            DbErr::ConnectionAcquire(_) | DbErr::Conn(_) => {
                Cause::NotSent(ErrorKind::Unavailable).classify(scope)
            }
            _ => Cause::Unknown.classify(scope),
        };
        failure.with_source(error)
    })
}

fn unreadable(error: sqlx::Error) -> Error {
    Error::classified(ErrorKind::Other, error)
}

#[cfg(feature = "sea-orm-postgres")]
mod postgres {
    use sea_orm::sea_query::ArrayType;
    use storage_core::Receipt;

    use super::*;
    use crate::statements::postgres::{self, PUT_WITHOUT_NULLS, Put};

    pub(super) async fn store(
        connection: &impl ConnectionTrait,
        producer: &Producer,
        jobs: &[CheckedJob],
        pages: &[Vec<u8>],
    ) -> Result<Vec<Receipt>> {
        let put = Put::new(jobs, pages);
        let values = put.values(producer.injected_time(), producer.notifications);
        let sql = producer.prefix.apply(PUT_WITHOUT_NULLS);
        let rows = rows(connection, sql, values.map(convert)).await?;
        let row = rows.first().and_then(QueryResult::try_as_pg_row);
        let stored = crate::adapters::sqlx::postgres::read(row).map_err(unreadable)?;
        stored.receipts(jobs)
    }

    fn convert(value: postgres::Value<'_>) -> Value {
        match value {
            postgres::Value::Boolean(value) => value.into(),
            postgres::Value::BigInt(value) => value.into(),
            postgres::Value::SmallInts(values) => array(ArrayType::SmallInt, values, -1),
            postgres::Value::BigInts(values) => array(ArrayType::BigInt, values, -1),
            postgres::Value::Texts(values) => array(ArrayType::String, values, ""),
            postgres::Value::Byteas(values) => array(ArrayType::Bytes, values, &[]),
        }
    }

    /// SeaORM panics on a null in an array, so `null` is sent in its place.
    fn array<T: Copy + Into<Value>>(of: ArrayType, values: Vec<Option<T>>, null: T) -> Value {
        let values = values.into_iter().map(|value| value.unwrap_or(null).into());
        Value::Array(of, Some(Box::new(values.collect())))
    }
}

#[cfg(feature = "sea-orm-sqlite")]
mod sqlite {
    use std::borrow::Cow;

    use sqlx::FromRow;
    use storage_core::Receipt;

    use super::*;
    use crate::statements::sqlite_put::{self, Put, Row};

    pub(super) async fn store(
        connection: &impl ConnectionTrait,
        producer: &Producer,
        jobs: &[CheckedJob],
        pages: &[Vec<u8>],
    ) -> Result<Vec<Receipt>> {
        let put = Put::new(jobs, pages)?;
        let (sql, values) = put.statement(producer.injected_time());
        let values: Vec<_> = values.into_iter().map(convert).collect();
        let rows = rows(connection, producer.prefix.apply(sql), values).await?;
        let rows = rows.iter().filter_map(QueryResult::try_as_sqlite_row);
        let rows: sqlx::Result<_> = rows.map(Row::from_row).collect();
        put.receipts(rows.map_err(unreadable)?)
    }

    fn convert(value: sqlite_put::Value<'_>) -> Value {
        match value {
            sqlite_put::Value::Integer(number) => number.into(),
            sqlite_put::Value::Text(text) => text.map(Cow::into_owned).into(),
            sqlite_put::Value::Blob(bytes) => bytes.map(Cow::into_owned).into(),
        }
    }
}
