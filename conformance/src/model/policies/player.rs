//! Playing one history on a backend, and holding each answer to the reference.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;

use storage_core::backend::{Claimer, Part, Probe};
use storage_core::{
    Claim, Fenced, JobId, Key, Kind, Lease, LeaseTtl, LeasedJob, NewJob, Outbox, Pause,
    PolicyChange, Priority, Rate, Result, Transactor, Verdict,
};

use super::reference::{Group, OVERRIDDEN, POLICIES, Reference, Row, Start};
use super::steps::{Action, GROUPS, HOSTS, Put, Step};
use crate::cases::groups::{groups, read};
use crate::check::{Outcome, report};
use crate::rig::{Rig, abort, aborted, kind, ms, retry_in};

const EXTENSION: u64 = 10;

/// A lease that has been given and not yet settled.
struct Held {
    lease: Lease,
    /// Its job or its slot has gone to another.
    is_lost: bool,
}

/// A host, a line, and a group that could have had a job at every moment of its wait.
type Waiter = (usize, &'static str, Priority, Group);

pub(super) struct Player<'a> {
    hosts: &'a [Rig; HOSTS],
    claimers: [Claimer; HOSTS],
    /// Begins every name and key, so that histories can share an outbox.
    prefix: String,
    model: Reference,
    puts: usize,
    held: Vec<Held>,
    /// The groups that have had a turn during each wait.
    passed_by: BTreeMap<Waiter, BTreeSet<Group>>,
}

fn require(held: bool, rule: &str, expected: impl Debug, came: impl Debug) -> Outcome {
    if held {
        return Ok(());
    }
    Err(report(rule, expected, came).into())
}

fn numbers(rows: &[&Row]) -> Vec<usize> {
    rows.iter().map(|row| row.number).collect()
}

impl<'a> Player<'a> {
    pub(super) fn new(hosts: &'a [Rig; HOSTS], prefix: String) -> Self {
        let mut model = Reference::default();
        (model.now, model.burst) = (hosts[0].at(0).as_millis(), 1);
        Self {
            hosts,
            claimers: Default::default(),
            prefix,
            model,
            puts: 0,
            held: Vec::new(),
            passed_by: BTreeMap::new(),
        }
    }

    fn named(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }

    fn kind(&self, name: &str) -> Result<Kind> {
        kind(&self.named(name))
    }

    fn policy(&self, policy: usize) -> PolicyChange {
        PolicyChange::new(self.named(POLICIES[policy]).as_str())
    }

    fn index_of(&self, id: JobId) -> Option<usize> {
        self.model.rows.iter().position(|row| row.id == id)
    }

    pub(super) fn play(&mut self, step: &Step) -> Outcome {
        let t = &self.hosts[0];
        match *step {
            Step::SetRates { rates, burst } => {
                let rate = |it: Option<i64>| it.map(|it| Rate::new(1, ms(it as u64))).transpose();
                for (policy, rates) in rates.iter().enumerate() {
                    let change = self.policy(policy).burst(burst).rate(rate(rates.in_all)?);
                    t.set_policy(change.group_rate(rate(rates.each_group)?))?;
                }
                (self.model.rates, self.model.burst) = (rates, burst.into());
            }
            Step::SetCaps { policy, caps } => {
                let change = self.policy(policy).concurrency(caps.in_all).fair(caps.fair);
                t.set_policy(change.group_concurrency(caps.each_group))?;
                let change = self.policy(policy).group(OVERRIDDEN);
                t.set_policy(change.group_concurrency(caps.overridden))?;
                // As each worker does when it learns of a limit.
                let leased = Vec::from_iter(self.held.iter().map(|held| held.lease.job));
                t.write(|tx| groups(tx)?.track_leases(&leased))?;
                self.model.caps[policy] = caps;
                self.passed_by.clear();
            }
            Step::Pause {
                name,
                group,
                millis,
            } => {
                let pause = Pause::new(self.named(name)).until(ms(millis));
                t.set_pause(group.into_iter().fold(pause, Pause::group))?;
                let until = self.model.now + millis as i64;
                self.model.pauses.insert((name, group), until);
            }
            Step::Put(ref jobs) => self.put(jobs)?,
            Step::Claim {
                host,
                ref names,
                total,
                millis,
                commits,
            } => {
                let mut claim = Claim::new(total, LeaseTtl::new(ms(millis))?)?;
                for name in names {
                    claim = claim.with_kind(self.kind(name)?, total);
                }
                if commits {
                    self.claim(host, names, &claim)?;
                } else {
                    self.roll_back(host, &claim)?;
                }
            }
            Step::Act(action, back) => self.act(action, back)?,
            Step::Advance(millis) => {
                t.advance(millis);
                self.model.now += millis as i64;
            }
            Step::Probe(name) => self.probe(name)?,
        }
        self.end_broken_waits();
        Ok(())
    }

