//! The policies and pauses in force, read as the documentation says, and what counts against them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use storage_core::{Key, Name, PauseScope, Rate, Timestamp};

use super::Ledger;
use super::records::{Job, Process};
use crate::plan::{JobNo, Limits, PolicyPlan, ms};
use crate::trace::ProcessNo;

/// What a poll may add to its interval by waiting for a round and a task that are not yet slow.
const POLL_DELAY: Duration = ms(150);

#[derive(Default)]
pub(crate) struct Rules {
    policies: Vec<PolicyPlan>,
    /// When a policy last changed, if one has since the start.
    pub(crate) changed_at: Option<Duration>,
    /// Those that have an end or a group. Some may be over.
    pub(super) pauses: BTreeMap<(Name, PauseScope), PauseRecord>,
    pub(super) asked_to_pause: BTreeSet<Name>,
    /// When a job of each name and group was last claimed.
    pub(super) last_claims: BTreeMap<(Name, Option<Key>), Timestamp>,
}

#[derive(Clone, Copy)]
pub(crate) struct PauseRecord {
    pub(crate) until: Timestamp,
    pub(crate) set_at: Duration,
    pub(crate) set_by: Option<ProcessNo>,
}

/// The jobs that share a limit.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Sharers {
    All(&'static str),
    Group(&'static str, Option<Key>),
}

/// How much of `name` these `names` spell out, if they match it.
fn length_of_match(names: &str, name: &Name) -> Option<usize> {
    match names.strip_suffix('*') {
        _ if name.as_str().starts_with("outbox.") => None,
        Some(prefix) => name.as_str().starts_with(prefix).then_some(prefix.len()),
        None => (name.as_str() == names).then_some(usize::MAX),
    }
}

impl Rules {
    pub(super) fn new(policies: &[PolicyPlan]) -> Self {
        Self {
            policies: policies.to_vec(),
            ..Self::default()
        }
    }

    pub(super) fn set(&mut self, policy: &PolicyPlan, at: Duration) {
        self.policies.retain(|own| own.names != policy.names);
        self.policies.push(policy.clone());
        self.changed_at = Some(at);
    }

    /// A setting for `name`, from the longest match that has it.
    fn setting<T>(
        &self,
        name: &Name,
        read: impl Fn(&PolicyPlan) -> Option<T>,
    ) -> Option<(&'static str, T)> {
        let found = self.policies.iter().filter_map(|policy| {
            let value = read(policy)?;
            Some((length_of_match(policy.names, name)?, policy.names, value))
        });
        let longest = found.max_by_key(|&(length, ..)| length);
        longest.map(|(_, names, value)| (names, value))
    }

    fn limits<T, R: Fn(Limits) -> Option<T>>(
        &self,
        name: &Name,
        group: Option<&Key>,
        read: R,
    ) -> impl Iterator<Item = (Sharers, T)> + use<T, R> {
        let in_all = self.setting(name, |policy| read(policy.in_all));
        let in_group = self.setting(name, |policy| {
            let mut overrides = policy.overrides.iter();
            let own = overrides.find(|(own, _)| Some(*own) == group.map(Key::as_str));
            let own = own.and_then(|&(_, limits)| read(limits));
            own.or(read(policy.each_group))
        });
        let in_all = in_all.map(|(names, value)| (Sharers::All(names), value));
        let in_group = in_group.map(|(names, it)| (Sharers::Group(names, group.cloned()), it));
        in_all.into_iter().chain(in_group)
    }

    pub(crate) fn caps(&self, job: &Job) -> impl Iterator<Item = (Sharers, u32)> {
        self.limits(&job.kind, job.group.as_ref(), |limits| limits.cap)
    }

    pub(crate) fn rates(&self, job: &Job) -> impl Iterator<Item = (Sharers, Rate)> {
        self.limits(&job.kind, job.group.as_ref(), |limits| limits.rate)
    }

    /// From the policy that `sharers` have their rate from, or from a shorter one.
    pub(crate) fn burst(&self, name: &Name, sharers: &Sharers) -> u32 {
        let (Sharers::All(owner) | Sharers::Group(owner, _)) = sharers;
        let is_shared =
            |it: &PolicyPlan| length_of_match(it.names, name) <= length_of_match(owner, name);
        let burst = self.setting(name, |policy| policy.burst.filter(|_| is_shared(policy)));
        burst.map_or(1, |(_, burst)| burst)
    }

    /// Whether `name` has, or may lately have had, a policy or a pause.
    pub(crate) fn may_apply_to(&self, name: &Name) -> bool {
        self.changed_at.is_some()
            || self.setting(name, |_| Some(())).is_some()
            || self.pauses.keys().any(|(paused, _)| paused == name)
            || self.asked_to_pause.contains(name)
    }

    pub(crate) fn is_fair(&self, name: &Name) -> bool {
        let fair = self.setting(name, |policy| policy.fair.then_some(()));
        fair.is_some()
    }

    /// The pauses that stop `job` at `time`.
    pub(crate) fn pauses(&self, job: &Job, time: Timestamp) -> impl Iterator<Item = PauseRecord> {
        let stops = move |((name, scope), pause): (&(Name, PauseScope), &PauseRecord)| {
            let is_in_scope = match scope {
                PauseScope::Group(group) => *group == job.group,
                _ => true,
            };
            (time < pause.until && *name == job.kind && is_in_scope).then_some(*pause)
        };
        self.pauses.iter().filter_map(stops)
    }

    /// Whether `sharers` have had a claim so lately that `rate` may have no permit at `time`.
    fn may_lack_permit(&self, sharers: &Sharers, rate: Rate, time: Timestamp) -> bool {
        let interval = rate.period() / rate.starts() + ms(1);
        self.last_claims.iter().any(|((name, group), at)| {
            // A policy that has changed may have left its bucket to these.
            let shares = || {
                let mut rates = self.limits(name, group.as_ref(), |limits| limits.rate);
                self.changed_at.is_some() || rates.any(|(own, _)| own == *sharers)
            };
            time < at.saturating_add(interval) && shares()
        })
    }
}

impl Ledger<'_> {
    /// The jobs of `sharers` whose leases are live at `time`.
    pub(crate) fn in_slots(
        &self,
        sharers: &Sharers,
        time: Timestamp,
    ) -> impl Iterator<Item = (JobNo, &Job)> {
        let jobs = self.jobs.iter().map(|(&number, job)| (number, job));
        jobs.filter(move |(_, job)| {
            job.lease.is_some_and(|lease| time < lease.end)
                && self.rules.caps(job).any(|(own, _)| own == *sharers)
        })
    }

    /// Whether `job` has a lease whose claim had to follow the policies as they are now.
    pub(crate) fn is_under_present_rules(&self, job: JobNo) -> bool {
        let lease = self.jobs[&job].lease;
        lease.is_some_and(|it| it.follows_rules && Some(it.claimed_at) > self.rules.changed_at)
    }

    /// Whether a limit or a pause may hold `job` back at `time`.
    pub(crate) fn may_be_held(&self, job: &Job, time: Timestamp) -> bool {
        let rules = &self.rules;
        let is_full = |(sharers, cap)| self.in_slots(&sharers, time).count() >= cap as usize;
        let is_spent = |(sharers, rate)| {
            self.has_clock_stepped_back || rules.may_lack_permit(&sharers, rate, time)
        };
        rules.pauses(job, time).next().is_some()
            || rules.rates(job).any(is_spent)
            || rules.caps(job).any(is_full)
    }
}

impl Process<'_> {
    /// Whether by `now` it must follow a rule that was set at `set_at`, or else before the run.
    pub(crate) fn must_follow(&self, set_at: Option<Duration>, now: Duration) -> bool {
        set_at.is_none_or(|set_at| {
            let has_had_time = set_at + self.plan.poll + POLL_DELAY < now;
            set_at < self.launched_at || (has_had_time && !self.was_disturbed(Duration::ZERO, now))
        })
    }
}
