//! A transaction that makes every call on both the backend and the model, and fails if they differ.

use std::collections::BTreeMap;
use std::fmt::Debug;

use storage_core::backend::{CheckedEvent, CheckedJob, KeySweep, Position, Scan, Sweep};
use storage_core::{
    Cancelled, Claim, DeadFilter, DeadLetter, DeadLetterId, DeadLetterStore, ErrorKind,
    FanoutStore, Fenced, JobId, JobState, Lease, LeaseTtl, LeasedJob, Name, RanNow, Receipt,
    Result, Settlement, Steer, Store, Timestamp, Token, Transaction, Verdict,
};

use super::compare::{agree, agree_on_rows, broken};
use super::reach::Hard;
use super::record::Record;
use super::reference::Model;
use super::story::{self, list, part};

/// The most rows that one call takes.
pub(super) const MOST_ROWS: usize = 1000;

pub(super) struct Twin<'a, Tx: ?Sized> {
    pub(super) tx: &'a mut Tx,
    pub(super) model: &'a mut Model,
    pub(super) record: &'a mut Record,
}

pub(super) type Writer<'a> = Twin<'a, dyn Transaction>;

impl<Tx: ?Sized> Twin<'_, Tx> {
    /// Puts `jobs` with `put`, which may bring its own transaction.
    pub(super) fn put_with(
        &mut self,
        jobs: &[CheckedJob],
        put: impl FnOnce(&mut Tx) -> Result<Vec<Receipt>>,
    ) -> Result<Vec<Receipt>> {
        let line = format!("  put {}", list(jobs, story::job));
        self.record.story.tell(line);
        let came = put(self.tx);
        let ids = came.iter().flatten().map(|receipt| receipt.id);
        let ids = ids.chain(std::iter::repeat(JobId::from_u128(0)));
        let ids: Vec<_> = ids.take(jobs.len()).collect();
        let expected = self.model.insert(jobs, &ids);
        self.note_put(agree("insert", came, expected))
    }

    fn note_put(&mut self, result: Result<Vec<Receipt>>) -> Result<Vec<Receipt>> {
        let Self { model, record, .. } = self;
        if matches!(&result, Err(error) if error.kind() == ErrorKind::Conflict) {
            record.reach(Hard::Conflict, true);
            record.story.go_on(" -> conflict");
        }
        let receipts = result?;
        let show = |it: &Receipt| format!("{}{}", it.id, if it.created { "" } else { " again" });
        record.story.go_on(format!(" -> {}", list(&receipts, show)));
        let is_behind = record.jobs.iter().any(|(_, job)| job.time > model.now);
        for receipt in &receipts {
            if receipt.created {
                record.reach(Hard::PutBehindClock, is_behind);
                let job = record.new_id(model.now, receipt.id.as_u128())?;
                record.jobs.push(job);
            } else {
                record.reach(Hard::KeyOutlivesJob, model.find(receipt.id).is_none());
            }
        }
        Ok(receipts)
    }

    fn note_claim(&mut self, claim: &Claim, taken: &[LeasedJob]) {
        let Self { model, record, .. } = self;
        for held in taken {
            record.add_lease(held.lease());
        }
        record.reach(Hard::Lapse, taken.iter().any(|held| held.job.lapses > 0));
        if taken.len() == claim.total() {
            return;
        }
        for (row, state) in model.rows() {
            let job = &row.job;
            let is_wanted = claim.kinds().iter().any(|(kind, _)| *kind == job.kind)
                && job.priority <= claim.lowest_priority()
                && job.due <= model.now;
            if is_wanted {
                let is_paused = model.paused.contains(job.kind.name());
                let is_available = state == JobState::Available;
                record.reach(Hard::BlockedKey, state == JobState::Blocked);
                record.reach(Hard::Paused, is_available && is_paused);
                record.reach(Hard::ClaimCutShort, is_available && !is_paused);
            }
        }
    }

    fn note_fence(&mut self, lease: Lease) {
        let Self { model, record, .. } = self;
        let Some(index) = model.find(lease.job) else {
            return;
        };
        let row = &model.queue[index];
        match row.token {
            Some(token) if token == lease.token => {
                record.reach(Hard::LateButGood, !model.is_running(row));
            }
            token => record.reach(Hard::StaleToken, token.is_some()),
        }
    }

    fn blocked(&self) -> usize {
        let states = self.model.rows().map(|(_, state)| state);
        states.filter(|&state| state == JobState::Blocked).count()
    }

    fn tell_sweep(&mut self, verb: &str, sweep: &Sweep) {
        let id = |at: Position| DeadLetterId::from_u128(at.id);
        let parts = [
            format!("  {verb} {}", sweep.limit),
            story::dead_filter(&sweep.filter),
            part("after", sweep.after.map(id)),
            part(
                "through",
                Some(sweep.through)
                    .filter(|at| at.time < Timestamp::MAX)
                    .map(id),
            ),
        ];
        self.record.story.tell(parts.concat());
    }

    /// Compares an answer, and adds it to the story.
    fn answer<T: PartialEq + Debug>(&mut self, call: &str, came: Result<T>, model: T) -> Result<T> {
        let answer = agree(call, came, Ok(model))?;
        self.record.story.go_on(format_args!(" -> {answer:?}"));
        Ok(answer)
    }

    fn answer_each<T: PartialEq + Debug>(
        &mut self,
        call: &str,
        came: Result<Vec<T>>,
        model: Vec<T>,
    ) -> Result<Vec<T>> {
        let answers = agree(call, came, Ok(model))?;
        let told = list(&answers, |answer| format!("{answer:?}"));
        self.record.story.go_on(format_args!(" -> {told}"));
        Ok(answers)
    }
}

