//! Choosing the next jobs.
//!
//! One index holds each kind's lanes in order: leased, then each priority. A claim reads the front
//! of each lane and jumps to the next at the first job that is not ready, so it never steps over
//! future, leased or blocked jobs.

use std::ops::ControlFlow::{Break, Continue};

use storage_core::{Claim, Kind, LeasedJob, Priority, Result, Timestamp};

use super::candidate::{Candidate, Damaged, Rank};
use super::lapsed::Entry;
use super::query::{Row, params};
use super::rows::Place;
use super::{LEASED, Tables, lane_of};

/// The best jobs found so far.
struct Shortlist {
    candidates: Vec<Candidate>,
    /// Set once the claim is full: nothing that ranks after this will be taken.
    cutoff: Option<Rank>,
    damaged: Vec<Damaged>,
    rows_read: usize,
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
            rows_read: 0,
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
                list.rows_read += 1;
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
                    Ok(mut next) => {
                        next.row_number = Some(list.rows_read);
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
