//! A job's whole payload or result, as a file.

use storage_core::JobId;

use super::job;
use crate::app::App;
use crate::http::{Params, Problem};
use crate::view::Payload;

/// The file's name, which has none of the user's text, and its bytes.
pub(crate) fn download(app: &App, params: &Params) -> Result<(String, Vec<u8>), Problem> {
    let id: JobId = params.require("id")?;
    let record = job::find(&app.store, id)?;
    let (part, content) = match params.text("part") {
        "" | "payload" => ("payload", Some(app.privacy.payload_of(&record))),
        "result" => ("result", app.privacy.result_of(&record)),
        _ => return Err(Problem::invalid("the part must be payload or result")),
    };
    match content {
        Some(Payload::Bytes(bytes)) => Ok((format!("{id}.{part}"), bytes.into_owned())),
        Some(Payload::Withheld(reason)) => Err(Problem::Forbidden(reason.trim_end_matches('.'))),
        None => Err(Problem::NotFound(format!("job {id} has no result"))),
    }
}
