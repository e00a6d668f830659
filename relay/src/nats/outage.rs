//! What a sink does while the broker takes no messages.

use std::collections::HashMap;
use std::fmt;
use std::sync::Mutex;
use std::time::Duration;

use storage_core::__private::lock;
use storage_core::Job;
use storage_core::worker::Failure;
use tokio::time::Instant;

const PAUSE: Duration = Duration::from_secs(1);
const REPORT_INTERVAL: Duration = Duration::from_secs(10);

/// Why a message was not stored, where that is no fault of its own.
#[derive(Debug)]
pub(super) enum Outage {
    NoConnection,
    /// The broker has answered, with this reason.
    Refusal(String),
    Silence,
}

impl Outage {
    /// The job keeps its attempt, and its place in line. The broker may have stored it, and behind
    /// a long queue its repeat would miss the duplicate window.
    pub(super) fn failure(&self, job: &Job) -> Failure {
        match self {
            // The wait for a connection has set the pace.
            Self::NoConnection => Failure::defer(job.due),
            Self::Refusal(_) | Self::Silence => Failure::defer(job.due).pause_here(PAUSE),
        }
    }
}

impl fmt::Display for Outage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::NoConnection => "there is no connection",
            Self::Refusal(reason) => reason,
            Self::Silence => "it did not answer in time",
        })
    }
}

/// The client keeps a little memory for each message that is never answered. So of a subject that
/// has met silence, one message is tried at a time.
#[derive(Debug, Default)]
pub(super) struct Outages(Mutex<State>);

#[derive(Debug, Default)]
struct State {
    /// When each silent subject may next be tried.
    next_try: HashMap<String, Instant>,
    reported_at: Option<Instant>,
}

impl Outages {
    /// Whether to try a message of `subject`, which will have its answer by `deadline`.
    pub(super) fn may_try(&self, subject: &str, deadline: Instant) -> bool {
        match lock(&self.0).next_try.get_mut(subject) {
            Some(next_try) if Instant::now() < *next_try => return false,
            Some(next_try) => *next_try = deadline,
            None => {}
        }
        true
    }

    pub(super) fn end_silence(&self, subject: &str) {
        lock(&self.0).next_try.remove(subject);
    }

    /// Notes that `job` has met `outage`, and now and then says so.
    pub(super) fn met(&self, job: &Job, outage: &Outage) {
        let (subject, now, mut state) = (job.kind.name().as_str(), Instant::now(), lock(&self.0));
        match outage {
            Outage::Silence => state.next_try.insert(subject.to_owned(), now),
            Outage::NoConnection | Outage::Refusal(_) => state.next_try.remove(subject),
        };
        if state
            .reported_at
            .is_none_or(|time| time + REPORT_INTERVAL <= now)
        {
            state.reported_at = Some(now);
            drop(state);
            tracing::warn!(
                subject,
                job = %job.id,
                cause = outage.to_string(),
                "NATS takes no messages; jobs wait, and keep their attempts"
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use storage_core::{JobId, Kind, Timestamp};

    use super::*;

    #[test]
    fn one_message_of_a_silent_subject_is_tried_at_a_time() {
        let (outages, later) = (Outages::default(), Instant::now() + 3600 * PAUSE);
        let job = Job::new(
            JobId::from_u128(1),
            Kind::new("a", 1).unwrap(),
            Vec::new(),
            Timestamp::MIN,
        );
        let tries = |subject| [(); 2].map(|()| outages.may_try(subject, later));
        outages.met(&job, &Outage::Silence);
        assert_eq!([tries("a"), tries("b")], [[true, false], [true, true]]);
        outages.met(&job, &Outage::Refusal("it is full".to_owned()));
        assert_eq!(tries("a"), [true, true]);
    }
}
