//! Verdicts that are not yet saved.
//!
//! Fresh ones are saved together. If that fails in a way that one of them may have caused, they
//! are set aside, and tried in ever smaller groups, until each is saved or has failed alone. One
//! that cannot be saved thus holds up no other.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::leases::HeldLease;
use crate::policy::claimer::Freed;
use crate::time::earliest;
use crate::worker::context::Context;
use crate::worker::kinds::KindIndex;
use crate::worker::machine::arrival::Arrival;
use crate::worker::machine::policies::PauseRequest;
use crate::worker::machine::store_backoff::StoreBackoff;
use crate::worker::note::Note;
use crate::worker::settings::Policy;
use crate::{ErrorKind, ErrorText, Job, JobId, Lease, LeaseTtl, Verdict};

/// How long an outcome waits for room in a full store before it does without its error text.
const WAIT_FOR_ROOM: Duration = Duration::from_secs(5);

/// Replaces that text. The log has the whole of it.
const NO_ROOM: &str = "(no room)";

/// A verdict to save, with what observers are told once it is.
#[derive(Debug)]
pub(crate) struct Unsaved {
    pub(crate) lease: HeldLease,
    pub(crate) kind: KindIndex,
    pub(crate) verdict: Verdict,
    pub(crate) ran_for: Option<Duration>,
    /// What a commit of unknown outcome would have saved. A lost lease most likely means it did.
    pub(crate) maybe_saved: Option<Verdict>,
    /// What its handler has asked for.
    pub(crate) pause: Option<Box<PauseRequest>>,
    /// What the claimer must hear once it is saved.
    pub(crate) freed: Option<Box<Freed>>,
    /// What the history must hear, in the same transaction.
    pub(crate) note: Option<Box<Note>>,
    /// Present if the job has marks or is to hold its key, which the same transaction follows up on.
    pub(crate) followed: Option<Context>,
    /// Present once it has failed alone.
    stuck: Option<Stuck>,
    /// Counts the worker's outcomes.
    number: u64,
}

#[derive(Clone, Copy, Debug)]
struct Stuck {
    since: Instant,
    last_error: ErrorKind,
}

impl Unsaved {
    pub(crate) fn new(lease: HeldLease, kind: KindIndex, verdict: Verdict) -> Self {
        Self {
            lease,
            kind,
            verdict,
            ran_for: None,
            maybe_saved: None,
            pause: None,
            freed: None,
            note: None,
            followed: None,
            stuck: None,
            number: 0,
        }
    }

    /// The outcome of `attempt`.
    pub(crate) fn of(mut self, attempt: &Context, policy: &Policy) -> Self {
        let job = attempt.job();
        if job.headers.has_marks() || policy.stops(job, &self.verdict) {
            self.followed = Some(attempt.clone());
        }
        self
    }

    /// Drops its pause, or else its error text, if that has waited long enough for room, and says whether it did.
    fn shorten(&mut self, now: Instant) -> bool {
        let is_overdue = self.stuck.is_some_and(|stuck| {
            stuck.last_error == ErrorKind::Full && stuck.since + WAIT_FOR_ROOM <= now
        });
        if is_overdue && self.pause.take().is_some() {
            return true;
        }
        match &mut self.verdict {
            Verdict::Retry(_, error) | Verdict::Dead(error)
                if is_overdue && error.as_str().len() > NO_ROOM.len() =>
            {
                *error = ErrorText::new(NO_ROOM);
                true
            }
            _ => false,
        }
    }
}

/// What is known of why a group of outcomes was not saved.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cause {
    /// Another part of its transaction failed, or the store as a whole.
    Elsewhere,
    /// The commit failed, and had other parts too.
    Shared,
    /// The group itself failed, with this kind of error.
    Itself(ErrorKind),
}

#[derive(Debug)]
pub(crate) struct Outcomes {
    fresh: Vec<Unsaved>,
    fresh_due: Option<Instant>,
    /// Outcomes whose workflows were locked. They go with the next fresh ones.
    postponed: Vec<Unsaved>,
    /// Groups that were set aside, and have yet to be tried by themselves.
    untried: VecDeque<Vec<Unsaved>>,
    /// Outcomes that failed alone. They are tried again in turn.
    stuck: VecDeque<Unsaved>,
    pub(crate) stuck_backoff: StoreBackoff,
    pushed: u64,
}

