//! One call of a handler, from its start to its verdicts.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Instant;

use tracing::Span;

use super::desk::Unsaved;
use super::{Engine, Guard};
use crate::worker::handler::{Ending, Runner};
use crate::worker::{Cancellation, Context, Failure, Outcome};
use crate::{ErrorKind, Verdict};

/// One job, or the jobs of a batch, in one slot.
#[derive(Clone)]
pub(super) struct Call {
    pub(super) id: u64,
    pub(super) lane: usize,
    pub(super) started: Instant,
    /// Never empty.
    pub(super) attempts: Arc<[Context]>,
}

impl Call {
    pub(super) fn deadline(&self) -> Instant {
        self.attempts[0].deadline()
    }

    pub(super) fn fail_all(&self, failure: Failure) -> Vec<Ending> {
        vec![Ending::Failed(failure); self.attempts.len()]
    }
}

/// How a call ended, with the span of each attempt.
pub(super) struct Endings {
    pub(super) spans: Vec<Span>,
    pub(super) endings: Vec<Ending>,
}

impl Engine {
    /// A span for each attempt, and the one that the handler runs in.
    pub(super) fn spans(&self, call: &Call) -> (Vec<Span>, Span) {
        let open = |attempt: &Context| {
            let job = attempt.job();
            let span = tracing::info_span!(
                parent: None,
                "job",
                id = %job.id,
                name = job.kind.name().as_str(),
                schema_version = job.kind.version(),
                attempt = attempt.attempt(),
            );
            self.plan.span_hook.iter().for_each(|hook| hook(job, &span));
            span
        };
        let spans: Vec<_> = call.attempts.iter().map(open).collect();
        if let [only] = &spans[..] {
            let only = only.clone();
            return (spans, only);
        }
        let batch = tracing::info_span!(parent: None, "batch", jobs = spans.len());
        for span in &spans {
            batch.follows_from(span);
        }
        (spans, batch)
    }

    /// Runs a blocking handler on this thread.
    pub(super) fn run_blocking(&self, call: &Call) -> Endings {
        let (spans, span) = self.spans(call);
        let run = || match &self.plan.lanes[call.lane].runner {
            Runner::Blocking(run) => span.in_scope(|| run(&call.attempts)),
            #[cfg(feature = "tokio")]
            Runner::Async(_) => call.fail_all("an async handler needs a runtime".into()),
        };
        let panicked = |panic: Box<_>| call.fail_all(Failure::panicked(&*panic));
        Endings {
            spans,
            endings: catch_unwind(AssertUnwindSafe(run)).unwrap_or_else(panicked),
        }
    }

    /// Judges each ending, frees the slot, and returns the lock that was taken to do so.
    pub(super) fn finish(&self, call: Call, Endings { spans, endings }: Endings) -> Guard<'_> {
        let (lane, now) = (&self.plan.lanes[call.lane], Instant::now());
        let ran_for = Some(now - call.started);
        let mut committed = 0;
        let mut unsaved = Vec::with_capacity(endings.len());
        for ((attempt, ending), span) in call.attempts.iter().zip(endings).zip(spans) {
            let judge = |failure: Failure| {
                span.in_scope(|| failure.verdict(attempt.attempt(), &lane.policy))
            };
            let mut maybe_saved = None;
            let verdict = match (ending, attempt.conclude()) {
                (Ending::Committed, _) => {
                    let outcome = Outcome {
                        job: attempt.id(),
                        kind: &lane.kind,
                        verdict: &Verdict::Done,
                        ran_for,
                    };
                    self.plan.observe(|observer| observer.settled(&outcome));
                    committed += 1;
                    continue;
                }
                (_, Some(Cancellation::LeaseLost | Cancellation::Stopped)) => continue,
                (Ending::StoreFailed(error), _) => {
                    span.in_scope(|| self.report(&error));
                    maybe_saved =
                        (error.kind() == ErrorKind::CommitUnknown).then_some(Verdict::Done);
                    Verdict::Defer(lane.policy.backoff.delay(1).into())
                }
                (_, Some(Cancellation::TimedOut)) => judge(Failure::timed_out(&lane.policy)),
                (Ending::Failed(failure), None) => judge(failure),
                (Ending::Done, None) => Verdict::Done,
            };
            unsaved.push(Unsaved {
                maybe_saved,
                ..Unsaved::new(call.lane, attempt.lease().settle(verdict), ran_for)
            });
        }

        let mut state = self.lock();
        state.report.done += committed;
        if state.desk.end_call(&call) {
            // There is a free slot, and perhaps a freed ordering key or a follow-up job.
            state.starved = false;
            state.desk.record(&call, unsaved, now);
        }
        state
    }
}
