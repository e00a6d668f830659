//! From a step's picks to requests about the jobs, leases and letters that exist.

use std::collections::BTreeMap;

use storage_core::backend::{
    CheckedEvent, CheckedJob, KeySpace, KeySweep, Position, Scan, Sweep, dispatch_step,
};
use storage_core::{
    Claim, Cursor, DeadFilter, DeadLetterId, DeadLetterStore, ErrorKind, ErrorText, Event,
    FanoutStore, Inspect, InspectExt, JobFilter, JobId, Key, Kind, Lease, LeaseTtl, Name, NewJob,
    Paging, Result, Steer, Store, Target, Timestamp, Transaction, Verdict, When,
};

use super::history::{
    Ask, Call, Due, Fate, Holder, KINDS, Keys, Letters, Look, Pick, Publish, Put, Sieve, Subject,
};
use super::reach::Hard;
use super::story::{list, part};
use super::twin::{EVERY_ROW, Twin};
use crate::rig::ms;

type Writer<'a> = Twin<'a, dyn Transaction>;

const END: Position = Position {
    time: Timestamp::MAX,
    id: u128::MAX,
};

/// Makes the calls of one history.
pub(super) struct Caller {
    start: Timestamp,
    /// [`KINDS`], then events, then deliveries.
    kinds: Vec<Kind>,
    last_of_key: BTreeMap<u8, Put>,
}

/// Ordering keys, groups, unique keys and event ids share their texts, and must never be confused.
fn key(number: u8) -> String {
    format!("k{number}")
}

/// A conflict leaves the transaction usable, so a history goes on after it.
pub(super) fn or_conflict<T>(result: Result<T>) -> Result<()> {
    match result {
        Err(error) if error.kind() != ErrorKind::Conflict => Err(error),
        _ => Ok(()),
    }
}

impl Caller {
    pub(super) fn new(start: Timestamp) -> Result<Self> {
        let kinds = KINDS
            .iter()
            .map(|(name, version)| Kind::new(name, *version));
        let fanout = [Ok(Kind::event()), Kind::new("fanout.to.e", 1)];
        Ok(Self {
            start,
            kinds: kinds.chain(fanout).collect::<Result<_>>()?,
            last_of_key: BTreeMap::new(),
        })
    }

    pub(super) fn call(&mut self, tx: &mut Writer<'_>, call: &Call) -> Result<()> {
        match call {
            Call::Put(puts) => or_conflict(tx.insert(&self.jobs(puts)?)),
            Call::Publish(publish) => or_conflict(tx.insert_event(&self.event(publish)?)),
            Call::Dispatch => dispatch_step(tx).map(drop),
            Call::TakePage(pick) => match job(tx, Subject::Any(*pick)) {
                Some(id) => tx.take_page(id).map(drop),
                None => Ok(()),
            },
            Call::Claim(ask) => tx.claim(&self.claim(ask)?).map(drop),
            Call::Extend(holders, length) => {
                let leases: Vec<_> = holders.iter().filter_map(|&it| lease(tx, it)).collect();
                tx.extend(&leases, LeaseTtl::new(ms(*length))?).map(drop)
            }
            Call::Settle(items) => {
                let item = |&(holder, fate)| Some(lease(tx, holder)?.settle(self.verdict(fate)));
                let items: Vec<_> = items.iter().filter_map(item).collect();
                tx.settle(&items).map(drop)
            }
            Call::Replay(letters) => tx.replay_batch(&self.sweep(tx, letters)?).map(drop),
            Call::Purge(letters) => tx.purge_batch(&self.sweep(tx, letters)?).map(drop),
            Call::Prune(keys) => tx.prune_batch(&key_sweep(tx, keys)).map(drop),
            Call::Cancel(subject, force) => {
                job(tx, *subject).map_or(Ok(()), |id| tx.cancel(id, *force).map(drop))
            }
            Call::RunNow(subject) => {
                job(tx, *subject).map_or(Ok(()), |id| tx.run_now(id).map(drop))
            }
            Call::SetPaused(kind, paused) => {
                tx.set_paused(self.kinds[*kind].name(), *paused).map(drop)
            }
            Call::Look(look) => self.look(tx, look),
        }
    }

