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

    /// The bytes that were put, or published.
    pub(crate) fn payload(&self) -> &[u8] {
        match &self.delivery {
            Some(delivery) => &delivery.event.payload,
            None => &self.job.payload,
        }
    }
}
