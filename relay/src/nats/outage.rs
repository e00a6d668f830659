//! The subjects under which the broker takes no messages at present.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Duration;

use tokio::time::Instant;

use crate::sync::lock;

const REPORT_INTERVAL: Duration = Duration::from_secs(10);

/// In an outage, one message of a subject is tried at a time. The client keeps a little memory for
/// each that is never answered, and a broker that is in trouble needs no more load.
#[derive(Debug, Default)]
pub(super) struct Outages(Mutex<State>);

#[derive(Debug, Default)]
struct State {
    /// When each subject may next be tried.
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

    pub(super) fn was_answered(&self, subject: &str) {
        lock(&self.0).next_try.remove(subject);
    }

    /// A try has met an outage, and the next may be at `next_try`.
    pub(super) fn met(&self, subject: &str, cause: &str, next_try: Instant) {
        let mut state = lock(&self.0);
        state.next_try.insert(subject.to_owned(), next_try);
        if state
            .reported_at
            .is_none_or(|time| time.elapsed() >= REPORT_INTERVAL)
        {
            state.reported_at = Some(Instant::now());
            drop(state);
            tracing::warn!(
                subject,
                cause,
                "NATS takes no messages; jobs wait, and keep their attempts"
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_message_of_a_subject_is_tried_at_a_time_until_one_is_answered() {
        let (outages, now) = (Outages::default(), Instant::now());
        let tries =
            |subject| [(); 2].map(|()| outages.may_try(subject, now + Duration::from_secs(3600)));
        outages.met("a", "it is down", now);
        assert_eq!([tries("a"), tries("b")], [[true, false], [true, true]]);
        outages.was_answered("a");
        assert_eq!(tries("a"), [true, true]);
    }
}
