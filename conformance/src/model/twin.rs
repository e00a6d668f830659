//! A transaction that makes every call on both the backend and the model, and fails if they differ.

use std::collections::BTreeSet;
use std::fmt::Debug;

use storage_core::backend::{CheckedEvent, CheckedJob, IdParts, KeySweep, Position, Scan, Sweep};
use storage_core::{
    Cancelled, Claim, DeadFilter, DeadLetter, DeadLetterId, DeadLetterStore, Error, ErrorKind,
    FanoutStore, Fenced, Inspect, JobFilter, JobId, JobState, Kind, Lease, LeaseTtl, LeasedJob,
    Name, QueuedJob, RanNow, Receipt, Result, Settlement, Stats, Steer, Store, Timestamp, Token,
    Transaction, Verdict,
};

use super::history::Tag;
use super::reach::Hard;
use super::reference::Model;
use super::story::{self, Story, list, part};
use crate::check::report;

/// More rows than a history makes.
pub(super) const EVERY_ROW: usize = 1000;

/// What a history has come across. A rollback takes none of it back.
#[derive(Debug, Default)]
pub(super) struct Record {
    /// That of the call under way.
    pub(super) tag: Tag,
    pub(super) jobs: Vec<(Tag, Position)>,
    pub(super) letters: Vec<(Tag, Position)>,
    pub(super) leases: Vec<(Tag, Lease)>,
    pub(super) reached: BTreeSet<Hard>,
    pub(super) story: Story,
}

impl Record {
    pub(super) fn reach(&mut self, state: Hard, reached: bool) {
        self.reached.extend(reached.then_some(state));
    }

    /// Notes the id of a job or a dead letter that the backend made at `time`.
    fn new_id(&mut self, time: Timestamp, id: u128) -> Result<(Tag, Position)> {
        let is_used = (self.jobs.iter().chain(&self.letters)).any(|(_, old)| old.id == id);
        if is_used || IdParts::split(id).is_none() {
            let came = JobId::from_u128(id);
            return Err(broken(
                "ids are never reused",
                format_args!("a new UUIDv7"),
                came,
            ));
        }
        self.tag = self.tag.wrapping_add(1);
        Ok((self.tag, Position { time, id }))
    }
}

pub(super) struct Twin<'a, Tx: ?Sized> {
    pub(super) tx: &'a mut Tx,
    pub(super) model: &'a mut Model,
    pub(super) record: &'a mut Record,
}

fn broken(rule: &str, expected: impl Debug, came: impl Debug) -> Error {
    Error::new(ErrorKind::Other, report(rule, expected, came))
}

fn agree<T: PartialEq + Debug>(
    call: &str,
    came: Result<T>,
    expected: Result<T, ErrorKind>,
) -> Result<T> {
    let rule = || format!("`{call}` answers as the model does");
    match (came, expected) {
        (Ok(came), Ok(expected)) if came == expected => Ok(came),
        (Ok(came), Ok(expected)) => Err(broken(&rule(), expected, came)),
        (Err(came), Err(expected)) if came.kind() == expected => Err(came),
        (came, expected) => Err(broken(&rule(), expected, came)),
    }
}

