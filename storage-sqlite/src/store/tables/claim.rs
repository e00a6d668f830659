//! Choosing the next jobs, and leasing them.
//!
//! One index holds each kind's lanes in order: leased, then each priority. A claim reads the front
//! of each lane and jumps to the next at the first job that is not ready, so it never steps over
//! future, leased or blocked jobs.

use std::collections::HashSet;
use std::ops::ControlFlow::{Break, Continue};

use storage_core::backend::history::{self, Lapse};
use storage_core::backend::{IdParts, RowReader};
use storage_core::{
    Claim, ErrorText, Job, JobId, JobState, Kind, LeaseTtl, LeasedJob, Priority, Result, Timestamp,
    Token,
};

use super::lapsed::Entry;
use super::query::{Row, params};
use super::rows::{Place, job_id, read_extras, read_kind};
use super::{LEASED, SHORTEST_RUN, Tables, lane_of};

/// Claim order.
type Rank = (Priority, Timestamp, i64);

struct Candidate {
    job: Job,
    seq: i64,
    place: Place,
    /// The payload's size. `job` lacks a large one until it is taken.
    size: usize,
    /// That of its lapsed lease.
    token: Option<Token>,
}

/// The seq of a row that cannot be read, and the reason for its dead letter.
type Damaged = (i64, ErrorText);

impl Candidate {
    /// Reads the `{candidate}` columns after the place.
    fn read(row: &mut Row<'_>, kind: &Kind, place: Place) -> Result<Self, Damaged> {
        let mut reader = RowReader::new();
        let (seq, nonce, attempts, size) =
            (row.int(), row.int(), reader.count(row.int()), row.int());
        let (payload, has_extras) = (row.blob(), row.int() != 0);
        // Most jobs have nothing more to say, and each column read costs.
        let head = if has_extras { row.optional_int() } else { None };
        let id = IdParts {
            head: head.unwrap_or(seq),
            nonce,
        };
        let mut job = Job::new(job_id(id), kind.clone(), payload, id.time());
        job.attempts = attempts;
        job.priority = reader.priority(if has_extras {
            row.int()
        } else {
            place.lane - LEASED
        });
        job.due = reader.time(if has_extras {
            row.int()
        } else {
            place.ready_at
        });
        let mut token = None;
        if has_extras {
            read_extras(row, &mut reader, &mut job);
            token = Token::from_i64(row.int());
        }
        match reader.damage(job.id) {
            Some(reason) => Err((seq, reason)),
            None => Ok(Self {
                job,
                seq,
                place,
                size: size as usize,
                token,
            }),
        }
    }

    fn rank(&self) -> Rank {
        (self.job.priority, self.job.due, self.seq)
    }

    fn is_lapsed(&self) -> bool {
        self.place.lane == LEASED
    }

    fn lapse(&self) -> Option<Lapse> {
        Some(Lapse::of(
            &self.job,
            self.token.zip(self.place.lease_end())?,
        ))
    }

    /// Whether one statement can lease both.
    fn is_next_to(&self, next: &Self) -> bool {
        self.seq.checked_add(1) == Some(next.seq)
            && (self.place, &self.job.kind) == (next.place, &next.job.kind)
            && !self.is_lapsed()
    }
}

/// The best jobs found so far.
struct Shortlist {
    candidates: Vec<Candidate>,
    /// Set once the claim is full: nothing that ranks after this will be taken.
    cutoff: Option<Rank>,
    damaged: Vec<Damaged>,
}

impl Shortlist {
    /// Drops what cannot be taken, whatever other kinds bring.
    fn trim(&mut self, claim: &Claim) {
        self.candidates.sort_by_key(Candidate::rank);
        let fitting = claim.fitting(self.candidates.iter().map(|candidate| candidate.size));
        // The first job that does not fit stays, because it also stops smaller ones behind it.
        self.candidates.truncate(claim.total().min(fitting + 1));
        let is_full = self.candidates.len() == claim.total() || self.candidates.len() > fitting;
        self.cutoff = match self.candidates.last() {
            Some(last) if is_full => Some(last.rank()),
            _ => None,
        };
    }
}

