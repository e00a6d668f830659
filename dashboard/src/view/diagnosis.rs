//! Why the jobs of a kind are not running, in plain words.

use std::time::Duration;

use askama::Template;
use storage_core::{Kind, KindStats, Limit, Name, PauseScope, Policy, WorkerInfo, WorkflowSummary};

use super::text::{self, count, quoted};
use super::{Badge, Button, Moment, Tone};
use crate::http::{Link, Visit};
use crate::reading::Survey;

/// A wait this long is explained even if nothing holds the job back.
const LONG_WAIT: Duration = Duration::from_secs(60);
const MOST_SHOWN: usize = 12;

#[derive(Clone, Debug)]
enum Remedy {
    Act(Button),
    See(&'static str, Link),
}

/// Which jobs a reason holds up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Affects {
    AllThatAreDue,
    GroupsAt(Limit),
    BlockedOnes,
}

#[derive(Clone, Debug)]
pub(crate) struct Reason {
    pub(crate) badge: Badge,
    pub(crate) affects: Affects,
    /// The kind or the workflow, and its page.
    subject: (String, Link),
    text: String,
    remedy: Remedy,
}

impl Reason {
    /// All that holds up the jobs of `kind`.
    pub(crate) fn all(visit: &Visit<'_>, survey: &Survey, kind: &Kind) -> Vec<Self> {
        let Some(own) = survey.stats.kinds.get(kind) else {
            return Vec::new();
        };
        let case = Case {
            visit,
            survey,
            kind,
            name: kind.name(),
            own,
        };
        let mut reasons = Vec::from_iter(case.no_worker());
        reasons.extend(case.limits().into_iter().map(|limit| case.held_by(limit)));
        if reasons.is_empty() {
            reasons.extend(case.backlog());
        }
        reasons.extend(case.stopped().or_else(|| case.only_blocked()));
        reasons
    }

    pub(crate) fn of_stuck(workflow: &WorkflowSummary) -> Self {
        let dead = count(workflow.counts.dead, "dead job");
        let queued = count(workflow.counts.queued(), "job");
        Self {
            badge: Badge::of("stuck"),
            affects: Affects::BlockedOnes,
            subject: (
                workflow.id.to_string(),
                Link::to("workflow").with("id", &workflow.id),
            ),
            text: format!("This workflow is held up by {dead}, with {queued} still to run."),
            remedy: Remedy::See("See why", Link::to("dead").with("workflow", &workflow.id)),
        }
    }
}

/// The gravest reasons, as a list.
#[derive(Debug, Template)]
#[template(path = "parts/reasons.html")]
pub(crate) struct Reasons {
    shown: Vec<Reason>,
    more: usize,
}

impl Reasons {
    pub(crate) fn new(mut reasons: Vec<Reason>) -> Self {
        reasons.sort_by_key(|reason| reason.badge.tone);
        let more = reasons.len().saturating_sub(MOST_SHOWN);
        reasons.truncate(MOST_SHOWN);
        Self {
            shown: reasons,
            more,
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.shown.is_empty()
    }
}

struct Case<'a> {
    visit: &'a Visit<'a>,
    survey: &'a Survey,
    kind: &'a Kind,
    name: &'a Name,
    own: &'a KindStats,
}

