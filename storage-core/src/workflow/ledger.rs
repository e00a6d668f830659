//! The records of one workflow that a transaction has locked, as it is changing them.
//!
//! It reads only the steps and pages that are asked for, so that the end of a job costs the same in
//! a workflow of any size.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::advance;
use super::stored::{Head, Keys, MemberPage, Standing, StepIndex, StepRecord};
use crate::backend::{Editor, ReadRecords, Record, RecordChange, RecordKey, RecordLock};
use crate::editing::agenda::{self, Item};
use crate::{JobId, Key, Result, StepCounts, Timestamp};

/// A step's index and a page's number.
pub(crate) type PageId = (StepIndex, u32);

/// Where a member is listed.
#[derive(Clone, Copy, Debug)]
pub(super) struct Slot {
    pub(super) page: PageId,
    pub(super) position: usize,
}

/// A value, and the same as it is stored.
#[derive(Debug)]
struct Tracked<T> {
    value: T,
    stored: Option<T>,
}

impl<T: Clone + PartialEq> Tracked<T> {
    fn new(value: T) -> Self {
        Self {
            value,
            stored: None,
        }
    }

    fn stored(value: T) -> Self {
        Self {
            stored: Some(value.clone()),
            value,
        }
    }

    fn has_changed(&self) -> bool {
        self.stored.as_ref() != Some(&self.value)
    }
}

#[derive(Debug)]
pub(super) struct Ledger {
    pub(super) id: Key,
    pub(super) now: Timestamp,
    pub(super) head: Head,
    stored_head: Option<Head>,
    steps: BTreeMap<StepIndex, Tracked<StepRecord>>,
    pages: BTreeMap<PageId, Tracked<MemberPage>>,
    /// The steps whose counts have changed since the rules were last applied.
    pub(super) unreviewed: BTreeSet<StepIndex>,
    /// Other records to save with these.
    pub(super) changes: Vec<RecordChange>,
}

pub(super) fn put_record(key: RecordKey, value: Vec<u8>) -> RecordChange {
    RecordChange::Put(Record::new(key, value, None))
}

/// Locks `id` even if no workflow has it. Returns the store's time, and the head if there is one.
pub(super) fn lock_id(tx: &mut dyn Editor, id: &Key) -> Result<(Timestamp, Option<Vec<u8>>)> {
    let mut locked = tx.lock_records(&[Keys(id.as_str()).head()], RecordLock::Any)?;
    let head = locked.values.pop().and_then(|it| it.into_value());
    Ok((locked.now, head))
}

impl Ledger {
    /// For a workflow that is not stored yet.
    pub(super) fn new(id: Key, head: Head, steps: Vec<StepRecord>) -> Self {
        let steps = BTreeMap::from_iter((0..).zip(steps.into_iter().map(Tracked::new)));
        Self {
            id,
            now: head.position.time,
            head,
            stored_head: None,
            unreviewed: steps.keys().copied().collect(),
            steps,
            pages: BTreeMap::new(),
            changes: Vec::new(),
        }
    }

    /// Locks the workflow `id`, and reads `pages` and their steps by the same call. `None` if there
    /// is no such workflow.
    pub(super) fn lock(
        tx: &mut dyn Editor,
        id: &str,
        pages: &BTreeSet<PageId>,
    ) -> Result<Option<Self>> {
        let keys = Keys(id);
        let steps = BTreeSet::from_iter(pages.iter().map(|&(step, _)| step));
        let mut wanted = vec![keys.head()];
        wanted.extend(steps.iter().map(|&step| keys.step(step)));
        wanted.extend(pages.iter().map(|&(step, page)| keys.page(step, page)));
        let locked = tx.lock_records(&wanted, RecordLock::Stored)?;
        let mut values = locked.values.into_iter().map(|it| it.into_value());

        let Some(head) = values.next().flatten() else {
            return Ok(None);
        };
        let head = Head::read(&head).ok_or_else(|| keys.damaged())?;
        let mut ledger = Self::new(Key::new(id)?, head.clone(), Vec::new());
        (ledger.now, ledger.stored_head) = (locked.now, Some(head));
        for (step, value) in steps.into_iter().zip(&mut values) {
            // A mark that was copied to another job may name any step.
            if value.is_some() {
                ledger.keep_step(step, value)?;
            }
        }
        for (&page, value) in pages.iter().zip(values) {
            ledger.keep_page(page, value)?;
        }
        Ok(Some(ledger))
    }

    /// Like [`lock`](Self::lock), for a caller that may bring a workflow that has ended back to life.
    pub(super) fn lock_whole(
        tx: &mut dyn Editor,
        id: &str,
        pages: &BTreeSet<PageId>,
    ) -> Result<Option<Self>> {
        Ok(Self::lock(tx, id, pages)?.filter(|it| !it.head.is_being_pruned))
    }

