//! Why a job is blocked, in words.

use storage_core::Blocker;

use super::text::{names, preview};

/// For a column of a table.
pub(super) fn brief(blocker: &Blocker) -> String {
    match blocker {
        Blocker::Steps(steps) if !steps.is_empty() => preview(format!("steps: {}", names(steps))),
        other => other.as_str().replace('_', " "),
    }
}

/// For a job that is shown alone.
pub(super) fn field(blocker: &Blocker) -> (&'static str, String) {
    ("blocked", format!("it {}", explain(blocker)))
}

/// The rest of a sentence that starts with the job.
pub(crate) fn explain(blocker: &Blocker) -> String {
    match blocker {
        Blocker::OrderingKey => "waits for an older job with its ordering key".to_owned(),
        Blocker::Steps(steps) => match &steps[..] {
            [] => "waits for a worker to begin its step".to_owned(),
            [step] => format!("waits for the step {step}"),
            steps => format!("waits for the steps {}", names(steps)),
        },
        Blocker::Stopped => {
            "is stopped, and holds its ordering key until `outbox run-now` or `outbox cancel`"
                .to_owned()
        }
        other => format!("waits for {}", other.as_str()),
    }
}
