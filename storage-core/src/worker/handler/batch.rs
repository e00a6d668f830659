//! Matching a batch handler's results to its jobs.

use std::collections::HashMap;

use super::route::{Decode, input};
use crate::JobId;
use crate::worker::call::{Ending, PerJob};
use crate::worker::context::Context;
use crate::worker::failure::{BatchResult, Failure};

/// For each job of a call: its id if the handler was given it, or why it was not.
pub(super) struct Batch(Vec<Result<JobId, Failure>>);

impl Batch {
    /// The handler's input, which leaves out the jobs that do not decode.
    pub(super) fn decode<I>(decode: Decode<I>, contexts: &[Context]) -> (Vec<(I, Context)>, Self) {
        let mut items = Vec::with_capacity(contexts.len());
        let jobs = contexts.iter().map(|context| {
            items.push((input(decode, context)?, context.clone()));
            Ok(context.id())
        });
        let batch = Self(jobs.collect());
        (items, batch)
    }

    /// An ending for each job of the call, in order.
    pub(super) fn endings(self, result: BatchResult) -> PerJob<Ending> {
        let (results, of_the_call) = match result {
            Ok(results) => (results, None),
            Err(failure) => (Vec::new(), Some(failure)),
        };
        let mut given = HashMap::with_capacity(results.len());
        for (id, result) in results {
            // A job that is named twice is done only if both say so.
            let entry = given.entry(id).or_insert(Ok(()));
            if entry.is_ok() {
                *entry = result;
            }
        }
        let ending = |job| match (job, &of_the_call) {
            (Err(undecodable), _) => Ending::Failed(undecodable),
            (Ok(_), Some(failure)) => Ending::CallFailed(failure.clone()),
            (Ok(id), None) => match given.remove(&id) {
                Some(result) => result.into(),
                None => Ending::Failed("the batch handler gave it no outcome".into()),
            },
        };
        self.0.into_iter().map(ending).collect()
    }
}
