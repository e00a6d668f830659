//! All that is known of one job.

use askama::Template;
use storage_core::{
    Blocker, DeadLetterId, Delivery, ErrorText, Job, JobId, JobRecord, JobStatus, Outbox,
    Timestamp, WorkerId,
};

use super::Page;
use super::wait::Wait;
use crate::http::{Link, Problem, Visit};
use crate::reading::state_of;
use crate::view::{Badge, Content, text};

#[derive(Template)]
#[template(path = "pages/job.html")]
struct JobPage<'a> {
    visit: &'a Visit<'a>,
    record: &'a JobRecord,
    job: &'a Job,
    standing: Standing<'a>,
    wait: Option<Wait>,
    delivery: Option<Delivery>,
    contents: Vec<Content>,
    hides_headers: bool,
}

/// A job's status, flattened for the template.
#[derive(Default)]
struct Standing<'a> {
    state: &'static str,
    is_queued: bool,
    waits_for_steps: bool,
    lease_end: Option<Timestamp>,
    worker: Option<WorkerId>,
    letter: Option<DeadLetterId>,
    error: Option<&'a ErrorText>,
}

impl<'a> Standing<'a> {
    fn of(record: &'a JobRecord) -> Self {
        match &record.status {
            JobStatus::Queued {
                state,
                lease_end,
                worker,
                blocked_by,
                ..
            } => Self {
                state: state_of(*state, blocked_by.as_ref()),
                is_queued: true,
                waits_for_steps: matches!(blocked_by, Some(Blocker::Steps(_))),
                lease_end: *lease_end,
                worker: *worker,
                letter: None,
                error: record.job.last_error.as_ref(),
            },
            JobStatus::Ended {
                outcome,
                reason,
                dead_letter,
                ..
            } => Self {
                state: outcome.as_str(),
                letter: *dead_letter,
                error: reason.as_ref(),
                ..Self::default()
            },
        }
    }
}

pub(super) fn find(store: &impl Outbox, id: JobId) -> Result<JobRecord, Problem> {
    store.find_job(id)?.ok_or_else(|| {
        Problem::NotFound(format!(
            "job {id} is not in the queue, the dead letters or the history. It may have ended \
             while its name had no history"
        ))
    })
}

pub(super) fn show(visit: &Visit<'_>) -> Result<Page, Problem> {
    let record = find(visit.store, visit.params.require("id")?)?;
    let (job, privacy) = (&record.job, &visit.app.privacy);
    let delivery = Delivery::from_job(job).ok();
    let download = |part| Some(Link::to("download").with("id", job.id).with("part", part));

    let mut contents = vec![Content::new(
        "Payload",
        privacy.payload_of(&record),
        download("payload"),
    )];
    if let Some(target) = delivery.as_ref().map(|it| &it.target)
        && !target.snapshot.is_empty()
    {
        let snapshot = privacy.snapshot(job, &target.snapshot);
        contents.push(Content::new("Snapshot", snapshot, None));
    }
    let result = privacy.result_of(&record);
    contents.extend(result.map(|result| Content::new("Result", result, download("result"))));

    let page = JobPage {
        visit,
        record: &record,
        job,
        standing: Standing::of(&record),
        wait: Wait::of(visit, &record)?,
        delivery,
        contents,
        hides_headers: privacy.hides(job),
    };
    Page::new(job.kind.name().as_str(), &page)
}
