//! Running one call of a handler.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use tracing::Span;

use super::engine::{Engine, Guard, Shared};
use crate::worker::call::{Call, Ending, LeaseProof, PerJob, Start};
use crate::worker::context::Context;
use crate::worker::failure::Failure;
use crate::worker::handler::{Permits, Runner};
use crate::worker::note::Note;
use crate::{Lease, LeaseTtl, WorkerIdentity};

/// How each job of a call ended, and the span of each attempt if the handler started.
#[derive(Debug)]
pub(crate) struct Endings {
    pub(super) spans: PerJob<Span>,
    pub(super) endings: PerJob<Ending>,
}

impl Endings {
    pub(crate) fn interrupted(call: &Call) -> Self {
        Self {
            spans: PerJob::new(),
            endings: call.all(Ending::Interrupted),
        }
    }
}

impl Shared {
    /// Asks whether the handler of `call` may start, and if so gives its attempts their deadline.
    pub(super) fn start_call(&mut self, call: &Call, proof: LeaseProof, now: Instant) -> Start {
        let start = self.machine.on_call_starting(call, proof, now);
        if let Start::Now { deadline } = start {
            for attempt in call.attempts.iter() {
                attempt.set_deadline(deadline);
            }
        }
        start
    }
}

impl Engine {
    /// Asks whether the handler of `call` may start now, and if so returns its deadline.
    pub(crate) fn start(&self, call: &Call) -> Option<Instant> {
        match self.ask_to_start(call, LeaseProof::None) {
            Start::Now { deadline } => Some(deadline),
            Start::ExtendFirst(_) | Start::TooLate | Start::Refused => None,
        }
    }

    fn ask_to_start(&self, call: &Call, proof: LeaseProof) -> Start {
        let (mut shared, now) = (self.lock(), self.now());
        let start = shared.start_call(call, proof, now);
        self.wake_threads(&mut shared, now);
        start
    }

    /// Starts a blocking handler if it may, and runs it on this thread.
    pub(super) fn run_blocking(&self, call: &Call) -> Endings {
        let starts_itself = matches!(self.runners[call.route], Runner::Transactional(_));
        if starts_itself || self.start(call).is_some() {
            self.invoke(call)
        } else {
            Endings::interrupted(call)
        }
    }

    /// Runs a blocking handler that has started, or a transactional one, which asks for itself.
    pub(crate) fn invoke(&self, call: &Call) -> Endings {
        self.in_spans(call, || match &self.runners[call.route] {
            Runner::Blocking(run) => run(&call.attempts),
            Runner::Transactional(run) => [run(&call.attempts[0], &Asker(self, call))].into(),
            #[cfg(feature = "tokio")]
            Runner::Async(_) => call.all(Ending::Failed("an async handler needs a runtime".into())),
        })
    }

    /// Runs `handler` in the span of `call`, and makes a failure of its panic.
    pub(crate) fn in_spans(
        &self,
        call: &Call,
        handler: impl FnOnce() -> PerJob<Ending>,
    ) -> Endings {
        let (spans, span) = self.spans(call);
        let endings = catch_unwind(AssertUnwindSafe(|| span.in_scope(handler)))
            .unwrap_or_else(|panic| call.all(Ending::CallFailed(Failure::panicked(&*panic))));
        Endings { spans, endings }
    }

    /// A span for each attempt, and the one that the handler runs in.
    pub(super) fn spans(&self, call: &Call) -> (PerJob<Span>, Span) {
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
            if let Some(hook) = &self.span_hook {
                hook(job, &span);
            }
            span
        };
        if let [only] = &call.attempts[..] {
            let span = open(only);
            return ([span.clone()].into(), span);
        }
        let spans: PerJob<_> = call.attempts.iter().map(open).collect();
        let batch = tracing::info_span!(parent: None, "batch", jobs = spans.len());
        for span in &spans {
            batch.follows_from(span);
        }
        (spans, batch)
    }

    /// Tells the machine how `call` ended, and returns the lock that was taken to do so.
    pub(crate) fn end_call(&self, call: &Call, Endings { spans, endings }: Endings) -> Guard<'_> {
        // Before the lock, whose wait is not the handler's time.
        let now = self.now();
        let mut shared = self.lock();
        shared.machine.on_call_ended(call, endings, now);
        self.deliver_in_spans(shared, |job| {
            let mut jobs = call.attempts.iter().map(Context::id);
            spans.get(jobs.position(|own| own == job)?)
        })
    }
}

/// Puts the questions of a transactional call to the machine.
struct Asker<'a>(&'a Engine, &'a Call);

impl Permits for Asker<'_> {
    fn start(&self, proof: LeaseProof) -> Start {
        self.0.ask_to_start(self.1, proof)
    }

    fn commit(&self) -> Vec<Lease> {
        let now = self.0.now();
        self.0.lock().machine.on_call_committing(self.1, now)
    }

    fn note(&self) -> Option<Note> {
        let now = self.0.now();
        self.0.lock().machine.note_for_commit(self.1, now)
    }

    fn worker(&self) -> &WorkerIdentity {
        &self.0.settings.identity
    }

    fn frees_shared_slot(&self) -> bool {
        self.0.lock().machine.frees_shared_slot(self.1)
    }

    fn lease_ttl(&self) -> LeaseTtl {
        self.0.settings.lease
    }

    fn timeout(&self) -> Duration {
        self.0.settings.routes[self.1.route].policy.timeout
    }
}
