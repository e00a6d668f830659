//! From a step's picks to requests about the jobs, leases and letters that exist.

use std::collections::BTreeMap;
use std::time::Duration;

use storage_core::backend::{
    CheckedEvent, CheckedJob, KeySpace, KeySweep, Position, Sweep, dispatch_step,
};
use storage_core::{
    Claim, DeadFilter, DeadLetterId, DeadLetterStore, ErrorKind, ErrorText, Event, FanoutStore,
    Inspect, InspectExt, JobFilter, JobId, Lease, LeaseTtl, NewJob, Result, Steer, Store, Target,
    Timestamp, Verdict, When,
};

use super::history::{
    Ask, Call, Due, Fate, Holder, JobSieve, Keys, Letters, Look, Pick, Publish, Put, Sieve,
    Subject, Unique,
};
use super::twin::{Twin, Writer};
use super::vocabulary::{PAYLOADS, Vocabulary, Word};
use crate::rig::ms;

/// Above every position.
pub(super) const END: Position = Position {
    time: Timestamp::MAX,
    id: u128::MAX,
};

/// A put whose delay ends after 9999 is refused before it reaches a backend.
pub(super) const LONGEST_DELAY: Duration = Duration::from_millis(1 << 45);

/// Makes the calls of one history.
pub(super) struct Caller {
    start: Timestamp,
    pub(super) words: Vocabulary,
    last_of_key: BTreeMap<(KeySpace, Word), Put>,
}

/// A conflict leaves the transaction usable, so a history goes on after it.
pub(super) fn or_conflict<T>(result: Result<T>) -> Result<()> {
    match result {
        Err(error) if error.kind() != ErrorKind::Conflict => Err(error),
        _ => Ok(()),
    }
}

pub(super) fn bytes(number: u64) -> usize {
    usize::try_from(number).unwrap_or(usize::MAX)
}

impl Caller {
    pub(super) fn new(start: Timestamp, words: Vocabulary) -> Self {
        Self {
            start,
            words,
            last_of_key: BTreeMap::new(),
        }
    }

