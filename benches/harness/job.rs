//! The jobs that a queue is given.

use anyhow::{Context, Result, ensure};

use crate::shape::Labels;
use crate::task::Task;

/// A job to put.
#[derive(Clone, Debug)]
pub struct Job {
    /// An index of [`KINDS`](crate::KINDS).
    pub kind: usize,
    /// `None` for a plain job.
    pub labels: Option<Labels>,
    /// 98 digits, which are 100 bytes as JSON, or a line of the task's file.
    pub payload: String,
}

impl Job {
    pub(crate) fn plain(payload: String) -> Self {
        Self {
            kind: 0,
            labels: None,
            payload,
        }
    }

    /// The payload and the labels, for a queue that has no other place for labels.
    pub fn into_envelope(self) -> Result<String> {
        let body = as_json(self.payload)?;
        Ok(match self.labels {
            Some(labels) => format!(r#"{{"labels":{},"body":{body}}}"#, labels.to_json()),
            None => body,
        })
    }
}

/// `payload` for a queue that takes JSON. An object stays as it is, so that no peer pays for
/// escaping it.
pub fn as_json(payload: String) -> Result<String> {
    if payload.starts_with('{') {
        return Ok(payload);
    }
    Ok(serde_json::to_string(&payload)?)
}

/// The jobs of `task`.
pub fn jobs(task: &Task) -> Result<Vec<Job>> {
    let job = |(number, payload)| Job {
        kind: task.shape.kind(number),
        labels: task.shape.labels(number),
        payload,
    };
    Ok(payloads(task)?.into_iter().enumerate().map(job).collect())
}

fn payloads(task: &Task) -> Result<Vec<String>> {
    let Some(path) = &task.payloads else {
        return Ok((0..task.jobs).map(|job| format!("{job:098}")).collect());
    };
    let text = std::fs::read_to_string(path).with_context(|| path.display().to_string())?;
    let lines = text.lines().filter(|line| !line.trim().is_empty());
    let payloads: Vec<_> = lines.cycle().take(task.jobs).map(String::from).collect();
    ensure!(!payloads.is_empty(), "{} is empty", path.display());
    Ok(payloads)
}
