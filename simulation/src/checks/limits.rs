//! No limit is passed, and a job that one holds back costs no attempt and no write.

use std::collections::BTreeMap;
use std::time::Duration;

use storage_core::{Rate, Timestamp};

use super::ledger::{Ledger, Process, Sharers};
use super::{Checked, require};
use crate::plan::{Action, JobNo, ms};
use crate::trace::{Change, Entry, Event, ProcessNo, Role, Start};

/// From a claim to a start: the round's commit, and a handler's wait for the lock. Neither is slow.
const START_DELAY: Duration = ms(100);

/// A round can lose a race, or follow the end of a call. Nothing explains more in a row.
const MOST_EMPTY_ROUNDS: u32 = 3;

#[derive(Default)]
pub(super) struct Limits {
    /// The claims under each rate, since the rules or the clock last changed. A job that its round
    /// gave back is left out.
    claims: BTreeMap<Sharers, Vec<Claim>>,
    /// The jobs that the round which is being committed has claimed and kept.
    unchecked: Vec<JobNo>,
    stepped_at: Option<Duration>,
}

#[derive(Clone, Copy)]
struct Claim {
    job: JobNo,
    process: ProcessNo,
    /// The store's.
    time: Timestamp,
    /// A job that may be expired, needless or poison needs a permit only once it starts.
    needs_permit: bool,
}

impl Limits {
    pub(super) fn check(&mut self, ledger: &Ledger<'_>, entry: &Entry) -> Checked {
        match (&entry.event, ledger.process(entry)) {
            (Event::Fault(Action::StepClock(_)), _) => {
                self.claims.clear();
                self.stepped_at = Some(entry.at);
            }
            (
                Event::Changed {
                    change: Change::Policy(_),
                    ..
                },
                None,
            ) => {
                self.claims.clear();
            }
            (
                Event::Changed {
                    role,
                    made_at,
                    change,
                },
                Some(process),
            ) if *role != Role::Housekeeping => {
                self.check_change(ledger, process, *made_at, change)?
            }
            (Event::Wrote(Role::Round, _), _) => self.check_rates(ledger)?,
            (Event::Started(start), Some(process)) => {
                check_start(ledger, entry, process, start)?;
                self.count_starts(ledger, process, start)?;
            }
            (Event::Asked(Role::Round), Some(process)) => {
                let rounds = process.empty_rounds;
                require!(
                    rounds <= MOST_EMPTY_ROUNDS || !process.is_at_ease(entry.at),
                    None,
                    "{rounds} rounds in a row have had nothing to write"
                );
            }
            _ => {}
        }
        Ok(())
    }

