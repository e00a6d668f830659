//! SeaORM on SQLite.

use std::borrow::Cow;

use sea_orm::{ConnectionTrait, DbBackend, QueryResult};
use sqlx::FromRow;
use storage_core::backend::CheckedJob;
use storage_core::{Receipt, Result};

use super::{classify, unreadable};
use crate::Producer;
use crate::statements::sqlite::put::{Put, Row, Statement, Value};

pub(super) async fn store(
    connection: &impl ConnectionTrait,
    producer: &Producer,
    jobs: &[CheckedJob],
    pages: &[Vec<u8>],
) -> Result<Vec<Receipt>> {
    let put = Put::new(jobs, pages)?;
    if let Some(direct) = put.direct(producer) {
        let done = connection
            .execute_raw(convert(direct))
            .await
            .map_err(classify)?;
        if done.rows_affected() == 1 {
            return Ok(put.direct_receipts(done.last_insert_id().cast_signed()));
        }
    }
    let general = convert(put.general(producer));
    let rows = connection.query_all_raw(general).await.map_err(classify)?;
    let rows = rows.iter().filter_map(QueryResult::try_as_sqlite_row);
    let rows: sqlx::Result<_> = rows.map(Row::from_row).collect();
    put.receipts(rows.map_err(unreadable)?)
}

fn convert(Statement { sql, values }: Statement<'_>) -> sea_orm::Statement {
    let values = values.into_iter().map(|value| match value {
        Value::Integer(number) => number.into(),
        Value::Text(text) => text.map(Cow::into_owned).into(),
        Value::Blob(bytes) => bytes.map(Cow::into_owned).into(),
    });
    sea_orm::Statement::from_sql_and_values(DbBackend::Sqlite, sql, values)
}
