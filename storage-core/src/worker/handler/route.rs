//! Which jobs a handler takes, in what form, and under what policy.

use std::ops::Deref;
use std::time::Duration;

use crate::fanout::codec::delivery_kind;
use crate::worker::backoff::Backoff;
use crate::worker::context::Context;
use crate::worker::failure::Failure;
use crate::worker::settings::{OnDeath, Selector};
use crate::{BoxError, Delivery, IntoKind, IntoNames, Kind, Names, Result};

/// A job's raw bytes.
#[derive(Clone, Debug)]
pub struct Payload(Context);

impl Context {
    /// The job's raw bytes, as a handler of [`Route::raw`] is given them.
    pub fn payload(&self) -> Payload {
        Payload(self.clone())
    }
}

impl Deref for Payload {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0.job().payload
    }
}

impl AsRef<[u8]> for Payload {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

pub(crate) type Decode<I> = fn(&Context) -> Result<I, BoxError>;

/// What the handler is given for the job of `context`.
pub(super) fn input<I>(decode: Decode<I>, context: &Context) -> Result<I, Failure> {
    decode(context).map_err(|error| Failure::undecodable(&error))
}

/// What a route sets for its own jobs; the rest comes from the worker.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Overrides {
    pub(crate) timeout: Option<Duration>,
    pub(crate) max_attempts: Option<u32>,
    pub(crate) backoff: Option<Backoff>,
    pub(crate) concurrency: Option<usize>,
    pub(crate) on_death: OnDeath,
}

/// The jobs that a handler takes, each handed to it as an `I`. A job that does not decode into one
/// becomes a dead letter without running.
#[derive(Debug)]
#[must_use]
pub struct Route<I> {
    pub(crate) selector: Result<Selector>,
    pub(crate) decode: Decode<I>,
    pub(crate) overrides: Overrides,
}

impl Route<Payload> {
    /// Jobs of `kind`, as raw bytes. A bare name or `(name, version)` means the same.
    pub fn raw(kind: impl IntoKind) -> Self {
        Self::new(kind.into_kind(), |context| Ok(context.payload()))
    }

    /// Jobs of every version of a name, or of every name with a prefix, such as `"order.*"`, as raw
    /// bytes. Of one worker's routes the most specific takes a job: an exact kind, then a name,
    /// then the longest prefix.
    ///
    /// The worker looks for new names and versions once in each
    /// [`poll`](crate::worker::WorkerBuilder::poll) interval, and before its run ends by itself. It
    /// takes up to [`FOUND_KINDS`](crate::limits::FOUND_KINDS) at a time. Each call of a batch
    /// handler has jobs of one kind.
    ///
    /// ```
    /// use storage_core::prelude::*;
    /// use storage_core::worker::{Route, Worker};
    /// # let store = storage_memory::MemoryStore::new();
    ///
    /// store.put(NewJob::new("order.placed", "17"))?;
    /// store.put(NewJob::new(("order.paid", 2), "17"))?;
    /// store.put(NewJob::new("email.send", "ada@example.com"))?;
    ///
    /// let worker = Worker::builder(store).handle(Route::matching("order.*"), |_, context| {
    ///     println!("{}", context.job().kind);
    ///     Ok(())
    /// });
    /// assert_eq!(worker.build()?.run_due()?.done, 2);
    /// # Ok::<(), storage_core::Error>(())
    /// ```
    #[doc(alias("prefix", "wildcard"))]
    pub fn matching(names: impl IntoNames) -> Self {
        let selector = names.into_names().and_then(select);
        Self::selecting(selector, |context| Ok(context.payload()))
    }
}

fn select(names: Names) -> Result<Selector> {
    if names.is_prefix() {
        return Ok(Selector::Prefix(names));
    }
    Kind::new(names.text(), 1)?.unreserved()?;
    Ok(Selector::Name(names))
}

impl Route<Delivery> {
    /// Deliveries to targets of `target_kind`, of events with this topic and schema version.
    pub fn deliveries(target_kind: &str, topic: &str, version: u32) -> Self {
        let kind = delivery_kind(target_kind, topic, version);
        Self::new(kind, |context| Ok(Delivery::from_job(context.job())?))
    }
}

#[cfg(feature = "serde")]
impl<I: crate::TypedJob> Route<I> {
    pub(crate) fn typed() -> Self {
        let kind = Kind::new(I::NAME, I::VERSION);
        Self::new(kind, |context| {
            Ok(serde_json::from_slice(&context.job().payload)?)
        })
    }
}

impl<I> Route<I> {
    fn new(kind: Result<Kind>, decode: Decode<I>) -> Self {
        Self::selecting(kind.and_then(Kind::unreserved).map(Selector::Kind), decode)
    }

    fn selecting(selector: Result<Selector>, decode: Decode<I>) -> Self {
        Self {
            selector,
            decode,
            overrides: Overrides::default(),
        }
    }

    /// Replaces the worker's [`timeout`](crate::worker::WorkerBuilder::timeout) for this route.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.overrides.timeout = Some(timeout);
        self
    }

    /// Replaces the worker's [`max_attempts`](crate::worker::WorkerBuilder::max_attempts).
    pub fn max_attempts(mut self, attempts: u32) -> Self {
        self.overrides.max_attempts = Some(attempts);
        self
    }

    /// Replaces the worker's [`backoff`](crate::worker::WorkerBuilder::backoff).
    pub fn backoff(mut self, backoff: Backoff) -> Self {
        self.overrides.backoff = Some(backoff);
        self
    }

    /// Lets this route take at most `calls` of the worker's slots.
    pub fn concurrency(mut self, calls: usize) -> Self {
        self.overrides.concurrency = Some(calls);
        self
    }

    /// A job with an ordering key that would become a dead letter is [stopped](crate::Blocker::Stopped)
    /// instead, so that no later job of its key runs before it. A job that expires still dies.
    ///
    /// It stays, with its error, until an operator [runs](crate::Outbox::run_now) or
    /// [cancels](crate::Outbox::cancel) it. Observers hear of it as a retry at
    /// [`Timestamp::MAX`](crate::Timestamp::MAX). On format 1, or on a backend with no
    /// [editor](crate::Store::edit), the run ends with an error.
    pub fn hold_key(mut self) -> Self {
        self.overrides.on_death = OnDeath::HoldKey;
        self
    }
}

/// A [`Route`], or a kind that stands for [`Route::raw`].
pub trait IntoRoute {
    /// What the handler is given.
    type Input: Send + 'static;

    /// The route.
    fn into_route(self) -> Route<Self::Input>;
}

impl<I: Send + 'static> IntoRoute for Route<I> {
    type Input = I;

    fn into_route(self) -> Self {
        self
    }
}

impl<K: IntoKind> IntoRoute for K {
    type Input = Payload;

    fn into_route(self) -> Route<Payload> {
        Route::raw(self)
    }
}
