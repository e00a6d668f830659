//! What the broker says about its streams.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_nats::jetstream::Context;
use async_nats::jetstream::context::GetStreamByNameErrorKind;
use storage_core::__private::lock;
use tokio::sync::OnceCell;
use tokio::time::{Instant, timeout};

/// A whole batch fails at once, and one question about its subject is enough.
const ANSWER_LIFE: Duration = Duration::from_secs(1);

/// The stream of a subject.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stream {
    /// The broker is up, and has none.
    Missing,
    /// It can hold this many bytes in all.
    Limited(usize),
    /// It has no such limit, or the broker does not say.
    Other,
}

#[derive(Debug)]
struct Question {
    asked_at: Instant,
    answer: OnceCell<Stream>,
}

#[derive(Debug)]
pub(super) struct Streams {
    context: Context,
    /// By subject.
    questions: Mutex<HashMap<String, Arc<Question>>>,
    /// The streams whose duplicate windows have been checked.
    checked: Mutex<HashSet<String>>,
}

impl Streams {
    pub(super) fn new(context: Context) -> Self {
        Self {
            context,
            questions: Mutex::default(),
            checked: Mutex::default(),
        }
    }

    pub(super) async fn of(&self, subject: &str, patience: Duration) -> Stream {
        let question = self.question(subject);
        let ask = || async {
            timeout(patience, self.ask(subject))
                .await
                .unwrap_or(Stream::Other)
        };
        let answer = timeout(patience, question.answer.get_or_init(ask)).await;
        answer.copied().unwrap_or(Stream::Other)
    }

    fn question(&self, subject: &str) -> Arc<Question> {
        let is_fresh = |question: &Question| question.asked_at.elapsed() < ANSWER_LIFE;
        let mut questions = lock(&self.questions);
        if let Some(question) = questions.get(subject).filter(|it| is_fresh(it)) {
            return Arc::clone(question);
        }
        if questions.len() == questions.capacity() {
            questions.retain(|_, question| is_fresh(question));
        }
        let question = Arc::new(Question {
            asked_at: Instant::now(),
            answer: OnceCell::new(),
        });
        questions.insert(subject.to_owned(), Arc::clone(&question));
        question
    }

    async fn ask(&self, subject: &str) -> Stream {
        let name = match self.context.stream_by_subject(subject).await {
            Ok(name) => name,
            Err(error) if error.kind() == GetStreamByNameErrorKind::NotFound => {
                return Stream::Missing;
            }
            Err(_) => return Stream::Other,
        };
        let Ok(stream) = self.context.get_stream(name).await else {
            return Stream::Other;
        };
        match usize::try_from(stream.cached_info().config.max_bytes) {
            Ok(0) | Err(_) => Stream::Other,
            Ok(bytes) => Stream::Limited(bytes),
        }
    }

    /// True once for each stream.
    pub(super) fn is_unchecked(&self, stream: &str) -> bool {
        let mut checked = lock(&self.checked);
        !checked.contains(stream) && checked.insert(stream.to_owned())
    }

    /// A crashed relay's messages are sent again after up to one lease, and it may take another for
    /// a relay to get to them.
    pub(super) async fn check_window(&self, stream: String, lease: Duration, patience: Duration) {
        let Ok(Ok(found)) = timeout(patience, self.context.get_stream(&stream)).await else {
            return tracing::warn!(stream, "cannot read the stream's duplicate window");
        };
        let window = found.cached_info().config.duplicate_window;
        if window < lease.saturating_mul(2) {
            tracing::warn!(
                stream,
                ?window,
                ?lease,
                "the stream's duplicate window is shorter than two leases, so a crash can store \
                 a message twice; lengthen the window, or shorten the lease"
            );
        }
    }
}