impl Writer<'_> {
    /// The newest dead letters of this millisecond, which has just had `deaths` more.
    fn latest_letters(&mut self, deaths: usize) -> Result<Vec<DeadLetter>> {
        let time = self.model.now;
        let earlier = self.model.dead.iter().filter(|it| it.died_at == time);
        let limit = MOST_ROWS.min(deaths + earlier.count());
        let before = Position {
            time,
            id: u128::MAX,
        };
        (self.tx).scan_dead(&Scan::new(DeadFilter::all(), Some(before), limit))
    }
}

impl Store for Writer<'_> {
    fn insert(&mut self, jobs: &[CheckedJob]) -> Result<Vec<Receipt>> {
        self.put_with(jobs, |tx| tx.insert(jobs))
    }

    fn claim(&mut self, claim: &Claim) -> Result<Vec<LeasedJob>> {
        self.record.story.tell(format!("  {}", story::claim(claim)));
        let came = self.tx.claim(claim);
        let token = match came.iter().flatten().next() {
            Some(first) => first.token,
            None => Token::random()?,
        };
        self.record.new_token(token)?;
        let taken = agree_on_rows("claim", came, self.model.claim(claim, token))?;
        let leases = list(&taken, |held| story::lease(&held.lease()));
        self.record.story.go_on(format!(" -> {leases}"));
        self.note_claim(claim, &taken);
        Ok(taken)
    }

    fn extend(&mut self, leases: &[Lease], ttl: LeaseTtl) -> Result<Vec<Fenced>> {
        let line = format!(
            "  extend {} for {:?}",
            list(leases, story::lease),
            ttl.get()
        );
        self.record.story.tell(line);
        let (came, mut expected) = (self.tx.extend(leases, ttl), Vec::new());
        for &lease in leases {
            self.note_fence(lease);
            expected.push(self.model.extend(lease, ttl.get()));
        }
        self.answer_each("extend", came, expected)
    }

    fn settle(&mut self, settlements: &[Settlement]) -> Result<Vec<Fenced>> {
        let show =
            |it: &Settlement| story::lease(&it.lease) + " as " + &story::verdict(&it.verdict);
        let line = format!("  settle {}", list(settlements, show));
        self.record.story.tell(line);
        let (came, blocked) = (self.tx.settle(settlements), self.blocked());

        // A settle does not say which ids it gave its dead letters.
        let kills = |item: &Settlement| matches!(item.verdict, Verdict::Dead(_));
        let letters = match settlements.iter().filter(|item| kills(item)).count() {
            deaths @ 1.. if came.is_ok() => self.latest_letters(deaths)?,
            _ => Vec::new(),
        };
        let ids: BTreeMap<_, _> = letters.iter().map(|it| (it.job.id, it.id)).collect();
        let mut expected = Vec::new();
        for item in settlements {
            self.note_fence(item.lease);
            let letter = ids.get(&item.lease.job);
            let id = letter.map_or(0, |id| id.as_u128());
            if letter.is_some() && kills(item) && self.model.held(item.lease).is_some() {
                let letter = self.record.new_id(self.model.now, id)?;
                self.record.letters.push(letter);
            }
            let id = DeadLetterId::from_u128(id);
            let fenced = self.model.settle(item.lease, &item.verdict, id);
            expected.push(fenced.map_err(|_| item.verdict.unsupported())?);
        }
        self.record.reach(Hard::KeyFreed, self.blocked() < blocked);
        self.answer_each("settle", came, expected)
    }

    fn fanout(&mut self) -> Option<&mut dyn FanoutStore> {
        Some(self)
    }
}