/// Like [`agree`], showing only the first row that differs.
fn agree_on_rows<T: PartialEq + Debug>(
    call: &str,
    came: Result<Vec<T>>,
    expected: Vec<T>,
) -> Result<Vec<T>> {
    if let Ok(came) = &came
        && let Some(row) = (0..=came.len()).find(|&row| came.get(row) != expected.get(row))
    {
        let rule = format!("row {} of `{call}` is that of the model", row + 1);
        return Err(broken(&rule, expected.get(row), came.get(row)));
    }
    agree(call, came, Ok(expected))
}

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
        for receipt in &receipts {
            record.reach(Hard::KeyOutlivesJob, model.find(receipt.id).is_none());
            if receipt.created {
                let is_behind = record.jobs.iter().any(|(_, job)| job.time > model.now);
                record.reach(Hard::PutBehindClock, is_behind);
                let job = record.new_id(model.now, receipt.id.as_u128())?;
                record.jobs.push(job);
            }
        }
        Ok(receipts)
    }

    fn note_claim(&mut self, claim: &Claim, taken: &[LeasedJob]) {
        let Self { model, record, .. } = self;
        for held in taken {
            let job = record
                .jobs
                .iter()
                .find(|(_, job)| job.id == held.job.id.as_u128());
            let tag = record.tag ^ job.map_or(0, |&(tag, _)| tag);
            record.leases.push((tag, held.lease()));
        }
        record.reach(Hard::Lapse, taken.iter().any(|held| held.job.lapses > 0));
        for (index, row) in model.queue.iter().enumerate() {
            let job = &row.job;
            let is_wanted = claim.kinds().iter().any(|(kind, _)| *kind == job.kind)
                && job.priority <= claim.lowest_priority()
                && job.due <= model.now;
            if is_wanted && taken.len() < claim.total() {
                let (state, is_paused) =
                    (model.state(index), model.paused.contains(job.kind.name()));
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
        match model.queue[index].token {
            Some(token) if token == lease.token => {
                record.reach(
                    Hard::LateButGood,
                    model.state(index) != JobState::Processing,
                );
            }
            token => record.reach(Hard::StaleToken, token.is_some()),
        }
    }

    fn blocked(&self) -> usize {
        let rows = 0..self.model.queue.len();
        rows.filter(|&index| self.model.state(index) == JobState::Blocked)
            .count()
    }

    fn tell_sweep(&mut self, verb: &str, sweep: &Sweep) {
        let (filter, id) = (&sweep.filter, |at: Position| DeadLetterId::from_u128(at.id));
        let parts = [
            format!("  {verb} {}", sweep.limit),
            part("letter", filter.id),
            part("name", filter.name.as_ref()),
            part("version", filter.version),
            part("group", filter.group.as_ref()),
            part("ordered by", filter.ordering_key.as_ref()),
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
}

impl Store for Twin<'_, dyn Transaction> {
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
        if self.record.leases.iter().any(|(_, old)| old.token == token) {
            return Err(broken("each claim has a fresh token", "a new one", token));
        }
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
        self.answer("extend", came, expected)
    }

    fn settle(&mut self, settlements: &[Settlement]) -> Result<Vec<Fenced>> {
        let show =
            |it: &Settlement| story::lease(&it.lease) + " as " + &story::verdict(&it.verdict);
        let line = format!("  settle {}", list(settlements, show));
        self.record.story.tell(line);
        let (came, blocked) = (self.tx.settle(settlements), self.blocked());

        // A settle does not say which ids it gave its dead letters.
        let kills = |item: &Settlement| matches!(item.verdict, Verdict::Dead(_));
        let letters = match came.is_ok() && settlements.iter().any(kills) {
            true => (self.tx).scan_dead(&Scan::new(DeadFilter::all(), None, EVERY_ROW))?,
            false => Vec::new(),
        };
        let mut expected = Vec::new();
        for item in settlements {
            self.note_fence(item.lease);
            let letter = letters.iter().find(|it| it.job.id == item.lease.job);
            let id = letter.map_or(0, |letter| letter.id.as_u128());
            if letter.is_some() && kills(item) && self.model.held(item.lease).is_some() {
                let letter = self.record.new_id(self.model.now, id)?;
                self.record.letters.push(letter);
            }
            let id = DeadLetterId::from_u128(id);
            let fenced = self.model.settle(item.lease, &item.verdict, id);
            expected.push(fenced.map_err(|_| item.verdict.unsupported())?);
        }
        self.record.reach(Hard::KeyFreed, self.blocked() < blocked);
        self.answer("settle", came, expected)
    }

    fn fanout(&mut self) -> Option<&mut dyn FanoutStore> {
        Some(self)
    }
}

fn fanout_of(tx: &mut dyn Transaction) -> Result<&mut dyn FanoutStore> {
    let rule = "a backend that opts into fan-out returns it from `fanout`";
    tx.fanout().ok_or_else(|| broken(rule, "a store", "none"))
}

impl FanoutStore for Twin<'_, dyn Transaction> {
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

impl DeadLetterStore for Twin<'_, dyn Transaction> {
    fn replay_batch(&mut self, sweep: &Sweep) -> Result<Vec<Position>> {
        self.tell_sweep("replay", sweep);
        let (came, blocked) = (self.tx.replay_batch(sweep), self.blocked());
        let taken = agree_on_rows("replay_batch", came, self.model.replay_batch(sweep))?;
        self.record.story.go_on(format!(" -> {}", taken.len()));
        self.record.reach(Hard::Replay, !taken.is_empty());
        (self.record).reach(Hard::ReplayBehindKey, self.blocked() > blocked);
        Ok(taken)
    }

    fn purge_batch(&mut self, sweep: &Sweep) -> Result<Vec<Position>> {
        self.tell_sweep("purge", sweep);
        let came = self.tx.purge_batch(sweep);
        let taken = agree_on_rows("purge_batch", came, self.model.purge_batch(sweep))?;
        self.record.story.go_on(format!(" -> {}", taken.len()));
        self.record.reach(Hard::Purge, !taken.is_empty());
        Ok(taken)
    }
}

impl Steer for Twin<'_, dyn Transaction> {
    fn cancel(&mut self, id: JobId, force: bool) -> Result<Cancelled> {
        let line = format!("  cancel {id}{}", part("by", force.then_some("force")));
        self.record.story.tell(line);
        let state = self.model.find(id).map(|index| self.model.state(index));
        (self.record).reach(Hard::CancelRunning, state == Some(JobState::Processing));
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
        self.record.story.tell(format!("  {verb} {name}"));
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
        self.answer("prune_batch", came, expected)
    }
}

impl<Tx: Inspect + ?Sized> Inspect for Twin<'_, Tx> {
    fn now(&mut self) -> Result<Timestamp> {
        agree("now", self.tx.now(), Ok(self.model.now))
    }

    fn outbox_id(&mut self) -> Result<u64> {
        self.tx.outbox_id()
    }

    fn stats(&mut self) -> Result<Stats> {
        agree("stats", self.tx.stats(), Ok(self.model.stats()))
    }

    fn scan_jobs(&mut self, scan: &Scan<JobFilter>) -> Result<Vec<QueuedJob>> {
        let came = self.tx.scan_jobs(scan);
        agree_on_rows("scan_jobs", came, self.model.scan_jobs(scan))
    }

    fn scan_dead(&mut self, scan: &Scan<DeadFilter>) -> Result<Vec<DeadLetter>> {
        let came = self.tx.scan_dead(scan);
        agree_on_rows("scan_dead", came, self.model.scan_dead(scan))
    }

    fn next_due(&mut self, kinds: &[Kind]) -> Result<Option<Timestamp>> {
        let came = self.tx.next_due(kinds);
        agree("next_due", came, Ok(self.model.next_due(kinds)))
    }
}
