//! Counts by kind and by group, with the limits that hold their jobs back.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::backend::{Part, Place, Probe};
use crate::policy::rules::{NameRules, Refreshed, Rules};
use crate::policy::usage::Usage;
use crate::registry::stored::read_workers;
use crate::store::groups::read_groups_of;
use crate::store::records::{read_records_of, unless_lacking};
use crate::{
    Counts, Error, GroupStats, Inspect, JobState, Key, Kind, Limit, Name, Priority, Result, Stats,
    limits,
};

/// Jobs that are held back keep their places, so they gather among this many at a line's front.
const FRONT: usize = 1000;

/// The limits that are reached, for some kinds.
struct Holds {
    rules: Rules,
    usage: Usage,
    paused: Vec<Name>,
}

impl Holds {
    fn read<T: Inspect + ?Sized>(
        tx: &mut T,
        mut rules: Rules,
        mut usage: Usage,
        kinds: &[Kind],
    ) -> Result<Self> {
        let of_kinds = Vec::from_iter(kinds.iter().map(|kind| rules.of(kind.name())));
        usage.load_names(tx, of_kinds.iter().map(|it| &**it))?;
        let counted = BTreeSet::from_iter(of_kinds.iter().flat_map(|it| it.counted_names()));
        let counted = Vec::from_iter(counted.into_iter().cloned());
        let survey = read_groups_of(tx)?.survey(kinds, &counted)?;
        usage.add_slots(&mut rules, &survey.slots);
        Ok(Self {
            rules,
            usage,
            paused: survey.paused,
        })
    }

    fn on_name(&mut self, name: &Name) -> Option<Limit> {
        if self.paused.contains(name) {
            return Some(Limit::Pause);
        }
        Some(self.usage.hold_on_name(&self.rules.of(name))?.limit)
    }

    /// The first limit that holds any of these groups of these names.
    fn on_groups<T: Inspect + ?Sized>(
        &mut self,
        tx: &mut T,
        groups: &[(Arc<NameRules>, Option<Key>)],
    ) -> Result<Option<Limit>> {
        let groups = || groups.iter().map(|(rules, it)| (&**rules, it.as_ref()));
        self.usage.load_groups(tx, groups())?;
        let holds = groups().filter_map(|(rules, group)| self.usage.hold_on_group(rules, group));
        Ok(holds.map(|hold| hold.limit).min())
    }
}

pub(super) fn by_kind<T: Inspect + ?Sized>(tx: &mut T) -> Result<Stats> {
    let (mut stats, mut rules) = (tx.stats()?, Rules::default());
    rules.refresh(tx)?;
    let now = stats.observed_at;
    stats.paused.extend(rules.paused_names(now).cloned());
    stats.paused.sort();
    stats.paused.dedup();

    stats.live_workers = live_workers(tx, &stats)?;

    let mut ruled = Vec::new();
    for (kind, own) in &mut stats.kinds {
        own.paused = stats.paused.binary_search(kind.name()).is_ok();
        if own.counts.available > 0 && own.paused {
            own.held_by = Some(Limit::Pause);
        } else if own.counts.available > 0 && rules.of(kind.name()).summary(now).is_ruled {
            ruled.push(kind.clone());
        }
    }
    if !ruled.is_empty() {
        let mut holds = Holds::read(tx, rules, Usage::new(now), &ruled)?;
        find_limits(tx, &mut stats, &mut holds, ruled)?;
        count_held_in_groups(tx, &mut stats, &mut holds)?;
    }
    for (kind, own) in &stats.kinds {
        if let Some(limit) = own.held_by.filter(|limit| !limit.is_of_group()) {
            *stats.held.entry((kind.name().clone(), limit)).or_default() += own.counts.available;
        }
    }
    Ok(stats)
}

fn live_workers<T: Inspect + ?Sized>(
    tx: &mut T,
    stats: &Stats,
) -> Result<Option<BTreeMap<Kind, usize>>> {
    let listed = read_records_of(tx).and_then(|it| read_workers(it, stats.observed_at));
    let Some(listed) = unless_lacking(listed)? else {
        return Ok(None);
    };
    super::workers::live_by_kind(&listed, stats).map(Some)
}