    pub(super) fn look<Tx: Inspect + ?Sized>(
        &self,
        tx: &mut Twin<'_, Tx>,
        look: &Look,
    ) -> Result<()> {
        match look {
            Look::Jobs(sieve, state, after, limit) => {
                let (parts, mut filter) = (self.filter(sieve)?, JobFilter::all());
                (filter.name, filter.version) = (parts.name, parts.version);
                (filter.group, filter.ordering_key) = (parts.group, parts.ordering_key);
                filter.state = *state;
                let after = after.and_then(|pick| pick.among(&tx.record.jobs, |_| true));
                let id = |at: Position| JobId::from_u128(at.id);
                let from = part("after", after.map(id));
                let line = format!("  page by {limit}{from} through {filter:?}");
                tx.record.story.tell(line);
                let mut cursor = after.map(|at| Cursor::after_job(at.time, id(at)));
                let mut last_time = None;
                loop {
                    let page = tx.jobs(filter.clone(), Paging::limit(*limit).after(cursor))?;
                    let mut times = page.rows.iter().map(|row| row.job.created_at);
                    let is_tie = last_time.is_some() && last_time == times.clone().next();
                    tx.record.reach(Hard::PageInTie, is_tie);
                    (cursor, last_time) = (page.next, times.next_back());
                    if cursor.is_none() {
                        return Ok(());
                    }
                }
            }
            Look::Letters(sieve, after, limit) => {
                let filter = self.filter(sieve)?;
                let after = after.and_then(|pick| pick.among(&tx.record.letters, |_| true));
                let id = |at: Position| DeadLetterId::from_u128(at.id);
                let from = part("after", after.map(id));
                let line = format!("  page by {limit}{from} through {filter:?}");
                tx.record.story.tell(line);
                let mut cursor = after.map(|at| Cursor::after_dead_letter(at.time, id(at)));
                loop {
                    let paging = Paging::limit(*limit).after(cursor);
                    cursor = tx.dead_letters(filter.clone(), paging)?.next;
                    if cursor.is_none() {
                        return Ok(());
                    }
                }
            }
            Look::Job(subject) => job(tx, *subject).map_or(Ok(()), |id| {
                tx.record.story.tell(format!("  find {id}"));
                tx.job(id).map(drop)
            }),
            Look::JobByKey(number) => {
                tx.record
                    .story
                    .tell(format!("  find unique {}", key(*number)));
                tx.job_by_key(&key(*number)).map(drop)
            }
            Look::NextDue(kinds) => {
                let kinds: Vec<_> = kinds.iter().map(|&kind| self.kinds[kind].clone()).collect();
                let line = format!("  next due of {}", list(&kinds, Kind::clone));
                tx.record.story.tell(line);
                tx.next_due(&kinds).map(drop)
            }
        }
    }

    /// Compares all that a reader can see.
    pub(super) fn survey<Tx: Inspect + ?Sized>(&self, tx: &mut Twin<'_, Tx>) -> Result<()> {
        tx.scan_jobs(&Scan::new(JobFilter::all(), None, EVERY_ROW))?;
        tx.scan_dead(&Scan::new(DeadFilter::all(), None, EVERY_ROW))?;
        tx.stats()?;
        tx.next_due(&self.kinds).map(drop)
    }

    /// Empties the outbox, which brings out what no reader sees: put order, pages and keys. Every
    /// job must be due.
    pub(super) fn empty(&self, tx: &mut Writer<'_>) -> Result<()> {
        for name in Vec::<Name>::from_iter(tx.model.paused.clone()) {
            tx.set_paused(&name, false)?;
        }
        if !tx.model.dead.is_empty() {
            tx.replay_batch(&Sweep::new(DeadFilter::all(), END, EVERY_ROW))?;
        }
        let claim = Claim::new(EVERY_ROW, LeaseTtl::new(ms(1))?)?;
        let claim =
            (self.kinds.iter()).fold(claim, |it, kind| it.with_kind(kind.clone(), EVERY_ROW));
        while !tx.model.queue.is_empty() {
            let mut done = Vec::new();
            for held in tx.claim(&claim)? {
                while held.job.kind == Kind::event() && tx.take_page(held.job.id)?.is_some() {}
                done.push(held.lease().settle(Verdict::Done));
            }
            tx.settle(&done)?;
        }
        for space in [KeySpace::Job, KeySpace::Event] {
            tx.prune_batch(&KeySweep::new(space, tx.model.now, EVERY_ROW))?;
        }
        Ok(())
    }

    fn when(&self, due: Due) -> When {
        match due {
            Due::After(millis) => When::After(ms(millis)),
            Due::At(millis) => When::At(Timestamp::clamped(self.start.as_millis() + millis)),
        }
    }

    pub(super) fn jobs(&mut self, puts: &[Put]) -> Result<Vec<CheckedJob>> {
        puts.iter().map(|put| self.job(put)).collect()
    }

    fn job(&mut self, put: &Put) -> Result<CheckedJob> {
        let mut content = put.clone();
        if let Some((number, repeats)) = put.unique {
            match self.last_of_key.get(&number).filter(|_| repeats) {
                Some(last) => content = last.clone(),
                None => drop(self.last_of_key.insert(number, put.clone())),
            }
        }
        let mut job = NewJob::new(&self.kinds[content.kind], vec![b'x'; content.bytes])
            .due(self.when(content.due))
            .priority(put.priority);
        if let Some(number) = content.ordering_key {
            job = job.ordering_key(key(number));
        }
        if let Some(number) = put.group {
            job = job.group(key(number));
        }
        if let Some((number, _)) = put.unique {
            job = job.unique_key(key(number));
        }
        if put.has_header {
            job = job.header("h", "v");
        }
        CheckedJob::new(job)
    }

