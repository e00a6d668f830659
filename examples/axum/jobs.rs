//! Telling a client what has become of its job. A real service would check first that it is theirs.

use std::time::Duration;

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use outbox::prelude::*;
use outbox::{JobId, JobRecord, SqliteStore, Waited};
use serde_json::{Value, json};

/// Shorter than a proxy would wait.
const LONGEST_WAIT: Duration = Duration::from_secs(20);

type Answer = Result<(StatusCode, Json<Value>), StatusCode>;

pub(crate) async fn show(State(store): State<SqliteStore>, Path(id): Path<String>) -> Answer {
    let id = parse(&id)?;
    let record = store.call_async(move |store| store.find_job(id)).await;
    describe(record.map_err(failed)?.ok_or(StatusCode::NOT_FOUND)?)
}

pub(crate) async fn await_result(
    State(store): State<SqliteStore>,
    Path(id): Path<String>,
) -> Answer {
    match store
        .wait_for_async(parse(&id)?, LONGEST_WAIT)
        .await
        .map_err(failed)?
    {
        Waited::Ended(record) | Waited::TimedOut(record) => describe(record),
        _ => Err(StatusCode::NOT_FOUND),
    }
}

/// 202 with the progress until the job has ended, and then 200.
fn describe(record: JobRecord) -> Answer {
    if let Some(outcome) = record.outcome() {
        let result: Option<Value> = record.result_as().map_err(failed)?;
        let body = json!({ "outcome": outcome.as_str(), "result": result });
        return Ok((StatusCode::OK, Json(body)));
    }
    let progress =
        (record.progress).map(|it| json!({ "step": it.count, "of": it.total, "text": it.text }));
    Ok((StatusCode::ACCEPTED, Json(json!({ "progress": progress }))))
}

fn parse(id: &str) -> Result<JobId, StatusCode> {
    id.parse().map_err(|_| StatusCode::NOT_FOUND)
}

fn failed(error: outbox::Error) -> StatusCode {
    tracing::error!(%error, "a job could not be read");
    StatusCode::INTERNAL_SERVER_ERROR
}
