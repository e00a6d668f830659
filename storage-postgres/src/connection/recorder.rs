//! Remembering a connection's latest failure, whoever ran the statement.

use diesel::connection::{Instrumentation, InstrumentationEvent, get_default_instrumentation};
use diesel::{Connection, PgConnection};
use storage_core::{Error, ErrorKind};

use crate::error::{kind_of, sqlstate};

struct Recorder {
    last: Option<(ErrorKind, String)>,
    next: Option<Box<dyn Instrumentation>>,
}

impl Instrumentation for Recorder {
    fn on_connection_event(&mut self, event: InstrumentationEvent<'_>) {
        if let InstrumentationEvent::FinishQuery {
            error: Some(error), ..
        } = &event
        {
            let kind = match sqlstate(error).as_deref() {
                // A statement that is too slow will be so again: the store is not to blame.
                Some("57014") => ErrorKind::Other,
                _ => kind_of(error),
            };
            self.last = Some((kind, error.to_string()));
        }
        self.next.on_connection_event(event);
    }
}

/// Makes [`last_failure`] work on `connection`. The application's default instrumentation still
/// runs.
pub(super) fn record_failures(connection: &mut PgConnection) {
    connection.set_instrumentation(Recorder {
        last: None,
        next: get_default_instrumentation(),
    });
}

/// The latest failure on a connection that records them.
pub(super) fn last_failure(connection: &mut PgConnection) -> Option<Error> {
    let recorder = connection.instrumentation().downcast_ref::<Recorder>()?;
    let (kind, message) = recorder.last.clone()?;
    Some(Error::classified(kind, message))
}
