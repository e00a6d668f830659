//! All that is known of one job.

use askama::Template;
use storage_core::{
    Blocker, DeadLetterId, Delivery, ErrorText, Job, JobId, JobRecord, JobState, JobStatus, Limit,
    Outbox, PauseScope, Timestamp, WorkerId,
};

use super::Page;
use crate::http::{Link, Problem, Visit};
use crate::reading::{HeadOf, Row, Survey, SurveyOf, state_of};
use crate::view::{Badge, Content, Moment, Reason, Reasons, text};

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

/// What a queued job waits for.
struct Wait {
    text: String,
    see: Option<(&'static str, Link)>,
    /// The job that holds its ordering key.
    head: Option<Row>,
    reasons: Reasons,
}

impl Wait {
    fn new(text: impl Into<String>) -> Self {
        Self {
            text: text.into(),
            see: None,
            head: None,
            reasons: Reasons::new(Vec::new()),
        }
    }

    fn of(visit: &Visit<'_>, record: &JobRecord) -> Result<Option<Self>, Problem> {
        let JobStatus::Queued {
            state, blocked_by, ..
        } = &record.status
        else {
            return Ok(None);
        };
        let job = &record.job;
        Ok(match (state, blocked_by) {
            (_, Some(blocker)) => Some(Self::blocked(visit, job, blocker)?),
            (JobState::Scheduled, _) => {
                let when = Moment::new(job.due, visit.now).relative();
                let what = if job.attempts > 0 { "Its retry" } else { "It" };
                Some(Self::new(format!("{what} is due {when}.")))
            }
            (JobState::Available, _) => {
                let mut wait = Self::new("It is due, and waits for a worker to take it.");
                if let Ok(survey) = visit.read(SurveyOf)? {
                    let mut reasons = Reason::all(visit, &survey, &job.kind);
                    reasons.retain(|reason| concerns(reason, job, &survey));
                    wait.reasons = Reasons::new(reasons);
                }
                Some(wait)
            }
            _ => None,
        })
    }

    fn blocked(visit: &Visit<'_>, job: &Job, blocker: &Blocker) -> Result<Self, Problem> {
        let mut wait = Self::new(match blocker {
            Blocker::OrderingKey => "It waits for the older jobs of its ordering key.".to_owned(),
            Blocker::Stopped => "It has failed for good, and holds its ordering key. The jobs \
                                 behind it wait until it is run again or cancelled."
                .to_owned(),
            Blocker::Steps(steps) => match &steps[..] {
                [] => "It waits for a worker to begin its step.".to_owned(),
                [step] => format!("It waits for the step {}.", text::quoted(step)),
                steps => format!("It waits for the steps {}.", text::some_of(steps)),
            },
            other => format!("It waits for {}.", other.as_str()),
        });
        if let Some(key) = &job.ordering_key {
            wait.see = Some((
                "All jobs of the key",
                Link::to("jobs").with("ordering_key", key),
            ));
            if *blocker == Blocker::OrderingKey {
                let head = visit.read(HeadOf(key.clone(), visit.app.privacy.clone()))?;
                wait.head = head.ok().and_then(|head| (*head).clone());
            }
        } else if let Some(member) = job.member() {
            wait.see = Some((
                "Its workflow",
                Link::to("workflow").with("id", member.workflow),
            ));
        }
        Ok(wait)
    }
}

/// Whether a reason that holds up the kind of `job`, which is due, can hold up `job` itself.
fn concerns(reason: &Reason, job: &Job, survey: &Survey) -> bool {
    if reason.limit != Some(Limit::GroupPause) {
        return reason.is_about_available_jobs();
    }
    let own_group = PauseScope::Group(job.group.clone());
    (survey.pauses.iter()).any(|it| it.name == *job.kind.name() && it.scope == own_group)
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