    fn put(&mut self, jobs: &[Put]) -> Outcome {
        let t = &self.hosts[0];
        let new_job = |put: &Put| {
            let job = NewJob::new(self.named(put.name), "").priority(put.priority);
            let job = put.group.into_iter().fold(job, NewJob::group);
            let key = put.key.map(|key| self.named(&key.to_string()));
            let job = key.into_iter().fold(job, NewJob::ordering_key);
            job.due(t.at(put.due_in))
        };
        for (put, receipt) in jobs.iter().zip(t.put_all(jobs.iter().map(new_job))?) {
            self.puts += 1;
            self.model.rows.push(Row {
                id: receipt.id,
                number: self.puts,
                name: put.name,
                group: put.group,
                priority: put.priority,
                key: put.key,
                due: self.model.now + put.due_in,
                lease_end: None,
                attempts: 0,
                lapses: 0,
            });
        }
        Ok(())
    }

    fn roll_back(&mut self, host: usize, claim: &Claim) -> Result<()> {
        let claimer = &mut self.claimers[host];
        aborted(self.hosts[host].write(|tx| claimer.claim(tx, claim).and_then(|_| abort())))?;
        claimer.undo();
        Ok(())
    }

    fn claim(&mut self, host: usize, names: &[&'static str], claim: &Claim) -> Outcome {
        let (t, claimer) = (&self.hosts[host], &mut self.claimers[host]);
        let kinds = Vec::from_iter(claim.kinds().iter().map(|(kind, _)| kind.clone()));
        let next_due = t.read(|tx| claimer.next_due(tx, &kinds))?;
        let taken = t.write(|tx| claimer.claim(tx, claim))?;
        let (rule, total) = ("a claim keeps to its total", claim.total());
        require(taken.len() <= total, rule, total, taken.len())?;
        let is_known = taken.is_empty() || next_due.is_some_and(|due| due <= t.at(0));
        let rule = "`next_due` knows of a job that can start";
        require(is_known, rule, t.at(0), next_due)?;

        for leased in &taken {
            self.take(host, leased)?;
        }
        let lines = names.iter().flat_map(|it| Priority::ALL.map(|p| (it, p)));
        let left = lines.flat_map(|(it, p)| self.model.startable(it, p, Start::Required));
        let left = numbers(&Vec::from_iter(left));
        let rule = "a claim with room leaves no job that may start";
        require(taken.len() == total || left.is_empty(), rule, [0; 0], left)
    }

    fn take(&mut self, host: usize, leased: &LeasedJob) -> Outcome {
        let Some(index) = self.index_of(leased.job.id) else {
            return require(false, "a claim takes only its kinds", (), &leased.job);
        };
        let row = self.model.rows[index].clone();
        self.check_choice(&row)?;
        if self.model.is_fair(row.name) {
            self.check_turn(host, &row)?;
        }

        let model = &self.model;
        let is_ousted = |other: &&Row| {
            other.id == row.id || (!model.is_live(other) && model.share_a_cap(&row, other))
        };
        let ousted = Vec::from_iter(model.rows.iter().filter(is_ousted).map(|it| it.id));
        for held in &mut self.held {
            held.is_lost |= ousted.contains(&held.lease.job);
        }
        self.held.push(Held {
            lease: leased.lease(),
            is_lost: false,
        });
        self.model.start(index, leased.lease_end.as_millis());
        self.end_broken_waits();

        let row = &self.model.rows[index];
        let came = (leased.job.attempts, leased.job.lapses);
        let expected = (row.attempts, row.lapses);
        let rule = "a start spends an attempt, or after a lapse adds a lapse";
        require(came == expected, rule, expected, came)
    }

    fn check_choice(&self, row: &Row) -> Outcome {
        let allowed = self.model.startable(row.name, row.priority, Start::Allowed);
        let (allowed, number) = (numbers(&allowed), row.number);
        let rule = "a claim takes only a job that no limit or pause holds back";
        require(allowed.contains(&number), rule, &allowed, number)?;

        let is_fair = self.model.is_fair(row.name);
        let goes_first = |other: &&Row| {
            let is_older = (other.due, other.number) < (row.due, number);
            let is_rival = other.priority == row.priority && (!is_fair || other.group == row.group);
            other.priority < row.priority || (is_rival && is_older)
        };
        let required = Priority::ALL.map(|it| self.model.startable(row.name, it, Start::Required));
        let first = Vec::from_iter(required.into_iter().flatten().filter(goes_first));
        let rule =
            "jobs that may start go by priority, and then oldest first or in their group's order";
        require(first.is_empty(), rule, numbers(&first), number)
    }

    fn check_turn(&mut self, host: usize, row: &Row) -> Outcome {
        let waiting = self
            .model
            .startable(row.name, row.priority, Start::Required);
        let mut others = BTreeSet::from_iter(waiting.iter().map(|it| it.group));
        others.remove(&row.group);
        let waiter = |group| (host, row.name, row.priority, group);
        self.passed_by.remove(&waiter(row.group));
        for group in others {
            let passed_by = self.passed_by.entry(waiter(group)).or_default();
            let rule = "no group has two turns while another waits for one";
            require(passed_by.insert(row.group), rule, group, row.group)?;
        }
        Ok(())
    }

    fn end_broken_waits(&mut self) {
        self.passed_by.retain(|&(_, name, priority, group), _| {
            let waiting = self.model.startable(name, priority, Start::Required);
            waiting.iter().any(|row| row.group == group)
        });
    }

    fn act(&mut self, action: Action, back: usize) -> Outcome {
        let Some(place) = self.held.len().checked_sub(back + 1) else {
            return Ok(());
        };
        let Held { lease, is_lost } = self.held.remove(place);
        let fenced = self.hosts[back % HOSTS].write(|tx| match action {
            Action::Finish => tx.settle(&[lease.settle(Verdict::Done)]),
            Action::Retry => tx.settle(&[lease.settle(retry_in(0))]),
            Action::Release => tx.settle(&[lease.settle(Verdict::Release)]),
            Action::Extend => tx.extend(&[lease], LeaseTtl::new(ms(EXTENSION))?),
        })?;
        let Some(index) = self.index_of(lease.job).filter(|_| !is_lost) else {
            let (rule, lost) = (
                "a lease is lost with its job or its slot",
                Fenced::LeaseLost,
            );
            return require(fenced == [lost], rule, lost, &fenced);
        };
        if fenced != [Fenced::Applied] {
            // Any claim under a policy may have ended it, once it had lapsed.
            let has_lapsed = !self.model.is_live(&self.model.rows[index]);
            return require(has_lapsed, "a live lease holds", Fenced::Applied, fenced);
        }

        let (now, row) = (self.model.now, &mut self.model.rows[index]);
        match action {
            Action::Finish => drop(self.model.rows.remove(index)),
            Action::Retry => (row.due, row.lease_end, row.lapses) = (now, None, 0),
            Action::Release => (row.lease_end, row.attempts) = (None, row.attempts - 1),
            Action::Extend => {
                row.lease_end = row.lease_end.max(Some(now + EXTENSION as i64));
                self.held.push(Held { lease, is_lost });
            }
        }
        Ok(())
    }

    fn probe(&self, name: &str) -> Outcome {
        let (t, kind) = (&self.hosts[1], self.kind(name)?);
        t.write(|tx| groups(tx)?.prepare(std::slice::from_ref(&kind), &[]))?;
        let mut line = self.model.line(name, Priority::Normal);
        // A job with an ordering key need not be in line before it is due.
        line.retain(|row| row.due <= self.model.now);
        let of = |group| Vec::from_iter(line.iter().copied().filter(|row| row.group == group));
        let mut firsts =
            Vec::from_iter(GROUPS[1..].iter().filter_map(|it| of(*it).first().copied()));
        firsts.sort_by_key(|row| row.group);

        let mut parts = vec![(Part::All, line.clone()), (Part::GroupsAfter(None), firsts)];
        for group in GROUPS {
            let key = group.map(Key::new).transpose()?;
            parts.push((key.map_or(Part::Ungrouped, Part::Group), of(group)));
        }
        let probe = |part: &Part| Probe::new(kind.clone(), Priority::Normal, part.clone(), 1000);
        let probes = Vec::from_iter(parts.iter().map(|(part, _)| probe(part)));
        for ((part, expected), found) in parts.iter().zip(read(t, |it| it.probe(&probes))?) {
            let due = found
                .jobs
                .iter()
                .filter(|it| it.place.due <= self.model.now);
            let rows = due.map(|job| self.index_of(job.id));
            let came = Vec::from_iter(rows.map(|it| it.map_or(0, |it| self.model.rows[it].number)));
            let rule = format!("a probe for {part:?} answers as the model does");
            require(came == numbers(expected), &rule, numbers(expected), came)?;
        }
        Ok(())
    }
}
