//! tokio-postgres.

use std::error::Error as _;
use std::io;

use storage_core::Error;
use storage_core::backend::CheckedJob;
use tokio_postgres::GenericClient;
use tokio_postgres::types::{ToSql, Type};

use super::asynchronous::{Adapter, AsyncPuts, Storing};
use super::failure::{Cause, Scope};
use crate::Producer;
use crate::statements::postgres::{Arrays, Put, Stored, Value};

impl Producer {
    /// Puts on a tokio-postgres transaction or client.
    ///
    /// The driver does not say whether a transaction is open, so a lost connection is always
    /// [`CommitUnknown`](storage_core::ErrorKind::CommitUnknown).
    pub fn on_tokio_postgres<'a>(
        &'a self,
        client: &'a (impl GenericClient + Sync),
    ) -> AsyncPuts<'a> {
        AsyncPuts::new(self, TokioPostgres(client))
    }
}

struct TokioPostgres<'a, C>(&'a C);

impl<C: GenericClient + Sync> Adapter for TokioPostgres<'_, C> {
    fn store<'a>(
        &'a mut self,
        producer: &'a Producer,
        jobs: &'a [CheckedJob],
        pages: &'a [Vec<u8>],
    ) -> Storing<'a> {
        Box::pin(async move {
            let put = Put::new(jobs, pages);
            let (sql, values) = put.statement(producer, Arrays::WithNulls);
            let stored = run(self.0, &sql, &values).await;
            stored.map_err(classify)?.receipts(jobs)
        })
    }
}

/// An unnamed statement, which takes one round trip and which any pooler can pass on.
async fn run(
    client: &(impl GenericClient + Sync),
    sql: &str,
    values: &[Value<'_>],
) -> Result<Stored, tokio_postgres::Error> {
    let parameters: Vec<_> = values.iter().map(parameter).collect();
    let mut stored = Stored::default();
    for row in client.query_typed(sql, &parameters).await? {
        stored.ids = row.try_get("ids")?;
        stored.known = row.try_get("known")?;
    }
    Ok(stored)
}

fn parameter<'a>(value: &'a Value<'_>) -> (&'a (dyn ToSql + Sync), Type) {
    match value {
        Value::Boolean(value) => (value, Type::BOOL),
        Value::BigInt(value) => (value, Type::INT8),
        Value::Text(value) => (value, Type::TEXT),
        Value::Bytea(value) => (value, Type::BYTEA),
        Value::SmallInts(values) => (values, Type::INT2_ARRAY),
        Value::BigInts(values) => (values, Type::INT8_ARRAY),
        Value::Texts(values) => (values, Type::TEXT_ARRAY),
        Value::Byteas(values) => (values, Type::BYTEA_ARRAY),
    }
}

fn classify(error: tokio_postgres::Error) -> Error {
    // This driver's own text is only "db error"; the server's is in the source.
    let text = error
        .source()
        .map_or_else(|| error.to_string(), ToString::to_string);
    let described = cause(&error).classify(Scope::MayCommit).with_source(text);
    Error::with_source(described.kind(), described.to_string(), error)
}

fn cause(error: &tokio_postgres::Error) -> Cause<'_> {
    if let Some(sqlstate) = error.code() {
        Cause::Postgres {
            sqlstate: sqlstate.code(),
        }
    } else if error.is_closed() || error.source().is_some_and(|it| it.is::<io::Error>()) {
        Cause::ConnectionLost
    } else {
        Cause::Unknown
    }
}
