//! A job, as a sink sees it.

use std::fmt;

use storage_core::__private::DELIVERY_PREFIX;
use storage_core::worker::Context;
use storage_core::{Delivery, Headers, Key};

/// One attempt to pass on a job or a fan-out delivery.
#[derive(Clone)]
pub struct Message {
    id: String,
    context: Context,
    delivery: Option<Box<Delivery>>,
}

impl Message {
    /// The message for an attempt. To test a sink, make the context with
    /// [`TestContext`](storage_core::worker::TestContext).
    pub fn new(context: Context) -> Self {
        let job = context.job();
        let delivery = if job.kind.name().as_str().starts_with(DELIVERY_PREFIX) {
            Delivery::from_job(job).ok().map(Box::new)
        } else {
            None
        };
        let id = match &delivery {
            Some(delivery) => delivery.id.to_string(),
            None if job.coalescing_key().is_some() => {
                format!("{}-{:016x}", job.id, fastrand::u64(..))
            }
            None => job.id.to_string(),
        };
        Self {
            id,
            context,
            delivery,
        }
    }

    /// The delivery's id, or else the job's. It is the same on every attempt and after a replay, so
    /// a receiver that remembers it has each effect once.
    ///
    /// A job with a coalescing key can take in a later put between two attempts, and a receiver
    /// would drop that as a repeat. So such a job's id gets a new suffix for each attempt.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The job's name. That of a delivery is `fanout.<target kind>.<topic>`.
    pub fn name(&self) -> &str {
        self.context.job().kind.name().as_str()
    }

    /// The schema version of the payload.
    pub fn version(&self) -> u32 {
        self.context.job().kind.version()
    }

    /// The job's ordering key.
    pub fn key(&self) -> Option<&str> {
        self.context.job().ordering_key.as_ref().map(Key::as_str)
    }

    /// The job's headers, such as its trace context. Their names and values may be any text.
    pub fn headers(&self) -> &Headers {
        self.context.headers()
    }

    /// The job's payload, or that of a delivery's event.
    pub fn payload(&self) -> &[u8] {
        match &self.delivery {
            Some(delivery) => &delivery.event.payload,
            None => &self.context.job().payload,
        }
    }

    /// The event and its target, if the job is a fan-out delivery.
    pub fn delivery(&self) -> Option<&Delivery> {
        self.delivery.as_deref()
    }

    /// The attempt, with its deadline and the whole job.
    pub fn context(&self) -> &Context {
        &self.context
    }

    /// The payload, without a copy.
    #[cfg(any(feature = "http", feature = "nats"))]
    pub(crate) fn into_payload(self) -> bytes::Bytes {
        match self.delivery {
            Some(delivery) => delivery.event.payload.into(),
            None => bytes::Bytes::from_owner(self.context.payload()),
        }
    }
}

/// It leaves out the payload, which for a delivery has the target's secret.
impl fmt::Debug for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Message")
            .field("id", &self.id)
            .field("name", &self.name())
            .finish_non_exhaustive()
    }
}