fn fanout_of(tx: &mut dyn Transaction) -> Result<&mut dyn FanoutStore> {
    let rule = "a backend that opts into fan-out returns it from `fanout`";
    tx.fanout().ok_or_else(|| broken(rule, "a store", "none"))
}

impl FanoutStore for Writer<'_> {
    fn insert_event(&mut self, event: &CheckedEvent) -> Result<Receipt> {
        let (job, pages) = (story::job(&event.job), event.pages.len());
        let line = format!("  publish {job} with {pages} pages");
        self.record.story.tell(line);
        let came = fanout_of(self.tx)?.insert_event(event);
        let id = came.as_ref().map_or(JobId::from_u128(0), |it| it.id);
        let receipt = agree("insert_event", came, self.model.insert_event(event, id));
        Ok(self.note_put(receipt.map(|receipt| vec![receipt]))?[0])
    }

    fn take_page(&mut self, job: JobId) -> Result<Option<Vec<u8>>> {
        self.record.story.tell(format!("  take a page of {job}"));
        let came = fanout_of(self.tx)?.take_page(job);
        let page = agree("take_page", came, Ok(self.model.take_page(job)))?;
        self.record.reach(Hard::Delivery, page.is_some());
        Ok(page)
    }
}

impl DeadLetterStore for Writer<'_> {
    fn replay_batch(&mut self, sweep: &Sweep) -> Result<Vec<Position>> {
        self.tell_sweep("replay", sweep);
        let (came, blocked) = (self.tx.replay_batch(sweep), self.blocked());
        let taken = agree("replay_batch", came, Ok(self.model.replay_batch(sweep)))?;
        self.record.story.go_on(format!(" -> {}", taken.len()));
        self.record.reach(Hard::Replay, !taken.is_empty());
        (self.record).reach(Hard::ReplayBehindKey, self.blocked() > blocked);
        Ok(taken)
    }

    fn purge_batch(&mut self, sweep: &Sweep) -> Result<Vec<Position>> {
        self.tell_sweep("purge", sweep);
        let came = self.tx.purge_batch(sweep);
        let taken = agree("purge_batch", came, Ok(self.model.purge_batch(sweep)))?;
        self.record.story.go_on(format!(" -> {}", taken.len()));
        self.record.reach(Hard::Purge, !taken.is_empty());
        Ok(taken)
    }
}

impl Steer for Writer<'_> {
    fn cancel(&mut self, id: JobId, force: bool) -> Result<Cancelled> {
        let line = format!("  cancel {id}{}", part("by", force.then_some("force")));
        self.record.story.tell(line);
        let row = self.model.find(id).map(|index| &self.model.queue[index]);
        let is_running = row.is_some_and(|row| self.model.is_running(row));
        self.record.reach(Hard::CancelRunning, is_running);
        let (came, expected) = (self.tx.cancel(id, force), self.model.cancel(id, force));
        self.answer("cancel", came, expected)
    }

    fn run_now(&mut self, id: JobId) -> Result<RanNow> {
        self.record.story.tell(format!("  run {id} now"));
        let (came, expected) = (self.tx.run_now(id), self.model.run_now(id));
        self.answer("run_now", came, expected)
    }

    fn set_paused(&mut self, name: &Name, paused: bool) -> Result<bool> {
        let verb = if paused { "pause" } else { "resume" };
        self.record.story.tell(format!("  {verb} \"{name}\""));
        let came = self.tx.set_paused(name, paused);
        let expected = self.model.set_paused(name, paused);
        self.answer("set_paused", came, expected)
    }

    fn prune_batch(&mut self, sweep: &KeySweep) -> Result<Vec<Timestamp>> {
        let from = part("from", Some(sweep.from).filter(|&at| at > Timestamp::MIN));
        let (limit, space, through) = (sweep.limit, sweep.space, sweep.through);
        let line = format!("  prune {limit} {space:?} keys{from} through {through}");
        self.record.story.tell(line);
        let (came, expected) = (self.tx.prune_batch(sweep), self.model.prune_batch(sweep));
        self.record.reach(Hard::KeyPruned, !expected.is_empty());
        self.answer_each("prune_batch", came, expected)
    }
}