    fn check_change(
        &mut self,
        ledger: &Ledger<'_>,
        process: &Process<'_>,
        made_at: Duration,
        change: &Change,
    ) -> Checked {
        let store_time = |lease_end: Timestamp| lease_end.checked_sub(process.plan.lease).unwrap();
        match *change {
            Change::Claimed {
                job,
                attempt,
                lapses,
                lease_end,
            } => {
                let (record, time) = (&ledger.jobs[&job], store_time(lease_end));
                let failures = record.failures;
                require!(
                    attempt == failures + 1,
                    job,
                    "this is attempt {attempt}, after {failures} failures"
                );
                check_pauses(ledger, process, job, made_at, time)?;
                if process.must_follow(ledger.rules.changed_at, made_at) {
                    check_caps(ledger, job, time, |_| true)?;
                    let may_be_needless = record.content.is_some() && (lapses > 0 || attempt > 1);
                    let has_expired = record.expires_at.is_some_and(|expiry| expiry <= time);
                    let is_poison = lapses >= process.plan.max_lapses;
                    let claim = Claim {
                        job,
                        process: process.number,
                        time,
                        needs_permit: !(may_be_needless || has_expired || is_poison),
                    };
                    for (sharers, _) in ledger.rules.rates(record) {
                        self.claims.entry(sharers).or_default().push(claim);
                    }
                    self.unchecked.push(job);
                } else {
                    // It counts permits by the old rate.
                    self.claims.clear();
                }
                let began_before_step = |&(_, at): &(Role, Duration)| Some(at) <= self.stepped_at;
                if process.waiting.iter().any(began_before_step) {
                    self.claims.clear();
                }
            }
            // A lease that has lapsed comes back to life, perhaps in a slot that was given away.
            Change::Extended(job, end) if ledger.is_under_present_rules(job) => {
                let is_counted = |other| ledger.is_under_present_rules(other);
                check_caps(ledger, job, store_time(end), is_counted)?;
            }
            Change::Settled(job, ..) if self.unchecked.contains(&job) => {
                self.unchecked.retain(|&own| own != job);
                for (sharers, _) in ledger.rules.rates(&ledger.jobs[&job]) {
                    let claims = self.claims.entry(sharers).or_default();
                    if let Some(last) = claims.iter().rposition(|claim| claim.job == job) {
                        claims.remove(last);
                    }
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Checks each span that ends with a claim of the round that has just committed.
    fn check_rates(&mut self, ledger: &Ledger<'_>) -> Checked {
        for number in std::mem::take(&mut self.unchecked) {
            let job = &ledger.jobs[&number];
            for (sharers, rate) in ledger.rules.rates(job) {
                let claims = self.claims.get(&sharers).map_or(&[][..], Vec::as_slice);
                if let Some(last) = claims.iter().rposition(|claim| claim.job == number) {
                    let burst = ledger.rules.burst(&job.kind, &sharers);
                    check_spans(&claims[..=last], &sharers, rate, burst)?;
                }
            }
        }
        Ok(())
    }

    /// Counts the claims that were left out and have led to a start, and checks each span with one.
    fn count_starts(
        &mut self,
        ledger: &Ledger<'_>,
        process: &Process<'_>,
        start: &Start,
    ) -> Checked {
        for &(number, _) in &start.jobs {
            let Some(job) = ledger.jobs.get(&number) else {
                continue;
            };
            for (sharers, rate) in ledger.rules.rates(job) {
                let claims = self.claims.entry(sharers.clone()).or_default();
                let is_own = |it: &Claim| it.job == number && it.process == process.number;
                let own = claims.iter().rposition(is_own);
                let Some(own) = own.filter(|&own| !claims[own].needs_permit) else {
                    continue;
                };
                claims[own].needs_permit = true;
                let burst = ledger.rules.burst(&job.kind, &sharers);
                for last in own..claims.len() {
                    check_spans(&claims[..=last], &sharers, rate, burst)?;
                }
            }
        }
        Ok(())
    }
}

/// Checks each span that ends with the last of `claims`.
fn check_spans(claims: &[Claim], sharers: &Sharers, rate: Rate, burst: u32) -> Checked {
    let Some(last) = claims.last().filter(|claim| claim.needs_permit) else {
        return Ok(());
    };
    let counted = claims.iter().rev().filter(|claim| claim.needs_permit);
    for (count, first) in (1..).zip(counted) {
        let span = last.time.since(first.time);
        let earned = (span * rate.starts()).as_millis() / rate.period().as_millis();
        require!(
            count <= u128::from(burst) + 1 + earned,
            last.job,
            "{sharers:?} have {count} starts in {span:?}, at {rate} and a burst of {burst}"
        );
    }
    Ok(())
}

fn check_caps(
    ledger: &Ledger<'_>,
    job: JobNo,
    time: Timestamp,
    is_counted: impl Fn(JobNo) -> bool,
) -> Checked {
    for (sharers, cap) in ledger.rules.caps(&ledger.jobs[&job]) {
        let others = ledger.in_slots(&sharers, time).map(|(number, _)| number);
        let others = Vec::from_iter(others.filter(|&other| other != job && is_counted(other)));
        require!(
            others.len() < cap as usize,
            job,
            "it is leased beside {others:?}, and {sharers:?} have a cap of {cap}"
        );
    }
    Ok(())
}

fn check_pauses(
    ledger: &Ledger<'_>,
    process: &Process<'_>,
    job: JobNo,
    made_at: Duration,
    time: Timestamp,
) -> Checked {
    for pause in ledger.rules.pauses(&ledger.jobs[&job], time) {
        let is_known = pause.set_by == Some(process.number)
            || process.must_follow(Some(pause.set_at), made_at);
        // A pause that was over need not begin again.
        require!(
            !is_known || ledger.has_clock_stepped_back,
            job,
            "it is claimed during a pause"
        );
    }
    Ok(())
}

fn check_start(
    ledger: &Ledger<'_>,
    entry: &Entry,
    process: &Process<'_>,
    start: &Start,
) -> Checked {
    for &(number, _) in &start.jobs {
        let job = ledger.jobs.get(&number);
        let Some(job) = job.filter(|job| job.is_held_by(process.number)) else {
            continue;
        };
        let claimed_at = job.lease.unwrap().claimed_at;
        let has_rate = ledger.is_under_present_rules(number) && ledger.rules.rates(job).count() > 0;
        let is_late = entry.at > claimed_at + START_DELAY;
        // After an outage, a start may wait behind older jobs whose leases are in doubt.
        let since = claimed_at.saturating_sub(process.plan.lease);
        require!(
            !(has_rate && is_late) || process.was_disturbed(since, entry.at),
            number,
            "it has a rate, and was reserved ahead of its start"
        );
    }
    Ok(())
}
