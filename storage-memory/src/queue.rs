//! Put, claim, extend and settle.

use storage_core::backend::{
    CheckedEvent, CheckedJob, Editor, GroupStore, HistoryStore, Hold, LastFailure, RecordStore,
    history,
};
use storage_core::{
    Claim, FanoutStore, Fenced, JobId, JobState, Kind, Lease, LeaseTtl, LeasedJob, Priority,
    Receipt, Result, Settlement, Store, Timestamp, Token, Verdict,
};

use crate::MemoryTx;
use crate::state::State;

impl Store for MemoryTx {
    fn insert(&mut self, jobs: &[CheckedJob]) -> Result<Vec<Receipt>> {
        self.insert_jobs(jobs, Hold::None)
    }

    fn claim(&mut self, claim: &Claim) -> Result<Vec<LeasedJob>> {
        let (state, now) = self.open();
        let mut line = Vec::new();
        for (kind, max) in claim.kinds() {
            line.extend(state.first_in_line(kind, *max, claim.lowest_priority(), now));
        }
        line.sort_unstable();
        line.truncate(
            claim.fitting(
                line.iter()
                    .map(|(.., id)| state.jobs[id].content.payload.len()),
            ),
        );

        let jobs = Vec::from_iter(line.into_iter().map(|(.., id)| id));
        self.lease_available(&jobs, claim.token()?, claim.ttl(), now)
    }

    fn extend(&mut self, leases: &[Lease], ttl: LeaseTtl) -> Result<Vec<Fenced>> {
        let (state, now) = self.open();
        let end = now.saturating_add(ttl.get());
        let extend = |lease: &Lease| {
            let held = state.holds(lease);
            if held {
                state.update(lease.job, |entry| {
                    entry.lease = entry.lease.max(Some((lease.token, end)))
                });
            }
            Fenced::from_match(held)
        };
        Ok(leases.iter().map(extend).collect())
    }

    fn settle(&mut self, settlements: &[Settlement]) -> Result<Vec<Fenced>> {
        let (state, now) = self.open();
        let before = state.clone();
        let results: Result<_> = settlements
            .iter()
            .map(|item| state.settle(item, now))
            .collect();
        results.inspect_err(|_| *state = before)
    }

    fn fanout(&mut self) -> Option<&mut dyn FanoutStore> {
        Some(self)
    }

    fn records(&mut self) -> Option<&mut dyn RecordStore> {
        Some(self)
    }

    fn groups(&mut self) -> Option<&mut dyn GroupStore> {
        Some(self)
    }

    fn history(&mut self) -> Option<&mut dyn HistoryStore> {
        Some(self)
    }

    fn edit(&mut self, work: &mut dyn FnMut(&mut dyn Editor) -> Result<()>) -> Result<()> {
        let before = self.0.state.clone();
        work(self).inspect_err(|_| self.0.state = before)
    }

    fn last_failure(&mut self) -> LastFailure {
        LastFailure::Nothing
    }
}

impl MemoryTx {
    /// Leases those of `jobs` that are available at `now`.
    pub(crate) fn lease_available(
        &mut self,
        jobs: &[JobId],
        token: Token,
        ttl: LeaseTtl,
        now: Timestamp,
    ) -> Result<Vec<LeasedJob>> {
        let (state, end) = (&mut self.0.state, now.saturating_add(ttl.get()));
        let (mut leased, mut lapses) = (Vec::new(), Vec::new());
        for id in jobs {
            let entry = state.jobs.get(id);
            if let Some(entry) = entry.filter(|it| it.state(now) == JobState::Available) {
                lapses.extend(entry.lapse());
                leased.extend(state.lease(*id, token, end));
            }
        }
        history::lapsed(self, &lapses).map(|()| leased)
    }
}

impl FanoutStore for MemoryTx {
    fn insert_event(&mut self, event: &CheckedEvent) -> Result<Receipt> {
        let (state, now) = self.open();
        let id = JobId::from_u128(state.new_ids(now, 1)?[0]);
        let receipt = state.put(&event.job, Hold::None, id, now)?;
        if receipt.created {
            state
                .pages
                .insert(id, event.pages.iter().map(|page| page[..].into()).collect());
        }
        Ok(receipt)
    }

    fn take_page(&mut self, job: JobId) -> Result<Option<Vec<u8>>> {
        let page = self
            .0
            .state
            .pages
            .get_mut(&job)
            .and_then(|pages| pages.pop_front());
        Ok(page.map(|page| page.to_vec()))
    }
}

impl State {
    pub(crate) fn put(
        &mut self,
        job: &CheckedJob,
        hold: Hold,
        id: JobId,
        now: Timestamp,
    ) -> Result<Receipt> {
        if let Some(unique) = &job.unique {
            let key = (unique.space, unique.key.clone());
            if let Some((first, fingerprint)) = self.keys.get(&key) {
                return unique.repeat_of(*first, fingerprint);
            }
            self.keys.insert(key, (id, unique.fingerprint.clone()));
            self.keys_by_age
                .insert((unique.space, now, id), unique.key.clone());
        }
        self.enqueue(job.to_job(id, now), hold);
        Ok(Receipt::created(id))
    }

    /// The first `max` claimable jobs of `kind`, as keys that sort in claim order.
    fn first_in_line(
        &self,
        kind: &Kind,
        max: usize,
        lowest: Priority,
        now: Timestamp,
    ) -> Vec<(Priority, Timestamp, u64, JobId)> {
        let due = |lane| {
            self.lane(kind, lane)
                .take_while(move |place| place.at <= now)
        };
        let lapsed = due(None).map(|place| &self.jobs[&place.id]);
        let lapsed = lapsed.map(|entry| {
            (
                entry.content.priority,
                entry.due,
                entry.seq,
                entry.content.id,
            )
        });
        let waiting = Priority::ALL.into_iter().flat_map(|priority| {
            due(Some(priority)).map(move |place| (priority, place.at, place.seq, place.id))
        });
        let mut line: Vec<_> = lapsed
            .chain(waiting.take(max))
            .filter(|key| key.0 <= lowest)
            .collect();
        line.sort_unstable();
        line.truncate(max);
        line
    }

    fn settle(
        &mut self,
        Settlement { lease, verdict, .. }: &Settlement,
        now: Timestamp,
    ) -> Result<Fenced> {
        if !self.holds(lease) {
            return Ok(Fenced::LeaseLost);
        }
        match verdict {
            Verdict::Done => self.delete(lease.job),
            Verdict::Dead(reason) => self.bury(lease.job, reason, now)?,
            Verdict::Retry(when, error) => drop(self.update(lease.job, |entry| {
                (entry.lease, entry.due, entry.lapses) = (None, when.resolve(now), 0);
                entry.last_error = Some(error.clone());
            })),
            Verdict::Defer(when) => drop(self.update(lease.job, |entry| {
                (entry.lease, entry.due, entry.lapses) = (None, when.resolve(now), 0);
                entry.attempts = entry.attempts.saturating_sub(1);
            })),
            Verdict::Release => drop(self.update(lease.job, |entry| {
                (entry.lease, entry.attempts) = (None, entry.attempts.saturating_sub(1));
            })),
            unknown => return Err(unknown.unsupported()),
        }
        Ok(Fenced::Applied)
    }
}
