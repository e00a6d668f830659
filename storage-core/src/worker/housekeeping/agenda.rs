//! The housekeeping for expiries, coalescing keys and workflows.
//!
//! It has three duties, and a step does a bounded part of each. A step only reads unless it finds
//! work, so an outbox that is at rest causes no write.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use crate::api::listing::unchecked_job;
use crate::backend::{Editor, RecordKey};
use crate::editing::agenda::{self, Item};
use crate::editing::coalescing;
use crate::editing::expiry::{self, Expiry};
use crate::store::editor::edit;
use crate::store::records::read_records_of;
use crate::worker::machine::{Found, TaskResult};
use crate::workflow::{unless_damaged, upkeep};
use crate::{AnyStore, Error, ErrorKind, Result, Timestamp, Transactor};

const INTERVAL: Duration = Duration::from_secs(5);
/// After a pass over the running workflows, it rests this long for each read that the pass took.
const REST_FOR_A_READ: Duration = Duration::from_millis(20);
/// A workflow that the sweep of expiries has waited for in vain is not waited for again this long.
const REST_AFTER_A_TIMEOUT: Duration = Duration::from_secs(30);

const DUE_ITEMS: usize = 500;
/// Each of these may take a transaction of a thousand jobs.
const WORKFLOWS: usize = 8;
const CHECKED_KEYS: usize = 20;

#[derive(Debug, Default)]
pub(crate) struct Agenda {
    /// Where a pass over the due items goes on.
    due_from: Option<RecordKey>,
    /// The workflows that an application seems to have locked, and how long that is assumed.
    locked: BTreeMap<String, Range<Timestamp>>,
    checks: Checks,
}

/// The search for what release 1 workers have left behind.
#[derive(Debug, Default)]
struct Checks {
    /// Where a pass over the running workflows goes on.
    workflows_from: Option<RecordKey>,
    reads: u32,
    /// The time between two passes.
    rest: Option<Range<Timestamp>>,
    /// Each pass also checks the next few coalescing keys.
    keys_from: Option<RecordKey>,
}

fn write<T>(store: &AnyStore, work: impl FnOnce(&mut dyn Editor) -> Result<T>) -> Result<T> {
    store.write(|tx| edit(tx, work))
}

/// One workflow that is damaged or stays locked must not hold up the rest of the agenda.
fn or_skip<T: Default>(result: Result<T>) -> Result<T> {
    match unless_damaged(result) {
        Err(error) if error.kind() == ErrorKind::TimedOut => {
            tracing::warn!(%error, "housekeeping has passed over an item, and will come back to it");
            Ok(T::default())
        }
        other => other.map(Option::unwrap_or_default),
    }
}

impl Agenda {
    pub(super) fn step(&mut self, store: &AnyStore) -> Result<TaskResult> {
        let front = agenda::start_of(Timestamp::MIN);
        let (now, due) = store.read(|tx| {
            let now = tx.now()?;
            let through = now.min(Timestamp::clamped(agenda::WHILE_RUNNING.as_millis() - 1));
            let records = read_records_of(tx)?;
            let mut due = agenda::read(
                records,
                self.due_from.as_ref().unwrap_or(&front),
                through,
                DUE_ITEMS,
            )?;
            if self.due_from.is_some() {
                let urgent = agenda::read(records, &front, agenda::AT_ONCE, WORKFLOWS)?;
                due.items.splice(..0, urgent.items);
            }
            Ok::<_, Error>((now, due))
        })?;
        let has_more = self.work_off(store, due, now)? | self.checks.step(store, now)?;
        Ok(TaskResult {
            found: Found::Work,
            ran_at: now,
            next_at: Some(if has_more {
                now
            } else {
                now.saturating_add(INTERVAL)
            }),
        })
    }

