//! Put, claim, extend, settle and fan-out.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use storage_core::backend::{
    CheckedEvent, CheckedJob, Editor, GroupStore, HistoryStore, Hold, IdParts, KeySpace, Position,
    RecordStore, history,
};
use storage_core::{
    Claim, DeadLetter, DeadLetterId, Error, ErrorKind, ErrorText, FanoutStore, Fenced, Job, JobId,
    JobState, Key, Kind, Lease, LeaseTtl, LeasedJob, Priority, Receipt, Result, Settlement, Store,
    Token, Verdict,
};

use super::{Row, Tx};
use crate::bugs::Bug::*;

impl Tx {
    /// Ids ascend, so that a history does the same each time. `rank` sorts before the count.
    pub(super) fn new_id(&self, rank: u32) -> u128 {
        let count = self.shared.ids.fetch_add(1, Ordering::Relaxed);
        IdParts {
            head: IdParts::first_head(self.now),
            nonce: i64::from(rank) << 32 | i64::from(count),
        }
        .join()
    }

    fn put(&mut self, new: &CheckedJob) -> Result<Receipt> {
        let id = JobId::from_u128(self.new_id(0));
        if let Some(unique) = &new.unique {
            let mut key = (unique.space, unique.key.clone());
            if self.has(EventIdsShareTheKeySpace) {
                key.0 = KeySpace::Job;
            }
            match self.view(LooksUpAKeyBeforeTheLock).keys.get(&key) {
                Some((first, ..)) if self.has(IgnoresTheFingerprint) => {
                    return Ok(Receipt::repeated(*first));
                }
                Some((first, _, fingerprint)) => return unique.repeat_of(*first, fingerprint),
                None => (self.state.keys).insert(key, (id, self.now, unique.fingerprint.clone())),
            };
        }
        let job = new.to_job(id, self.now);
        let is_blocked = self.view(LooksForAHeadBeforeTheLock).has_ordering_key(&job);
        self.enqueue(job, is_blocked);
        Ok(Receipt::created(id))
    }

    pub(super) fn enqueue(&mut self, job: Job, is_blocked: bool) {
        self.state.last_seq += 1;
        self.state.rows.push(Row {
            job: Arc::new(job),
            seq: self.state.last_seq,
            is_blocked,
            hold: Hold::None,
            token: None,
            lease_end: None,
        });
    }

    /// Lets the first job with the ordering key of `gone` go, from the row `from` on.
    pub(super) fn unblock(&mut self, gone: &Job, from: usize) {
        let Some(key) = &gone.ordering_key else {
            return;
        };
        let length = if self.has(FreesAKeyByItsFirstBytes) {
            512
        } else {
            usize::MAX
        };
        let start = |key: &Key| key.as_str().as_bytes()[..length.min(key.as_str().len())].to_vec();
        let has_key = |row: &&mut Row| row.job.ordering_key.as_ref().map(start) == Some(start(key));
        if let Some(next) = self.state.rows[from..].iter_mut().find(has_key) {
            next.is_blocked = next.hold != Hold::None;
            self.note_work(true);
        }
    }

    pub(super) fn is_paused(&self, kind: &Kind) -> bool {
        self.state.paused.contains(kind.name())
            && !(self.has(PausesOnlyTheFirstVersion) && kind.version() > 1)
    }

    /// The jobs that a claim could take, in its order.
    fn line(&self, claim: &Claim) -> Vec<&Row> {
        let mut line: Vec<_> = (self.view(ChoosesJobsBeforeTheLock).rows.iter())
            .filter(|row| row.state(self.now) == JobState::Available)
            .filter(|row| !(self.has(DueMeansStrictlyBefore) && row.job.due == self.now))
            .filter(|row| row.job.priority <= claim.lowest_priority())
            .collect();
        line.sort_by_key(|Row { job, lease_end, .. }| {
            let priority: Option<Priority> = (!self.has(IgnoresPriority)).then_some(job.priority);
            let lapsed_at = lease_end.filter(|_| self.has(LapsedJobLosesItsPlace));
            let put_at = self
                .has(TakesPutOrderFromTheClock)
                .then_some(job.created_at);
            (priority, lapsed_at.unwrap_or(job.due), put_at)
        });
        if self.has(ClaimDropsPausedJobsAfterAWindow) {
            let is_asked = |row: &&Row| claim.kinds().iter().any(|(kind, _)| *kind == row.job.kind);
            line.retain(is_asked);
            line.truncate(1000);
        }
        line.retain(|row| !self.is_paused(&row.job.kind));
        line
    }