impl Outcomes {
    pub(crate) fn new(lease: LeaseTtl) -> Self {
        Self {
            fresh: Vec::new(),
            fresh_due: None,
            postponed: Vec::new(),
            untried: VecDeque::new(),
            stuck: VecDeque::new(),
            stuck_backoff: StoreBackoff::new(lease),
            pushed: 0,
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        !self.has_pending() && self.stuck.is_empty() && self.postponed.is_empty()
    }

    /// Whether there are any that may be saved soon.
    pub(crate) fn has_pending(&self) -> bool {
        !self.fresh.is_empty() || !self.untried.is_empty()
    }

    pub(crate) fn stuck(&self) -> usize {
        self.stuck.len()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Unsaved> {
        let set_aside = self.untried.iter().flatten().chain(&self.stuck);
        self.fresh.iter().chain(&self.postponed).chain(set_aside)
    }

    /// Adds an outcome that should be saved by `due`.
    pub(crate) fn push(&mut self, mut unsaved: Unsaved, due: Instant) {
        self.pushed += 1;
        unsaved.number = self.pushed;
        self.fresh.push(unsaved);
        self.fresh_due = earliest([self.fresh_due, Some(due)]);
    }

    /// Takes back an outcome that a round has left out.
    pub(crate) fn postpone(&mut self, unsaved: Unsaved, due: Instant) {
        self.postponed.push(unsaved);
        self.fresh_due = earliest([self.fresh_due, Some(due)]);
    }

    /// If a claim brought a job whose outcome is here, keeps the new token for it and returns
    /// true. The outcome goes in the next round: until then, a crash would count against its job.
    pub(crate) fn adopt(&mut self, claimed: &Arrival, now: Instant) -> bool {
        let latest = self.latest_for(claimed.job()).map(|unsaved| unsaved.number);
        let Some(mut unsaved) = latest.and_then(|number| self.remove(number)) else {
            return false;
        };
        unsaved.lease.adopt(claimed.token);
        self.fresh.push(unsaved);
        self.fresh_due = Some(now);
        true
    }

    /// The outcome of the present attempt at `job`. After commits of unknown outcome there can be
    /// others, which were saved or lost without the worker's knowing. A release says the least.
    fn latest_for(&self, job: &Job) -> Option<&Unsaved> {
        self.iter()
            .filter(|unsaved| unsaved.lease.may_have_lapsed_into(job))
            .max_by_key(|unsaved| (unsaved.verdict != Verdict::Release, unsaved.number))
    }

    fn remove(&mut self, number: u64) -> Option<Unsaved> {
        let is_wanted = |unsaved: &Unsaved| unsaved.number == number;
        if let Some(position) = self.stuck.iter().position(is_wanted) {
            return self.stuck.remove(position);
        }
        let groups = [&mut self.fresh, &mut self.postponed].into_iter();
        let removed = groups.chain(&mut self.untried).find_map(|group| {
            let position = group.iter().position(is_wanted)?;
            Some(group.remove(position))
        });
        self.untried.retain(|group| !group.is_empty());
        removed
    }

    pub(crate) fn leases(&self) -> impl Iterator<Item = Lease> {
        self.iter().flat_map(|unsaved| unsaved.lease.leases())
    }

    pub(crate) fn fresh_due(&self) -> Option<Instant> {
        self.fresh_due
    }

    pub(crate) fn take_fresh(&mut self) -> Vec<Unsaved> {
        self.fresh_due = None;
        self.fresh.append(&mut self.postponed);
        // The next round is likely to save as many.
        let next = Vec::with_capacity(self.fresh.len());
        std::mem::replace(&mut self.fresh, next)
    }

    /// When a group that was set aside can next be tried.
    pub(crate) fn retry_due(&self, now: Instant) -> Option<Instant> {
        if !self.untried.is_empty() {
            return Some(now);
        }
        self.stuck.front().map(|_| self.stuck_backoff.postpone(now))
    }

    pub(crate) fn take_retry(&mut self) -> Vec<Unsaved> {
        let group = self.untried.pop_front();
        group.unwrap_or_else(|| self.stuck.pop_front().into_iter().collect())
    }

    /// Takes back an outcome that has failed alone in a full store, to be tried at once without its
    /// note. Its job's end is what frees room.
    pub(crate) fn retry_without_note(&mut self, mut unsaved: Unsaved) {
        unsaved.note = None;
        self.untried.push_front(vec![unsaved]);
    }

    /// Takes back a `group` that was not saved. Returns the job whose outcome has now failed alone
    /// for the first time, if there is one.
    pub(crate) fn take_back(
        &mut self,
        mut group: Vec<Unsaved>,
        cause: Cause,
        now: Instant,
        random: &mut Rng,
    ) -> Option<JobId> {
        let was_stuck = group.first()?.stuck.is_some() && group.len() == 1;
        match cause {
            Cause::Itself(error) if group.len() == 1 => {
                let mut unsaved = group.pop()?;
                let job = unsaved.lease.job;
                unsaved.stuck = Some(Stuck {
                    since: unsaved.stuck.map_or(now, |stuck| stuck.since),
                    last_error: error,
                });
                self.stuck.push_back(unsaved);
                self.stuck_backoff.fail(now, random);
                if error == ErrorKind::Full {
                    self.shorten_overdue(now);
                }
                return (!was_stuck).then_some(job);
            }
            _ if was_stuck => self.stuck.extend(group),
            Cause::Elsewhere => {
                self.fresh.splice(..0, group);
                self.fresh_due = Some(now);
            }
            Cause::Shared | Cause::Itself(_) => self.split(group, cause),
        }
        None
    }

    /// Shortens every outcome that has waited long enough for room, and makes them a new group.
    /// In their turns, a second apart, a thousand would take a quarter of an hour.
    fn shorten_overdue(&mut self, now: Instant) {
        let mut shortened = Vec::new();
        for mut unsaved in std::mem::take(&mut self.stuck) {
            if unsaved.shorten(now) {
                shortened.push(unsaved);
            } else {
                self.stuck.push_back(unsaved);
            }
        }
        if !shortened.is_empty() {
            self.untried.push_back(shortened);
        }
    }

    /// Sets `group` aside, with its finished jobs first: deleting them is what frees room.
    fn split(&mut self, group: Vec<Unsaved>, cause: Cause) {
        let is_done = |unsaved: &Unsaved| unsaved.verdict == Verdict::Done;
        let (mut first, mut second): (Vec<_>, Vec<_>) = group.into_iter().partition(is_done);
        if cause != Cause::Shared && (first.is_empty() || second.is_empty()) {
            first.append(&mut second);
            second = first.split_off(first.len() / 2);
        }
        for part in [second, first] {
            if !part.is_empty() {
                self.untried.push_front(part);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Kind, Timestamp, Token};

    const FULL: Cause = Cause::Itself(ErrorKind::Full);

    fn group(verdicts: &[Verdict]) -> Vec<Unsaved> {
        let unsaved = |(id, verdict): (u128, &Verdict)| {
            let kind = Kind::new("a", 1).unwrap();
            let job = Job::new(JobId::from_u128(id), kind, Vec::new(), Timestamp::MIN);
            Unsaved::new(
                HeldLease::new(&job, Token::random().unwrap()),
                0,
                verdict.clone(),
            )
        };
        (0..).zip(verdicts).map(unsaved).collect()
    }

    fn none() -> Outcomes {
        Outcomes::new(LeaseTtl::new(Duration::from_secs(60)).unwrap())
    }

    fn fail(outcomes: &mut Outcomes, group: Vec<Unsaved>, cause: Cause) -> Option<JobId> {
        outcomes.take_back(group, cause, Instant::now(), &mut Rng::with_seed(0))
    }

    #[test]
    fn an_outcome_that_fails_alone_is_reported_once_and_stays_apart() {
        let mut outcomes = none();
        let first = fail(&mut outcomes, group(&[Verdict::Done]), FULL);
        assert_eq!(first, Some(JobId::from_u128(0)));
        for cause in [FULL, Cause::Elsewhere, Cause::Shared] {
            let again = outcomes.take_retry();
            assert_eq!(fail(&mut outcomes, again, cause), None);
            assert_eq!((outcomes.stuck(), outcomes.has_pending()), (1, false));
        }
    }

    #[test]
    fn finished_jobs_go_first_and_only_a_group_at_fault_is_halved() {
        use Verdict::{Done, Release};
        let parts = |verdicts: &[Verdict], cause| {
            let mut outcomes = none();
            fail(&mut outcomes, group(verdicts), cause);
            let ids =
                |part: Vec<Unsaved>| Vec::from_iter(part.iter().map(|it| it.lease.job.as_u128()));
            [outcomes.take_retry(), outcomes.take_retry()].map(ids)
        };
        assert_eq!(
            parts(&[Release, Release, Release, Done], FULL),
            [vec![3], vec![0, 1, 2]]
        );
        assert_eq!(parts(&[Done, Done], FULL), [[0], [1]]);
        assert_eq!(parts(&[Done, Done], Cause::Shared), [vec![0, 1], vec![]]);
    }
}