    pub(super) fn keys(&self) -> Keys<'_> {
        Keys(self.id.as_str())
    }

    fn keep_step(&mut self, step: StepIndex, value: Option<Vec<u8>>) -> Result<()> {
        let record = value.and_then(|value| StepRecord::read(&value));
        let record = record.ok_or_else(|| self.keys().damaged())?;
        self.steps.insert(step, Tracked::stored(record));
        Ok(())
    }

    fn keep_page(&mut self, id: PageId, value: Option<Vec<u8>>) -> Result<()> {
        let page = value.map_or(Some(MemberPage::default()), |it| MemberPage::read(&it));
        let page = page.ok_or_else(|| self.keys().damaged())?;
        self.pages.insert(id, Tracked::stored(page));
        Ok(())
    }

    pub(super) fn load_steps(
        &mut self,
        tx: &mut dyn ReadRecords,
        steps: &[StepIndex],
    ) -> Result<()> {
        let missing = Vec::from_iter(steps.iter().filter(|it| !self.steps.contains_key(it)));
        if missing.is_empty() {
            return Ok(());
        }
        let keys = Vec::from_iter(missing.iter().map(|&&step| self.keys().step(step)));
        let mut found = missing.into_iter().zip(tx.get(&keys)?.values);
        found.try_for_each(|(&step, value)| self.keep_step(step, value))
    }

    pub(super) fn load_pages(&mut self, tx: &mut dyn ReadRecords, pages: &[PageId]) -> Result<()> {
        let missing = Vec::from_iter(pages.iter().filter(|it| !self.pages.contains_key(it)));
        if missing.is_empty() {
            return Ok(());
        }
        let keys = Vec::from_iter(missing.iter().map(|it| self.keys().page(it.0, it.1)));
        let mut found = missing.into_iter().zip(tx.get(&keys)?.values);
        found.try_for_each(|(&page, value)| self.keep_page(page, value))
    }

    /// A step that is loaded.
    pub(super) fn step(&mut self, step: StepIndex) -> Result<&mut StepRecord> {
        match self.steps.get_mut(&step) {
            Some(tracked) => Ok(&mut tracked.value),
            None => Err(Keys(self.id.as_str()).damaged()),
        }
    }

    /// The members on a page that is loaded.
    pub(super) fn members(&self, page: PageId) -> impl Iterator<Item = (Slot, JobId, Standing)> {
        let members = self.pages.get(&page).into_iter().flat_map(|it| &it.value.0);
        let slot = move |position| Slot { page, position };
        (members.enumerate()).map(move |(n, &(job, standing))| (slot(n), job, standing))
    }

    pub(super) fn add_page(&mut self, id: PageId, page: MemberPage) {
        self.pages.insert(id, Tracked::new(page));
    }

    /// Adds `more` to the counts of `step`.
    pub(super) fn count(&mut self, step: StepIndex, more: StepCounts) -> Result<()> {
        self.step(step)?.counts.add(more);
        self.head.counts.add(more);
        self.unreviewed.insert(step);
        Ok(())
    }

    /// Changes what has become of a member, unless that is final. Returns whether it did.
    pub(super) fn set_standing(&mut self, slot: Slot, new: Standing) -> Result<bool> {
        let page = self.pages.get_mut(&slot.page);
        let member = page.and_then(|page| page.value.0.get_mut(slot.position));
        let Some((_, standing)) = member.filter(|(_, old)| !old.is_final() && *old != new) else {
            return Ok(false);
        };
        let (step, was_dead) = (slot.page.0, *standing == Standing::Dead);
        *standing = new;
        if was_dead {
            let own = &mut self.step(step)?.counts.dead;
            *own = own.saturating_sub(1);
            self.head.counts.dead = self.head.counts.dead.saturating_sub(1);
        }
        let more = StepCounts {
            total: 0,
            done: (new == Standing::Done).into(),
            dead: (new == Standing::Dead).into(),
            cancelled: (new == Standing::Cancelled).into(),
        };
        self.count(step, more).map(|()| true)
    }

    /// Applies the rules, does a bounded part of what they call for, and saves every change. Returns
    /// whether more of that could be done at once.
    pub(super) fn save(mut self, tx: &mut dyn Editor) -> Result<bool> {
        let progress = advance::advance(tx, &mut self)?;
        let head = &mut self.head;
        let has_ended = head.counts.queued() == 0 && head.stuck_steps == 0;
        head.ended_at = has_ended.then(|| head.ended_at.unwrap_or(self.now));
        if has_ended {
            head.pending.clear();
        }
        let soon = self.now.saturating_add(Duration::from_millis(1));
        let last = Timestamp::clamped(agenda::WHILE_RUNNING.as_millis() - 1);
        head.agenda_at = match (head.ended_at, progress) {
            (Some(ended_at), _) => ended_at.saturating_add(head.keep_for).min(last),
            (None, _) if head.pending.is_empty() => agenda::WHILE_RUNNING,
            (None, advance::Progress::Made) => agenda::AT_ONCE,
            (None, advance::Progress::Blocked) => soon.min(last),
        };

        let has_more = head.agenda_at == agenda::AT_ONCE && !has_ended;
        let old_state = self.stored_head.as_ref().map(Head::state);
        if has_more || old_state != Some(self.head.state()) {
            tx.wake_workers()?;
        }
        let changes = self.into_changes();
        if !changes.is_empty() {
            tx.apply(&changes)?;
        }
        Ok(has_more)
    }

    fn into_changes(self) -> Vec<RecordChange> {
        let (keys, mut changes) = (Keys(self.id.as_str()), self.changes);
        for (&step, record) in self.steps.iter().filter(|(_, it)| it.has_changed()) {
            changes.push(put_record(keys.step(step), record.value.write()));
        }
        for (&(step, number), page) in self.pages.iter().filter(|(_, it)| it.has_changed()) {
            changes.push(match page.value.write() {
                Some(value) => put_record(keys.page(step, number), value),
                None => RecordChange::Delete(keys.page(step, number)),
            });
        }
        let old_time = self.stored_head.as_ref().map(|head| head.agenda_at);
        if old_time != Some(self.head.agenda_at) {
            let item = Item::Workflow(self.id.clone());
            changes.extend(old_time.map(|time| item.remove(time)));
            changes.push(item.add(self.head.agenda_at));
        }
        // Above READ COMMITTED, this write is what makes a transaction with an older snapshot fail.
        if !changes.is_empty() || self.stored_head.as_ref() != Some(&self.head) {
            changes.push(put_record(keys.head(), self.head.write()));
        }
        changes
    }
}
