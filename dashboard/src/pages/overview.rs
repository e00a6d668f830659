//! The overview of all kinds, or of one name.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use askama::Template;
use storage_core::{Counts, Kind, Limit, Name, Policy};

use super::Page;
use crate::http::{Link, Params, Problem, Visit};
use crate::reading::{Activity, ActivityOf, Span, Survey, SurveyOf, keeps_history};
use crate::view::{Badge, Charts, Pager, Placeholder, Reason, Reasons, Sparkline, text};

#[derive(Template)]
#[template(path = "pages/overview.html")]
struct Overview<'a> {
    visit: &'a Visit<'a>,
    name: Option<Name>,
    filter: Params,
    charts: Charts,
    queue: Result<Queue<'a>, Placeholder>,
}

struct Queue<'a> {
    counts: Counts,
    oldest_wait: Option<Duration>,
    reasons: Reasons,
    rows: Vec<KindRow>,
    pager: Pager,
    lists_workers: bool,
    /// These two are about the one name that the page shows.
    is_paused: bool,
    policies: Vec<&'a Policy>,
}

struct KindRow {
    kind: Kind,
    filter: Params,
    counts: Counts,
    oldest_wait: Option<Duration>,
    workers: Option<usize>,
    badges: Vec<Badge>,
    sparkline: Option<Sparkline>,
}

pub(super) fn show(visit: &Visit<'_>) -> Result<Page, Problem> {
    let name: Option<Name> = visit.params.get("name")?;
    let span = visit.params.get("hours")?.unwrap_or(Span::ALL[0]);
    let survey = visit.read(SurveyOf)?;
    let activity = visit.read(ActivityOf(name.clone(), span))?;

    let has_history = match &survey {
        Ok(survey) => keeps_history(&survey.policies, name.as_ref()),
        // Until the policies are known, the page must not say that the history is off.
        Err(_) => true,
    };
    let queue = match &survey {
        Ok(survey) => {
            let activity = activity.as_deref().ok().and_then(Option::as_ref);
            Ok(Queue::new(visit, survey, name.as_ref(), activity)?)
        }
        Err(placeholder) => Err(placeholder.clone()),
    };
    let title = name.as_ref().map_or("Overview", Name::as_str).to_owned();
    let page = Overview {
        visit,
        name,
        filter: visit.params.only(&["name"]),
        charts: Charts::new(visit, span, &activity, has_history),
        queue,
    };
    Page::new(title, &page)
}

impl<'a> Queue<'a> {
    fn new(
        visit: &Visit<'_>,
        survey: &'a Survey,
        name: Option<&Name>,
        activity: Option<&Activity>,
    ) -> Result<Self, Problem> {
        let stats = &survey.stats;
        let mut kinds = known_kinds(survey, activity);
        kinds.retain(|kind| name.is_none_or(|name| name == kind.name()));
        let (mut counts, mut oldest) = (Counts::default(), Vec::new());
        for own in kinds.iter().filter_map(|kind| stats.kinds.get(kind)) {
            counts.available += own.counts.available;
            counts.processing += own.counts.processing;
            counts.scheduled += own.counts.scheduled;
            counts.blocked += own.counts.blocked;
            counts.dead += own.counts.dead;
            oldest.extend(own.oldest_available);
        }
        let with_reasons = |kind| (kind, Reason::all(visit, survey, kind));
        let reasons_by_kind = BTreeMap::from_iter(kinds.iter().map(with_reasons));
        let (on_page, pager) = Pager::slice(visit, &kinds)?;

        let mut rows = Vec::<KindRow>::new();
        for kind in on_page {
            let own = stats.kinds.get(kind).copied().unwrap_or_default();
            let mut badges = Vec::from_iter(reasons_by_kind[kind].iter().map(|it| it.badge));
            if badges.is_empty() && stats.paused.contains(kind.name()) {
                badges.push(Badge::of_limit(&Limit::Pause));
            }
            // The history counts by name, so only a name's first version shows it.
            let is_first = rows.last().is_none_or(|it| it.kind.name() != kind.name());
            let buckets = match activity {
                Some(activity) if is_first => activity.by_name.get(kind.name()),
                _ => None,
            };
            let workers = stats.live_workers.as_ref();
            rows.push(KindRow {
                kind: kind.clone(),
                filter: Params::of_kind(kind),
                counts: own.counts,
                oldest_wait: own.oldest_available.map(|it| stats.observed_at.since(it)),
                workers: workers.map(|it| it.get(kind).copied().unwrap_or(0)),
                badges,
                sparkline: buckets.map(Sparkline::new),
            });
        }
        let mut reasons = Vec::from_iter(reasons_by_kind.into_values().flatten());
        if name.is_none() {
            reasons.extend(survey.stuck.iter().map(Reason::of_stuck));
        }
        Ok(Self {
            counts,
            oldest_wait: oldest.iter().min().map(|it| stats.observed_at.since(*it)),
            reasons: Reasons::new(reasons),
            rows,
            pager,
            lists_workers: stats.live_workers.is_some(),
            is_paused: name.is_some_and(|name| stats.paused.contains(name)),
            policies: name.map_or(Vec::new(), |name| survey.policies_of(name)),
        })
    }
}

/// Those with jobs, with a worker's handler, with a pause, or with recent history. Sorted.
fn known_kinds(survey: &Survey, activity: Option<&Activity>) -> Vec<Kind> {
    let mut kinds = BTreeSet::from_iter(survey.stats.kinds.keys().cloned());
    kinds.extend(survey.workers.iter().flat_map(|it| &it.kinds).cloned());
    let names = BTreeSet::from_iter(kinds.iter().map(|kind| kind.name().clone()));
    let active = activity.into_iter().flat_map(|it| it.by_name.keys());
    let others = active.chain(&survey.stats.paused);
    let others = others.filter(|name| !names.contains(name));
    kinds.extend(others.filter_map(|name| Kind::new(name, 1).ok()));
    kinds.into_iter().collect()
}
