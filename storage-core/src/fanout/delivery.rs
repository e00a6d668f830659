//! What a delivery's handler sees.

use super::codec::{self, Envelope};
use crate::encoding::Decoder;
use crate::{DeliveryId, Error, Job, Key, Result, Target, Timestamp};

/// One event, for one of its targets.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Delivery {
    /// The same on every attempt. A recipient that remembers it has each effect once.
    pub id: DeliveryId,
    /// The event.
    pub event: PublishedEvent,
    /// The target, with its snapshot, and the group that it or its event named.
    pub target: Target,
}

/// An event as its targets get it. Its headers are those of the job.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PublishedEvent {
    /// The id that it was published under.
    pub id: String,
    /// Its topic.
    pub topic: String,
    /// The payload's schema version.
    pub version: u32,
    /// When it happened.
    pub occurred_at: Timestamp,
    /// The payload.
    pub payload: Vec<u8>,
}

impl Delivery {
    /// Reads a job that dispatch made.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Invalid`](crate::ErrorKind::Invalid) for any other job.
    pub fn from_job(job: &Job) -> Result<Self> {
        Self::decode(job).ok_or_else(|| {
            Error::invalid(format!(
                "job {} is not a fan-out delivery; publish an event",
                job.id
            ))
        })
    }

    fn decode(job: &Job) -> Option<Self> {
        let mut input = Decoder(&job.payload);
        let (event, mut target) = (Envelope::read(&mut input)?, codec::read_target(&mut input)?);
        let kind = codec::delivery_kind(&target.kind, event.topic, event.version).ok()?;
        if !input.is_empty() || kind != job.kind {
            return None;
        }
        let group = job.group.as_ref().map(Key::to_string);
        target.group = group.filter(|group| *group != codec::default_group(&target));
        Some(Self {
            id: codec::delivery_id(event.id, &target),
            event: PublishedEvent {
                id: event.id.to_owned(),
                topic: event.topic.to_owned(),
                version: event.version,
                occurred_at: event.occurred_at?,
                payload: event.payload.to_vec(),
            },
            target,
        })
    }
}