    fn choose(&self, claim: &Claim) -> Vec<JobId> {
        let (mut chosen, mut bytes, mut counts) = (Vec::new(), 0, BTreeMap::<_, usize>::new());
        let mut budget = claim.byte_budget();
        if self.has(CutsTheBudgetTo32Bits) {
            budget = budget as u32 as usize;
        }
        for Row { job, .. } in self.line(claim) {
            let Some((kind, max)) = claim.kinds().iter().find(|(kind, _)| {
                let joined = |kind: &Kind| format!("{}{}", kind.name(), kind.version());
                *kind == job.kind
                    || self.has(ClaimsOtherVersions) && kind.name() == job.kind.name()
                    || self.has(JoinsNameAndVersion) && joined(kind) == joined(&job.kind)
            }) else {
                continue;
            };
            let count = counts.entry(kind).or_default();
            if *count >= *max && !self.has(IgnoresAKindsMaximum) {
                continue;
            }
            let fits = chosen.is_empty() || bytes + job.payload.len() <= budget;
            if !fits && self.has(SkipsAJobThatDoesNotFit) {
                continue;
            }
            if !fits || chosen.len() == claim.total() {
                break;
            }
            (*count, bytes) = (*count + 1, bytes + job.payload.len());
            chosen.push(job.id);
        }
        chosen
    }

    pub(super) fn lease_all(
        &mut self,
        jobs: Vec<JobId>,
        token: Token,
        ttl: LeaseTtl,
    ) -> Result<Vec<LeasedJob>> {
        let (lease_end, mut lapses) = (self.now.saturating_add(ttl.get()), Vec::new());
        let (counts_lapses, mut taken) = (!self.has(CountsALapseAsAnAttempt), Vec::new());
        let most_attempts = if self.has(AttemptsStopAt255) {
            255
        } else {
            u32::MAX
        };
        for id in jobs {
            let Some(row) = self.state.rows.iter_mut().find(|row| row.job.id == id) else {
                continue;
            };
            lapses.extend(row.lapse());
            let job = Arc::make_mut(&mut row.job);
            match row.lease_end {
                Some(_) if counts_lapses => job.lapses += 1,
                _ => job.attempts = most_attempts.min(job.attempts + 1),
            }
            (row.token, row.lease_end) = (Some(token), Some(lease_end));
            taken.push(LeasedJob::new(job.clone(), token, lease_end));
        }
        if !self.has(ClaimRecordsNoLapse) {
            history::lapsed(self, &lapses)?;
        }
        Ok(taken)
    }

    fn fence(&self, lease: &Lease, ignores_token: bool) -> Option<usize> {
        self.state.find(lease.job).filter(|&index| {
            let row = &self.state.rows[index];
            let half = |token: Token| token.as_i64() as i32;
            let half_matches =
                self.has(KeepsHalfAToken) && row.token.map(half) == Some(half(lease.token));
            (row.token == Some(lease.token) || half_matches || ignores_token && row.token.is_some())
                && !(self.has(FencesByTheClock) && row.lease_end <= Some(self.now))
        })
    }

    pub(super) fn finish(&mut self, index: usize) {
        let job = self.state.rows.remove(index).job;
        self.state.pages.remove(&job.id);
        self.unblock(&job, 0);
        if self.has(ForgetsAKeyWhenDone) {
            self.state.keys.retain(|_, (id, ..)| *id != job.id);
        }
    }

    pub(super) fn bury(&mut self, index: usize, reason: &ErrorText) -> Result<()> {
        let mut job = Arc::unwrap_or_clone(self.state.rows.remove(index).job);
        if !self.has(DeadHeadKeepsItsKey) {
            self.unblock(&job, 0);
        }
        if self.has(DropsTheVersionAtDeath) {
            job.kind = Kind::new(job.kind.name(), 1)?;
        }
        if self.has(DropsPagesAtDeath) {
            self.state.pages.remove(&job.id);
        }
        let rank = if self.has(OrdersDeathsOfOneTimeByJobId) {
            job.id.as_u128() as u32
        } else {
            0
        };
        let id = DeadLetterId::from_u128(self.new_id(rank));
        let letter = DeadLetter::new(id, self.now, reason.clone(), job);
        (self.state.dead).insert(Position::from(&letter), Arc::new(letter));
        Ok(())
    }

