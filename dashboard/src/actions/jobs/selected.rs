//! An action on the jobs that a form names.

use storage_core::{AnyStore, JobId, Outbox};

use super::verb::Verb;
use crate::actions::cascade::Cascade;
use crate::actions::{Action, Count, Effect, Question};
use crate::http::{Flash, Params, Problem, Visit};
use crate::view::{Placeholder, text};

pub(super) struct Selected(pub(super) Verb, pub(super) Vec<JobId>);

impl Action for Selected {
    fn needs_consent(&self) -> bool {
        !matches!(self.0, Verb::RunNow | Verb::Reschedule(_))
    }

    fn question(&self, visit: &Visit<'_>) -> Result<Result<Question, Placeholder>, Problem> {
        let (Self(verb, ids), mut count) = (self, Count::none(visit.now));
        let (mut counted, mut cascade) = (Vec::new(), Cascade::default());
        for id in ids {
            if let Some(queued) = visit.store.job(*id)?
                && verb.would_change(&queued, visit.now)
            {
                counted.push(*id);
                if verb.is_cancel() {
                    cascade.add(&queued.job);
                }
            }
        }
        count.rows = counted.len() as u64;
        let mut question = verb.question(count).warn(cascade.warning());
        question.jobs = Some(counted);
        Ok(Ok(question))
    }

    fn perform(self: Box<Self>, store: &AnyStore, _: &Params) -> Result<Effect, Problem> {
        let (Self(verb, ids), mut refusals) = (*self, Vec::new());
        let done = verb.wording().1.done;
        let mut cascade = Cascade::default();
        if verb.is_cancel() {
            for id in &ids {
                if let Some(queued) = store.job(*id)? {
                    cascade.add(&queued.job);
                }
            }
        }
        // Newest first, so that no job of an ordering key is let go before its own turn here.
        for (index, &id) in ids.iter().rev().enumerate() {
            match verb.apply_alone(store, id) {
                Ok(result) => refusals.extend(result.err()),
                Err(error) if index == 0 => return Err(error.into()),
                Err(error) => {
                    let jobs = text::count(index - refusals.len(), "job");
                    let text = format!("{done} {jobs}, and then failed: {error}.");
                    return Ok(Effect::Done(Flash::short(text)));
                }
            }
        }
        let jobs = text::count(ids.len() - refusals.len(), "job");
        let beyond = cascade.aftermath(store);
        Ok(Effect::Done(match (&ids[..], &refusals[..]) {
            ([id], []) => Flash::done(format!("{done} job {id}.{beyond}")),
            ([id], [why]) => Flash::short(format!("Nothing was changed: job {id} {why}.")),
            (_, []) => Flash::done(format!("{done} {jobs}.{beyond}")),
            (_, [why, ..]) => Flash::short(format!(
                "{done} {jobs}, and left {}. One of those {why}.{beyond}",
                refusals.len()
            )),
        }))
    }
}