impl Tables<'_> {
    pub(in crate::store) fn claim(&mut self, claim: &Claim) -> Result<Vec<LeasedJob>> {
        let now = self.now()?;
        let mut list = Shortlist {
            candidates: Vec::with_capacity(claim.total()),
            cutoff: None,
            damaged: Vec::new(),
        };
        for (kind, max) in claim.kinds() {
            let before = list.candidates.len();
            self.shortlist_kind(&mut list, claim, (kind, *max), now)?;
            if list.candidates.len() > before {
                list.trim(claim);
            }
        }
        let mut taken = list.candidates;
        taken.truncate(claim.fitting(taken.iter().map(|candidate| candidate.size)));
        self.take(taken, list.damaged, claim.token()?, claim.ttl(), now)
    }

    pub(in crate::store) fn lease(
        &mut self,
        jobs: &[JobId],
        token: Token,
        ttl: LeaseTtl,
    ) -> Result<Vec<LeasedJob>> {
        self.require_format_2()?;
        let now = self.now()?;
        let (mut taken, mut damaged) = (Vec::with_capacity(jobs.len()), Vec::new());
        let mut seen = HashSet::with_capacity(jobs.len());
        let ids = jobs.iter().filter(|&&job| seen.insert(job));
        for id in ids.filter_map(|job| IdParts::split(job.as_u128())) {
            let read = |row: &mut Row<'_>| {
                let (kind, place) = (read_kind(row), Place::read(row));
                let is_free = place.state(now) == JobState::Available;
                is_free.then(|| Candidate::read(row, &kind, place))
            };
            match self.first(&self.sql.chosen, params![id.head, id.nonce], read)? {
                Some(Some(Ok(job))) => taken.push(job),
                Some(Some(Err(row))) => damaged.push(row),
                _ => {}
            }
        }
        self.take(taken, damaged, token, ttl, now)
    }

    fn take(
        &mut self,
        taken: Vec<Candidate>,
        damaged: Vec<Damaged>,
        token: Token,
        ttl: LeaseTtl,
        now: Timestamp,
    ) -> Result<Vec<LeasedJob>> {
        for (seq, reason) in damaged {
            let job = self.job_for_history(seq, now)?;
            self.bury(seq, &reason, now)?;
            if let Some(job) = job {
                history::buried(self, &job, &reason)?;
            }
        }
        if taken.is_empty() {
            return Ok(Vec::new());
        }

        let lease_end = now.saturating_add(ttl.get());
        for run in taken.chunk_by(Candidate::is_next_to) {
            self.lease_run(run, lease_end, token)?;
        }
        history::lapsed(
            self,
            &Vec::from_iter(taken.iter().filter_map(Candidate::lapse)),
        )?;
        let hand_out = |candidate: Candidate| {
            let (is_lapsed, mut job) = (candidate.is_lapsed(), candidate.job);
            if job.payload.len() < candidate.size {
                job.payload = self
                    .first(&self.sql.payload, params![candidate.seq], |row| row.blob())?
                    .unwrap_or_default();
            }
            let count = if is_lapsed {
                &mut job.lapses
            } else {
                &mut job.attempts
            };
            *count = count.saturating_add(1);
            Ok(LeasedJob::new(job, token, lease_end))
        };
        taken.into_iter().map(hand_out).collect()
    }

    fn lease_run(&mut self, run: &[Candidate], end: Timestamp, token: Token) -> Result<()> {
        if run.len() < SHORTEST_RUN {
            for job in run {
                self.execute(&self.sql.lease, params![job.seq, end, token])?;
            }
            return Ok(());
        }
        let (first, last) = (&run[0], &run[run.len() - 1]);
        let (kind, Place { lane, ready_at }) = (&first.job.kind, first.place);
        let (name, version) = (kind.name(), kind.version());
        let binds = params![
            name, version, lane, ready_at, first.seq, last.seq, end, token
        ];
        self.execute(&self.sql.lease_run, binds).map(drop)
    }

    /// Adds the first `max` claimable jobs of `kind` that can still make the claim.
    fn shortlist_kind(
        &mut self,
        list: &mut Shortlist,
        claim: &Claim,
        (kind, max): (&Kind, usize),
        now: Timestamp,
    ) -> Result<()> {
        let (first, last_lane) = (list.candidates.len(), lane_of(claim.lowest_priority()));
        let (mut lane, mut bytes, mut has_lapsed) = (Some(LEASED), 0, false);
        while let Some(from) = lane.filter(|&lane| lane <= last_lane) {
            let binds = params![kind.name(), kind.version(), from, last_lane];
            let next_lane = self.visit(&self.sql.line, binds, |row| {
                let place = Place::read(row);
                let is_ready = place.ready_at <= now.as_millis();
                if place.lane == LEASED || !is_ready {
                    has_lapsed |= is_ready;
                    return Break(Some(place.lane + 1));
                }
                // Most kinds of a claim end here, before the cost of reading the row.
                let is_behind = |(priority, due, _): Rank| {
                    (place.lane, place.ready_at) > (lane_of(priority), due.as_millis())
                };
                if list.cutoff.is_some_and(is_behind) {
                    return Break(None);
                }
                match Candidate::read(row, kind, place) {
                    Err(damaged) => list.damaged.push(damaged),
                    Ok(next) if list.cutoff.is_some_and(|cutoff| next.rank() > cutoff) => {
                        return Break(None);
                    }
                    Ok(next) => {
                        bytes += next.size;
                        list.candidates.push(next);
                    }
                }
                let is_enough = list.candidates.len() - first == max || bytes > claim.byte_budget();
                if is_enough { Break(None) } else { Continue(()) }
            })?;
            lane = next_lane.flatten();
        }

        if has_lapsed {
            self.shortlist_lapsed(list, claim, (kind, max), now)?;
            list.candidates[first..].sort_by_key(Candidate::rank);
            list.candidates.truncate(first + max);
        } else {
            self.set.lapsed.forget(kind);
        }
        Ok(())
    }

    /// Adds the first `max` jobs of `kind` whose leases have lapsed.
    fn shortlist_lapsed(
        &mut self,
        list: &mut Shortlist,
        claim: &Claim,
        (kind, max): (&Kind, usize),
        now: Timestamp,
    ) -> Result<()> {
        let mut line = self.lapsed_line(kind, now)?;
        let (mut previous, mut found, mut bytes) = (None, 0, 0);
        while let Some(entry) = line.next(previous) {
            let Entry { priority, due, seq } = entry;
            let is_too_low = priority.min(Priority::Low.rank()) > claim.lowest_priority().rank();
            if is_too_low || found == max || bytes > claim.byte_budget() {
                break;
            }
            let binds = params![kind.name(), kind.version(), now, priority, due, seq];
            let read = |row: &mut Row<'_>| {
                let place = Place::read(row);
                Candidate::read(row, kind, place)
            };
            match self.first(&self.sql.still_lapsed, binds, read)? {
                Some(Ok(next)) => {
                    (found, bytes) = (found + 1, bytes + next.size);
                    list.candidates.push(next);
                }
                Some(Err(damaged)) => list.damaged.push(damaged),
                None => line.remove(entry),
            }
            previous = Some(entry);
        }
        self.set.lapsed.remember(kind, line);
        Ok(())
    }
}