    fn put_back(&mut self, index: usize, verdict: &Verdict) -> Result<()> {
        let mut row = self.state.rows[index].clone();
        let job = Arc::make_mut(&mut row.job);
        match verdict {
            Verdict::Retry(when, error) => {
                job.due = when.resolve(self.now);
                let keeps_the_last = error.as_str().is_empty() && job.last_error.is_some();
                if !(keeps_the_last && self.has(AnEmptyErrorKeepsTheLast)) {
                    job.last_error = Some(error.clone());
                }
                if !self.has(RetryKeepsTheLapses) {
                    job.lapses = 0;
                }
            }
            Verdict::Defer(when) => {
                (job.due, job.lapses) = (when.resolve(self.now), 0);
                job.attempts = job.attempts.saturating_sub(1);
            }
            Verdict::Release if self.has(ReleaseKeepsTheAttempt) => {}
            Verdict::Release => job.attempts = job.attempts.saturating_sub(1),
            unknown => return Err(unknown.unsupported()),
        }
        row.lease_end = None;
        row.token = row.token.filter(|_| self.has(SettleLeavesTheToken));
        self.state.rows[index] = row;
        self.note_work(true);
        Ok(())
    }
}

impl Store for Tx {
    fn insert(&mut self, jobs: &[CheckedJob]) -> Result<Vec<Receipt>> {
        let before = self.state.clone();
        let receipts: Result<Vec<_>> = jobs.iter().map(|job| self.put(job)).collect();
        if receipts.is_err() && !self.has(ConflictKeepsPartOfItsBatch) {
            self.state = before;
        }
        self.note_work(receipts.iter().flatten().any(|receipt| receipt.created));
        receipts
    }

    fn claim(&mut self, claim: &Claim) -> Result<Vec<LeasedJob>> {
        let token = match self.has(DrawsItsOwnToken) {
            true => Token::random()?,
            false => claim.token()?,
        };
        self.lease_all(self.choose(claim), token, claim.ttl())
    }

    fn extend(&mut self, leases: &[Lease], ttl: LeaseTtl) -> Result<Vec<Fenced>> {
        let (end, shortens) = (
            Some(self.now.saturating_add(ttl.get())),
            self.has(ExtendShortens),
        );
        let extend = |lease| {
            let index = self.fence(lease, self.has(ExtendIgnoresTheToken));
            if let Some(row) = index.map(|index| &mut self.state.rows[index]) {
                row.lease_end = if shortens {
                    end
                } else {
                    end.max(row.lease_end)
                };
            }
            Fenced::from_match(index.is_some())
        };
        Ok(leases.iter().map(extend).collect())
    }

    fn settle(&mut self, settlements: &[Settlement]) -> Result<Vec<Fenced>> {
        let settle = |item: &Settlement| {
            let Some(index) = self.fence(&item.lease, self.has(SettleIgnoresTheToken)) else {
                return Ok(Fenced::LeaseLost);
            };
            match &item.verdict {
                Verdict::Done => self.finish(index),
                Verdict::Dead(reason) => self.bury(index, reason)?,
                other => self.put_back(index, other)?,
            }
            Ok(Fenced::Applied)
        };
        settlements.iter().map(settle).collect()
    }

    fn fanout(&mut self) -> Option<&mut dyn FanoutStore> {
        self.shared.has_parts.then_some(self)
    }

    fn records(&mut self) -> Option<&mut dyn RecordStore> {
        self.shared.has_parts.then_some(self)
    }

    fn history(&mut self) -> Option<&mut dyn HistoryStore> {
        self.shared.has_parts.then_some(self)
    }

    fn edit(&mut self, work: &mut dyn FnMut(&mut dyn Editor) -> Result<()>) -> Result<()> {
        if !self.shared.has_parts {
            return Err(Error::new(ErrorKind::Unsupported, "it has no editor"));
        }
        work(self)
    }

    fn groups(&mut self) -> Option<&mut dyn GroupStore> {
        self.shared.has_parts.then_some(self)
    }
}

impl FanoutStore for Tx {
    fn insert_event(&mut self, event: &CheckedEvent) -> Result<Receipt> {
        let receipt = self.put(&event.job)?;
        if receipt.created || self.has(FansOutARepeatTwice) {
            let mut numbered = Vec::from_iter(event.pages.iter().cloned().enumerate());
            if self.has(OrdersPagesAsText) {
                numbered.sort_by_key(|(number, _)| number.to_string());
            }
            let pages = self.state.pages.entry(receipt.id).or_default();
            pages.extend(numbered.into_iter().map(|(_, page)| page));
        }
        self.note_work(receipt.created && !self.has(AnEventWakesNobody));
        Ok(receipt)
    }

    fn take_page(&mut self, job: JobId) -> Result<Option<Vec<u8>>> {
        let pages = self.view(ReadsAPageBeforeTheLock).pages.get(&job);
        let page = pages.and_then(|pages| pages.front().cloned());
        if let Some(pages) = self.state.pages.get_mut(&job) {
            pages.pop_front();
        }
        Ok(page)
    }
}
