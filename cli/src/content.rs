//! What a job carries, as commands and listings get it.

use storage_core::{Delivery, Job};

/// A job, unwrapped if it is a fan-out delivery: nobody outside should have to read that encoding.
pub(crate) struct Content<'a> {
    pub(crate) job: &'a Job,
    pub(crate) delivery: Option<Delivery>,
}

impl<'a> Content<'a> {
    pub(crate) fn of(job: &'a Job) -> Self {
        let delivery = Delivery::from_job(job).ok();
        Self { job, delivery }
    }

    /// A job that waits for its step has yet to join its key.
    pub(crate) fn ordering_key(&self) -> Option<&'a str> {
        let joined = self.job.ordering_key.as_ref().map(AsRef::as_ref);
        joined.or_else(|| self.job.member()?.ordering_key)
    }

    /// The bytes that were put, or published.
    pub(crate) fn payload(&self) -> &[u8] {
        match &self.delivery {
            Some(delivery) => &delivery.event.payload,
            None => &self.job.payload,
        }
    }
}