    /// Returns whether there is more to do at once.
    fn work_off(&mut self, store: &AnyStore, due: agenda::Items, now: Timestamp) -> Result<bool> {
        let (mut expiries, mut workflows, mut has_more) = (Vec::new(), 0, false);
        let mut next = due.next;
        for (at, item) in due.items {
            match item {
                Item::Expiry(job) => expiries.push((at, job)),
                Item::Successor(job) => {
                    or_skip(write(store, |tx| coalescing::look_again(tx, at, job)))?
                }
                Item::Workflow(_) if workflows >= 2 * WORKFLOWS => {
                    next = Some(item.key(at));
                    break;
                }
                Item::Workflow(id) => {
                    workflows += 1;
                    has_more |= or_skip(write(store, |tx| upkeep::attend(tx, at, &id)))?;
                }
            }
        }
        self.locked.retain(|_, rest| rest.contains(&now));
        if !expiries.is_empty() {
            self.expire(store, &expiries, now)?;
        }
        self.due_from = next;
        Ok(has_more || self.due_from.is_some())
    }

    /// Busy workers may never leave a workflow free, so its lock must be waited for. An application
    /// may keep one for long, so that comes last, and a step ends at its first wait in vain.
    fn expire(&mut self, store: &AnyStore, items: &[Expiry], now: Timestamp) -> Result<()> {
        for (workflow, items) in or_skip(write(store, |tx| expiry::sweep(tx, items)))? {
            if self.locked.contains_key(&workflow) {
                continue;
            }
            let swept = write(store, |tx| expiry::sweep_waiting(tx, &items));
            if or_skip(swept.map(Some))?.is_none() {
                let rest = now..now.saturating_add(REST_AFTER_A_TIMEOUT);
                self.locked.insert(workflow, rest);
                break;
            }
        }
        Ok(())
    }
}

impl Checks {
    /// Returns whether there is more to do at once.
    fn step(&mut self, store: &AnyStore, now: Timestamp) -> Result<bool> {
        if self.rest.as_ref().is_some_and(|rest| rest.contains(&now)) {
            return Ok(false);
        }
        if self.check_workflows(store)? || self.check_keys(store)? {
            return Ok(true);
        }
        let rest = (REST_FOR_A_READ * std::mem::take(&mut self.reads)).max(INTERVAL);
        self.rest = Some(now..now.saturating_add(rest));
        Ok(false)
    }

    fn check_workflows(&mut self, store: &AnyStore) -> Result<bool> {
        let from = self.workflows_from.clone();
        let from = from.unwrap_or_else(|| agenda::start_of(agenda::WHILE_RUNNING));
        let running = store.read(|tx| {
            agenda::read(
                read_records_of(tx)?,
                &from,
                agenda::WHILE_RUNNING,
                WORKFLOWS,
            )
        })?;
        let mut has_repaired = false;
        for (_, item) in running.items {
            let Item::Workflow(id) = item else {
                continue;
            };
            let check = or_skip(store.read(|tx| upkeep::check(tx, &id)))?;
            self.reads = self.reads.saturating_add(check.reads);
            for page in check.wrong {
                has_repaired |= or_skip(write(store, |tx| upkeep::repair(tx, &id, page)))?;
            }
        }
        // A workflow that has needed one repair may need more.
        if !has_repaired {
            self.workflows_from = running.next;
        }
        Ok(has_repaired || self.workflows_from.is_some())
    }

    /// Returns whether it has deleted any, in which case the next may be stale too.
    fn check_keys(&mut self, store: &AnyStore) -> Result<bool> {
        let from = self.keys_from.as_deref().unwrap_or(coalescing::PREFIX);
        let (stale, next) = store.read(|tx| {
            let keys = coalescing::keys_from(read_records_of(tx)?, from, CHECKED_KEYS)?;
            let next = keys
                .get(CHECKED_KEYS - 1)
                .map(|(last, _)| [&last[..], &[0]].concat());
            let mut stale = Vec::new();
            for (key, last_job) in keys {
                if last_job
                    .map(|job| unchecked_job(tx, job))
                    .transpose()?
                    .flatten()
                    .is_none()
                {
                    stale.push(key);
                }
            }
            Ok::<_, Error>((stale, next))
        })?;
        self.keys_from = next;
        Ok(!stale.is_empty() && write(store, |tx| coalescing::purge(tx, &stale))? > 0)
    }
}