    pub(super) fn call(&mut self, tx: &mut Writer<'_>, call: &Call) -> Result<()> {
        match call {
            Call::Put(puts) => or_conflict(tx.insert(&self.jobs(puts)?)),
            Call::Publish(publish) => or_conflict(tx.insert_event(&self.event(publish)?)),
            Call::Dispatch => dispatch_step(tx).map(drop),
            Call::TakePage(subject) => {
                job(tx, *subject).map_or(Ok(()), |id| tx.take_page(id).map(drop))
            }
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
            Call::Replay(letters) => tx.replay_batch(&self.sweep(tx, letters)).map(drop),
            Call::Purge(letters) => tx.purge_batch(&self.sweep(tx, letters)).map(drop),
            Call::Prune(keys) => tx.prune_batch(&key_sweep(tx, keys)).map(drop),
            Call::Cancel(subject, force) => {
                job(tx, *subject).map_or(Ok(()), |id| tx.cancel(id, *force).map(drop))
            }
            Call::RunNow(subject) => {
                job(tx, *subject).map_or(Ok(()), |id| tx.run_now(id).map(drop))
            }
            Call::SetPaused(kind, paused) => {
                let name = self.words.kinds[*kind].name();
                tx.set_paused(name, *paused).map(drop)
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
            Look::Jobs(sieve, pages) => {
                let filter = self.job_filter(tx, sieve);
                tx.page_through_jobs(filter, *pages)
            }
            Look::Letters(sieve, pages) => tx.page_through_letters(self.filter(sieve), *pages),
            Look::Job(subject) => job(tx, *subject).map_or(Ok(()), |id| {
                tx.record.story.tell(format!("  find {id}"));
                tx.job(id).map(drop)
            }),
            Look::JobByKey(word) => {
                let key = &self.words.keys[*word];
                tx.record.story.tell(format!("  find unique {key:?}"));
                tx.job_by_key(key.as_str()).map(drop)
            }
            Look::NextDue(kinds) => {
                let kinds = kinds.iter().map(|&kind| self.words.kinds[kind].clone());
                tx.look_for_due(&Vec::from_iter(kinds))
            }
            Look::Stats => {
                tx.record.story.tell("  count");
                tx.now()?;
                tx.stats().map(drop)
            }
        }
    }

    fn when(&self, due: Due) -> When {
        match due {
            Due::After(millis) => When::After(ms(millis)),
            Due::At(millis) => When::At(Timestamp::clamped(self.start.as_millis() + millis)),
            Due::Instant(millis) => When::At(Timestamp::MIN.saturating_add(ms(millis))),
        }
    }

    fn put_due(&self, due: Due) -> When {
        match self.when(due) {
            When::After(delay) => When::After(delay.min(LONGEST_DELAY)),
            instant => instant,
        }
    }

    fn text(&self, word: Option<Word>) -> &str {
        word.map_or("", |word| self.words.keys[word].as_str())
    }

    pub(super) fn jobs(&mut self, puts: &[Put]) -> Result<Vec<CheckedJob>> {
        puts.iter().map(|put| self.job(put)).collect()
    }

    fn job(&mut self, put: &Put) -> Result<CheckedJob> {
        let mut content = put.clone();
        if let Some(Unique {
            space,
            key,
            repeats,
        }) = put.unique
        {
            match self.last_of_key.get(&(space, key)).filter(|_| repeats) {
                Some(last) => content = last.clone(),
                None => drop(self.last_of_key.insert((space, key), put.clone())),
            }
        }
        let Vocabulary { kinds, keys, .. } = &self.words;
        let mut job = NewJob::new(&kinds[content.kind], PAYLOADS[content.payload])
            .due(self.put_due(content.due))
            .priority(put.priority);
        if let Some(word) = content.ordering_key {
            job = job.ordering_key(&keys[word]);
        }
        if let Some(word) = put.group {
            job = job.group(&keys[word]);
        }
        if let Some(unique) = put.unique {
            job = job.unique_key(&keys[unique.key]);
        }
        for &(name, value) in &put.headers {
            job = job.header(keys[name].as_str(), self.text(value));
        }
        let mut checked = CheckedJob::new(job)?;
        if let (Some(key), Some(unique)) = (&mut checked.unique, put.unique) {
            key.space = unique.space;
        }
        Ok(checked)
    }

    /// An event with a page for each target, as if each were very large.
    pub(super) fn event(&self, publish: &Publish) -> Result<CheckedEvent> {
        let Vocabulary { names, keys, .. } = &self.words;
        let mut event = Event::new(keys[publish.id].as_str(), "e", "")
            .due(self.put_due(publish.due))
            .priority(publish.priority);
        if let Some(word) = publish.ordering_key {
            // The longest key would leave no room for what a delivery's key adds to it.
            event = event.ordering_key(names[word].as_str());
        }
        if let Some(word) = publish.header {
            event = event.header(keys[word].as_str(), "v");
        }
        let targets = (0..publish.targets).map(|number| Target::new("to", number.to_string()));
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
        for (kind, &max) in self.words.kinds.iter().zip(&ask.maxima) {
            claim = claim.with_kind(kind.clone(), max);
        }
        if let Some(budget) = ask.byte_budget {
            claim = claim.with_byte_budget(bytes(budget));
        }
        if let Some(priority) = ask.lowest_priority {
            claim = claim.with_lowest_priority(priority);
        }
        Ok(claim)
    }

    fn verdict(&self, fate: Fate) -> Verdict {
        let error = |word| ErrorText::new(self.text(word));
        match fate {
            Fate::Done => Verdict::Done,
            Fate::Dead(word) => Verdict::Dead(error(word)),
            Fate::Retry(due, word) => Verdict::Retry(self.when(due), error(word)),
            Fate::Defer(due) => Verdict::Defer(self.when(due)),
            Fate::Release => Verdict::Release,
        }
    }

    pub(super) fn filter(&self, sieve: &Sieve) -> DeadFilter {
        let (Vocabulary { kinds, keys, .. }, mut filter) = (&self.words, DeadFilter::all());
        filter.name = sieve.name.map(|kind| kinds[kind].name().clone());
        filter.version = sieve.version.map(|kind| kinds[kind].version());
        filter.group = sieve.group.map(|word| keys[word].clone());
        filter.ordering_key = sieve.ordering_key.map(|word| keys[word].clone());
        filter
    }

    fn job_filter<Tx: ?Sized>(&self, tx: &mut Twin<'_, Tx>, sieve: &JobSieve) -> JobFilter {
        let (parts, mut filter) = (self.filter(&sieve.parts), JobFilter::all());
        (filter.name, filter.version) = (parts.name, parts.version);
        (filter.group, filter.ordering_key) = (parts.group, parts.ordering_key);
        filter.state = sieve.state;
        filter.id = sieve.id.and_then(|subject| job(tx, subject));
        filter.unique_key = sieve.unique_key.map(|word| self.words.keys[word].clone());
        filter
    }

    fn sweep(&self, tx: &Writer<'_>, letters: &Letters) -> Sweep {
        let letter = |pick: Pick| pick.among(&tx.record.letters, |_| true);
        match letters {
            Letters::One(pick, sieve) => {
                let (at, mut filter) = (letter(*pick).unwrap_or(END), self.filter(sieve));
                filter.id = Some(DeadLetterId::from_u128(at.id));
                Sweep::new(filter, at, 1)
            }
            Letters::Batch {
                sieve,
                after,
                through,
                limit,
            } => {
                let through = through.and_then(letter).unwrap_or(END);
                let mut sweep = Sweep::new(self.filter(sieve), through, *limit);
                sweep.after = after.and_then(letter);
                sweep
            }
        }
    }
}

fn job<Tx: ?Sized>(tx: &mut Twin<'_, Tx>, subject: Subject) -> Option<JobId> {
    let id = |job: Position| JobId::from_u128(job.id);
    let is_queued = |job| tx.model.find(id(job)).is_some();
    match subject {
        Subject::Queued(pick) => pick.among(&tx.record.jobs, is_queued).map(id),
        Subject::Any(pick) => pick.among(&tx.record.jobs, |_| true).map(id),
        Subject::NearMiss(pick, bit) => {
            let real = pick.among(&tx.record.jobs, is_queued)?;
            Some(JobId::from_u128(tx.record.near_id(real.id, bit)))
        }
    }
}

fn lease(tx: &mut Writer<'_>, holder: Holder) -> Option<Lease> {
    let leases = &tx.record.leases;
    let is_held = |lease: Lease| tx.model.held(lease).is_some();
    let is_queued = |lease: Lease| tx.model.find(lease.job).is_some();
    match holder {
        Holder::Current(pick) => pick.among(leases, is_held),
        Holder::Stale(pick) => pick.among(leases, |it| is_queued(it) && !is_held(it)),
        Holder::Any(pick) => pick.among(leases, |_| true),
        Holder::NearMiss(pick, bit) => {
            let real = pick.among(leases, is_held)?;
            let token = tx.record.near_token(real.token, bit)?;
            Some(Lease::new(real.job, token))
        }
    }
}

fn key_sweep(tx: &Writer<'_>, keys: &Keys) -> KeySweep {
    let ago = |age| Timestamp::clamped(tx.model.now.as_millis() - age);
    let mut sweep = KeySweep::new(keys.space, ago(keys.through_age), keys.limit);
    sweep.from = keys.from_age.map_or(Timestamp::MIN, ago);
    // Which keys of one millisecond go first is the backend's choice, so no batch ends among them.
    let prunable = tx.model.prunable(&sweep);
    if let Some((last, _)) = prunable.get(sweep.limit - 1) {
        sweep.limit = prunable.iter().filter(|(time, _)| time <= last).count();
    }
    sweep
}
