//! SeaORM on PostgreSQL.

use sea_orm::sea_query::ArrayType;
use sea_orm::{ConnectionTrait, DbBackend, QueryResult, Statement};
use storage_core::backend::CheckedJob;
use storage_core::{Receipt, Result};

use super::{classify, unreadable};
use crate::Producer;
use crate::adapters::sqlx::postgres::read;
use crate::statements::postgres::{Arrays, Put, Value};

pub(super) async fn store(
    connection: &impl ConnectionTrait,
    producer: &Producer,
    jobs: &[CheckedJob],
    pages: &[Vec<u8>],
) -> Result<Vec<Receipt>> {
    let put = Put::new(jobs, pages);
    let (sql, values) = put.statement(producer, Arrays::WithoutNulls);
    let values = values.into_iter().map(convert);
    let statement = Statement::from_sql_and_values(DbBackend::Postgres, sql, values);
    let rows = connection
        .query_all_raw(statement)
        .await
        .map_err(classify)?;
    let row = rows.first().and_then(QueryResult::try_as_pg_row);
    read(row).map_err(unreadable)?.receipts(jobs)
}

fn convert(value: Value<'_>) -> sea_orm::Value {
    match value {
        Value::Boolean(value) => value.into(),
        Value::BigInt(value) => value.into(),
        Value::Text(value) => value.map(str::to_owned).into(),
        Value::Bytea(value) => value.into(),
        Value::SmallInts(values) => array(ArrayType::SmallInt, values, -1),
        Value::BigInts(values) => array(ArrayType::BigInt, values, -1),
        Value::Texts(values) => array(ArrayType::String, values, ""),
        Value::Byteas(values) => array(ArrayType::Bytes, values, &[]),
    }
}

/// SeaORM panics on a null in an array, so `null` is sent in its place.
fn array<T>(of: ArrayType, values: Vec<Option<T>>, null: T) -> sea_orm::Value
where
    T: Copy + Into<sea_orm::Value>,
{
    let values = values.into_iter().map(|value| value.unwrap_or(null).into());
    sea_orm::Value::Array(of, Some(Box::new(values.collect())))
}