impl Case<'_> {
    fn reason(&self, (tone, label): (Tone, &'static str), text: String, remedy: Remedy) -> Reason {
        let subject = match self.kind.version() {
            1 => self.name.to_string(),
            _ => self.kind.to_string(),
        };
        Reason {
            badge: Badge { tone, label },
            affects: Affects::AllThatAreDue,
            subject: (subject, Link::to("overview").with("name", self.name)),
            text,
            remedy,
        }
    }

    fn waiting(&self) -> String {
        count(self.own.counts.available, "job")
    }

    fn workers(&self) -> impl Iterator<Item = &WorkerInfo> {
        (self.survey.workers.iter()).filter(|worker| worker.handles(self.kind))
    }

    fn live_workers(&self) -> Option<usize> {
        let counts = self.survey.stats.live_workers.as_ref()?;
        Some(counts.get(self.kind).copied().unwrap_or(0))
    }

    fn no_worker(&self) -> Option<Reason> {
        if self.own.counts.available == 0 || self.live_workers()? > 0 {
            return None;
        }
        let live = self.survey.workers.iter().filter(|it| it.is_live);
        let other_version = (live.flat_map(|it| &it.kinds)).find(|it| it.name() == self.name);
        let advice = if let Some(last) = self.workers().max_by_key(|it| it.last_seen_at) {
            let seen = Moment::new(last.last_seen_at, self.visit.now).relative();
            let host = quoted(&last.identity.host);
            format!("The last one, on {host}, was seen {seen}.")
        } else if let Some(other) = other_version {
            let (theirs, ours) = (other.version(), self.kind.version());
            format!("Workers take version {theirs} of this name, but not version {ours}.")
        } else if *self.kind == Kind::event() {
            "Start one that dispatches fan-out.".to_owned()
        } else {
            "Start one with a handler for it.".to_owned()
        };
        let text = format!(
            "No live worker takes this kind, which has {} due. {advice}",
            self.waiting()
        );
        let remedy = Remedy::See("Workers", Link::to("workers"));
        Some(self.reason((Tone::Bad, "no live worker"), text, remedy))
    }

    fn limits(&self) -> Vec<Limit> {
        if self.own.paused {
            return vec![Limit::Pause];
        }
        let Some(first) = self.own.held_by else {
            return Vec::new();
        };
        let range = (self.name.clone(), first)..;
        let held = self.survey.stats.held.range(range).map(|(key, _)| key);
        let others = held.take_while(|(name, _)| name == self.name);
        let others = others.map(|(_, limit)| *limit).filter(|it| *it != first);
        std::iter::once(first).chain(others).collect()
    }

    /// ` (3, by the policy “email.*”)`
    fn source<T: ToString>(&self, setting: impl Fn(&Policy) -> Option<T>) -> String {
        for policy in self.survey.policies_of(self.name) {
            if let Some(value) = setting(policy) {
                let (value, names) = (value.to_string(), quoted(&policy.names));
                return format!(" ({value}, by the policy {names})");
            }
        }
        String::new()
    }

    fn held_by(&self, limit: Limit) -> Reason {
        let held = self.survey.stats.held.get(&(self.name.clone(), limit));
        let held = held.map_or("some jobs".to_owned(), |jobs| count(jobs, "job"));
        let waiting = self.waiting();
        let policies = Remedy::See("Policies", Link::to("policies"));
        let groups = Remedy::See("Groups", Link::to("groups").with("name", self.name));
        let (text, remedy) = match limit {
            Limit::Pause => {
                let resume = self.visit.button("Resume", "resume");
                let text = format!(
                    "It is paused until {}, with {waiting} due.",
                    self.pause_end()
                );
                (text, Remedy::Act(resume.with("name", self.name)))
            }
            Limit::Concurrency => {
                let source = self.source(|it| it.concurrency);
                let text = format!("As many jobs run as may at once{source}, with {waiting} due.");
                (text, policies)
            }
            Limit::Rate => {
                let source = self.source(|it| it.rate);
                let text = format!("Jobs start as fast as they may{source}, with {waiting} due.");
                (text, policies)
            }
            Limit::GroupPause => {
                let names = text::some_of(&self.paused_groups());
                (format!("A pause of {names} holds back {held}."), groups)
            }
            Limit::GroupConcurrency => {
                let text = format!("Groups that run as many jobs as they may have {held} due.");
                (text, groups)
            }
            Limit::GroupRate => {
                let text = format!("Groups that start jobs as fast as they may have {held} due.");
                (text, groups)
            }
            other => (
                format!("The limit {} holds back {held}.", quoted(other)),
                policies,
            ),
        };
        let Badge { tone, label } = Badge::of_limit(&limit);
        let affects = match limit {
            Limit::Pause | Limit::Concurrency | Limit::Rate => Affects::AllThatAreDue,
            _ => Affects::GroupsAt(limit),
        };
        Reason {
            affects,
            ..self.reason((tone, label), text, remedy)
        }
    }

    fn pause_end(&self) -> String {
        let mut own = self.survey.pauses.iter().filter(|it| it.name == *self.name);
        match own
            .find(|it| it.scope == PauseScope::Name)
            .and_then(|it| it.until)
        {
            Some(end) => format!("{} from now", text::age(&end.since(self.visit.now))),
            None => "it is resumed".to_owned(),
        }
    }

    fn paused_groups(&self) -> Vec<&str> {
        let own = self.survey.pauses.iter().filter(|it| it.name == *self.name);
        let groups = own.filter_map(|pause| match &pause.scope {
            PauseScope::Group(group) => Some(group.as_ref().map_or("(no group)", AsRef::as_ref)),
            _ => None,
        });
        groups.collect()
    }

    fn backlog(&self) -> Option<Reason> {
        let wait = self
            .survey
            .stats
            .observed_at
            .since(self.own.oldest_available?);
        if wait < LONG_WAIT {
            return None;
        }
        let live = Vec::from_iter(self.workers().filter(|it| it.is_live));
        let cause = if self.live_workers().is_none() {
            "This outbox has no list of workers, so check that one is running.".to_owned()
        } else if !live.is_empty() && live.iter().all(|it| it.running >= it.concurrency) {
            let slots = count(live.iter().map(|it| it.concurrency).sum::<usize>(), "slot");
            format!(
                "Its workers are busy in their {slots}. Add workers, or raise their concurrency."
            )
        } else {
            "A worker is live and no limit is reached, so work may come faster than it is done."
                .to_owned()
        };
        let text = format!(
            "Of {} due, the oldest has waited {}. {cause}",
            self.waiting(),
            text::age(&wait)
        );
        let remedy = Remedy::See("Workers", Link::to("workers"));
        Some(self.reason((Tone::Warning, "behind"), text, remedy))
    }

    fn stopped(&self) -> Option<Reason> {
        let text = match self.own.stopped {
            0 => return None,
            1 => "A job has failed for good and holds its ordering key. The jobs behind it wait \
                  until it is run again or cancelled."
                .to_owned(),
            jobs => format!(
                "{} have failed for good and hold their ordering keys. The jobs behind them wait \
                 until they are run again or cancelled.",
                count(jobs, "job")
            ),
        };
        let jobs = Link::to("jobs")
            .with("name", self.name)
            .with("state", "stopped");
        Some(Reason {
            affects: Affects::BlockedOnes,
            ..self.reason((Tone::Bad, "stopped"), text, Remedy::See("Show", jobs))
        })
    }

    /// Blocked jobs are no trouble while others of their kind move.
    fn only_blocked(&self) -> Option<Reason> {
        let counts = self.own.counts;
        if counts.blocked == 0 || counts.available + counts.processing > 0 {
            return None;
        }
        let mut text = format!(
            "Nothing of it is due or running, with {} behind an ordering key or an earlier step.",
            count(counts.blocked, "job")
        );
        if counts.scheduled > 0 {
            text += " A job that is scheduled, as for a retry, holds its key until it has run.";
        }
        let jobs = Link::to("jobs")
            .with("name", self.name)
            .with("state", "blocked");
        Some(Reason {
            affects: Affects::BlockedOnes,
            ..self.reason((Tone::Plain, "blocked"), text, Remedy::See("Show", jobs))
        })
    }
}