    /// An event with a page for each target, as if each were very large.
    fn event(&self, publish: &Publish) -> Result<CheckedEvent> {
        let mut event = Event::new(key(publish.id), "e", "").due(self.when(publish.due));
        if let Some(number) = publish.ordering_key {
            event = event.ordering_key(key(number));
        }
        let targets = (0..publish.targets).map(|number| Target::new("to", key(number)));
        let mut checked = CheckedEvent::new(event.clone().targets(targets.clone()))?;
        checked.pages.clear();
        for target in targets {
            let alone = CheckedEvent::new(event.clone().targets([target]))?;
            checked.pages.extend(alone.pages);
        }
        Ok(checked)
    }

    fn claim(&self, ask: &Ask) -> Result<Claim> {
        let mut claim = Claim::new(ask.total, LeaseTtl::new(ms(ask.lease))?)?;
        for (kind, &max) in self.kinds.iter().zip(&ask.maxima) {
            claim = claim.with_kind(kind.clone(), max);
        }
        if let Some(bytes) = ask.byte_budget {
            claim = claim.with_byte_budget(bytes);
        }
        if let Some(priority) = ask.lowest_priority {
            claim = claim.with_lowest_priority(priority);
        }
        Ok(claim)
    }

    fn verdict(&self, fate: Fate) -> Verdict {
        match fate {
            Fate::Done => Verdict::Done,
            Fate::Dead => Verdict::Dead(ErrorText::new("gave up")),
            Fate::Retry(due) => Verdict::Retry(self.when(due), ErrorText::new(format!("{due:?}"))),
            Fate::Defer(due) => Verdict::Defer(self.when(due)),
            Fate::Release => Verdict::Release,
        }
    }

    fn filter(&self, sieve: &Sieve) -> Result<DeadFilter> {
        let mut filter = match sieve.kind {
            Some((kind, true)) => DeadFilter::all().kind(&self.kinds[kind]),
            Some((kind, false)) => DeadFilter::all().name(self.kinds[kind].name().clone()),
            None => DeadFilter::all(),
        };
        filter.group = sieve.group.map(key).map(Key::new).transpose()?;
        filter.ordering_key = sieve.ordering_key.map(key).map(Key::new).transpose()?;
        Ok(filter)
    }

    fn sweep(&self, tx: &Writer<'_>, letters: &Letters) -> Result<Sweep> {
        let letter = |pick: Pick| pick.among(&tx.record.letters, |_| true);
        Ok(match letters {
            Letters::One(pick) => {
                let at = letter(*pick).unwrap_or(END);
                Sweep::new(DeadFilter::one(DeadLetterId::from_u128(at.id)), at, 1)
            }
            Letters::Batch {
                sieve,
                after,
                through,
                limit,
            } => {
                let through = through.and_then(letter).unwrap_or(END);
                let mut sweep = Sweep::new(self.filter(sieve)?, through, *limit);
                sweep.after = after.and_then(letter);
                sweep
            }
        })
    }
}

fn job<Tx: ?Sized>(tx: &Twin<'_, Tx>, subject: Subject) -> Option<JobId> {
    let id = |job: Position| JobId::from_u128(job.id);
    let job = match subject {
        Subject::Queued(pick) => pick.among(&tx.record.jobs, |it| tx.model.find(id(it)).is_some()),
        Subject::Any(pick) => pick.among(&tx.record.jobs, |_| true),
    };
    job.map(id)
}

fn lease(tx: &Writer<'_>, holder: Holder) -> Option<Lease> {
    let leases = &tx.record.leases;
    let is_held = |lease: Lease| tx.model.held(lease).is_some();
    let is_queued = |lease: Lease| tx.model.find(lease.job).is_some();
    match holder {
        Holder::Current(pick) => pick.among(leases, is_held),
        Holder::Stale(pick) => pick.among(leases, |it| is_queued(it) && !is_held(it)),
        Holder::Any(pick) => pick.among(leases, |_| true),
    }
}

fn key_sweep(tx: &Writer<'_>, keys: &Keys) -> KeySweep {
    let ago = |age| Timestamp::clamped(tx.model.now.as_millis() - age);
    let space = match keys.of_events {
        true => KeySpace::Event,
        false => KeySpace::Job,
    };
    let mut sweep = KeySweep::new(space, ago(keys.through_age), keys.limit);
    sweep.from = keys.from_age.map_or(Timestamp::MIN, ago);
    // Which keys of one millisecond go first is the backend's choice, so no batch ends among them.
    let prunable = tx.model.prunable(&sweep);
    if let Some((last, _)) = prunable.get(sweep.limit - 1) {
        sweep.limit = prunable.iter().filter(|(time, _)| time <= last).count();
    }
    sweep
}