/// It reads the whole queue once more, and so only if a group is held back.
fn count_held_in_groups<T: Inspect + ?Sized>(
    tx: &mut T,
    stats: &mut Stats,
    holds: &mut Holds,
) -> Result<()> {
    let kinds = stats.kinds.iter();
    let held = kinds.filter(|(_, own)| own.held_by.is_some_and(Limit::is_of_group));
    let names = BTreeSet::from_iter(held.map(|(kind, _)| kind.name()));
    if names.is_empty() {
        return Ok(());
    }
    let only = names.first().copied().filter(|_| names.len() == 1);
    let mut counts = read_groups_of(tx)?.count_groups(only)?;
    counts.retain(|it| it.state == Some(JobState::Available) && names.contains(&it.name));
    let rules = Vec::from_iter(counts.iter().map(|it| holds.rules.of(&it.name)));
    let groups = || (rules.iter().zip(&counts)).map(|(rules, it)| (&**rules, it.group.as_ref()));
    holds.usage.load_groups(tx, groups())?;
    for ((rules, group), count) in groups().zip(&counts) {
        if let Some(hold) = holds.usage.hold_on_group(rules, group) {
            let key = (count.name.clone(), hold.limit);
            *stats.held.entry(key).or_default() += count.jobs;
        }
    }
    Ok(())
}

/// Says of each of the `ruled` kinds what holds it back.
fn find_limits<T: Inspect + ?Sized>(
    tx: &mut T,
    stats: &mut Stats,
    holds: &mut Holds,
    ruled: Vec<Kind>,
) -> Result<()> {
    let now = stats.observed_at;
    for kind in ruled {
        let (mut limit, rules) = (holds.on_name(kind.name()), holds.rules.of(kind.name()));
        if limit.is_none() && rules.summary(now).goes_by_group {
            let fronts = Priority::ALL.map(|priority| Probe {
                through: Place::end_of(now),
                ..Probe::new(kind.clone(), priority, Part::Summary, FRONT)
            });
            let found = read_groups_of(tx)?.probe(&fronts)?.into_iter();
            let jobs = found.flat_map(|found| found.jobs);
            let groups = Vec::from_iter(jobs.map(|job| (Arc::clone(&rules), job.group)));
            limit = holds.on_groups(tx, &groups)?;
        }
        stats
            .kinds
            .entry(kind)
            .and_modify(|own| own.held_by = limit);
    }
    Ok(())
}

pub(super) fn by_group<T: Inspect + ?Sized>(
    tx: &mut T,
    name: Option<&Name>,
    limit: usize,
) -> Result<Vec<GroupStats>> {
    limits::at_most("the list", limit, limits::PAGE_ROWS, "groups")?;
    if limit == 0 {
        return Err(Error::invalid(
            "the list is for 0 groups; ask for 1 or more",
        ));
    }
    // For each group, also the names that have available jobs in it.
    let mut groups = BTreeMap::<Option<Key>, (GroupStats, Vec<Name>)>::new();
    for count in read_groups_of(tx)?.count_groups(name)? {
        let empty = GroupStats {
            group: count.group.clone(),
            counts: Counts::default(),
            oldest_available: None,
            held_by: None,
        };
        let (own, names) = groups.entry(count.group).or_insert((empty, Vec::new()));
        match count.state {
            None => own.counts.dead += count.jobs,
            Some(state) => *own.counts.of(state) += count.jobs,
        }
        if count.state == Some(JobState::Available) {
            let oldest = own.oldest_available.get_or_insert(count.earliest_due);
            *oldest = count.earliest_due.min(*oldest);
            names.push(count.name);
        }
    }
    let mut groups = Vec::from_iter(groups.into_values());
    groups.sort_by_key(|(own, _)| Reverse((own.counts.total(), own.counts.dead)));
    groups.truncate(limit);

    let mut rules = Rules::default();
    let now = match rules.refresh(tx)? {
        Refreshed::Same(now) | Refreshed::Changed(now) => now,
        Refreshed::Unavailable => tx.now()?,
    };
    // Limits and pauses go by name, so any version will do.
    let names = BTreeSet::from_iter(groups.iter().flat_map(|(_, names)| names));
    let kinds = names.into_iter().map(|name| Kind::new(name, 1));
    let kinds = kinds.collect::<Result<Vec<_>>>()?;
    let mut holds = Holds::read(tx, rules, Usage::new(now), &kinds)?;
    let explain = |(mut own, names): (GroupStats, Vec<Name>)| {
        let of_name = names.iter().filter_map(|name| holds.on_name(name)).min();
        let pair = |name| (holds.rules.of(name), own.group.clone());
        let pairs = Vec::from_iter(names.iter().map(pair));
        own.held_by = of_name.or(holds.on_groups(tx, &pairs)?);
        Ok(own)
    };
    groups.into_iter().map(explain).collect()
}
