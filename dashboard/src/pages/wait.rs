//! What a queued job waits for, as its page says it.

use storage_core::{Blocker, Job, JobRecord, JobState, JobStatus, Limit, PauseScope};

use crate::http::{Link, Problem, Visit};
use crate::reading::{GroupsOf, HeadOf, Row, Survey, SurveyOf};
use crate::view::{Affects, Moment, Reason, Reasons, text};

pub(super) struct Wait {
    pub(super) text: String,
    pub(super) see: Option<(&'static str, Link)>,
    /// The job that holds its ordering key.
    pub(super) head: Option<Row>,
    pub(super) reasons: Reasons,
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

    pub(super) fn of(visit: &Visit<'_>, record: &JobRecord) -> Result<Option<Self>, Problem> {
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
                    let mut reasons = Vec::new();
                    for reason in Reason::all(visit, &survey, &job.kind) {
                        if concerns(visit, &survey, &reason, job)? {
                            reasons.push(reason);
                        }
                    }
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
fn concerns(
    visit: &Visit<'_>,
    survey: &Survey,
    reason: &Reason,
    job: &Job,
) -> Result<bool, Problem> {
    let name = job.kind.name();
    Ok(match reason.affects {
        Affects::AllThatAreDue => true,
        Affects::BlockedOnes => false,
        Affects::GroupsAt(Limit::GroupPause) => {
            let own_group = PauseScope::Group(job.group.clone());
            (survey.pauses.iter()).any(|it| it.name == *name && it.scope == own_group)
        }
        Affects::GroupsAt(limit) => {
            let groups = visit
                .read(GroupsOf(Some(name.clone())))?
                .unwrap_or_default();
            groups
                .iter()
                .any(|it| it.group == job.group && it.held_by == Some(limit))
        }
    })
}
