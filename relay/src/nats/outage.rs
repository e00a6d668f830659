//! Saying that the broker is out, without a line for every job.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::sync::lock;

const REPORT_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Debug, Default)]
pub(super) struct OutageLog {
    reported_at: Mutex<Option<Instant>>,
}

impl OutageLog {
    pub(super) fn report(&self, subject: &str, cause: &str) {
        let mut reported_at = lock(&self.reported_at);
        if reported_at.is_none_or(|time| time.elapsed() >= REPORT_INTERVAL) {
            *reported_at = Some(Instant::now());
            drop(reported_at);
            tracing::warn!(
                subject,
                cause,
                "NATS takes no messages; jobs wait, and keep their attempts"
            );
        }
    }
}
