//! A worker with a handler for each of the soak's jobs, and all the housekeeping.

use std::time::Duration;

use anyhow::Result;
use outbox::prelude::*;
use outbox::worker::{
    Backoff, BatchLimits, Context, Failure, HandlerResult, Observer, Payload, Route, Schedule,
    Worker, WorkerBuilder,
};
use outbox::{AnyStore, Error, Paging, Transaction};

use super::balance::{number_of, record_effect_sql};
use super::journal::{Entry, Journal};
use super::names::*;
use super::producer::PARTS_PUT;
use super::{RETENTION, SECOND};
use crate::site::texts_in;

const MOMENT: Duration = Duration::from_millis(50);

type Handler = fn(&Journal, u64, &Context) -> HandlerResult;

pub(super) fn builder(store: AnyStore, journal: Journal) -> Result<WorkerBuilder<AnyStore>> {
    let mut worker = Worker::builder(store)
        .concurrency(4)
        .lease(SECOND)
        .max_lapses(1000)
        .max_attempts(1000)
        .backoff(Backoff::new(MOMENT, 4 * MOMENT))
        .dispatch_fanout()
        .retain_keys(RETENTION)
        .retain_dead_letters(RETENTION)
        .observer(journal.clone());
    for schedule in schedules()? {
        worker = worker.schedule(schedule);
    }

    let handlers: [(Route<Payload>, Handler); 10] = [
        (Route::matching("mail.*"), mail),
        (Route::raw(REPORT), report),
        (Route::raw(HOOK), hook),
        (Route::raw(SYNC).hold_key(), sync),
        (Route::raw(REINDEX), |_, _, _| sometimes_fail()),
        (Route::raw(CODE), code),
        (Route::raw(CHARGE), charge),
        (Route::matching("later.*"), |_, _, _| Ok(())),
        (Route::raw(LIST), list),
        (Route::raw(PART), part),
    ];
    for (route, handler) in handlers {
        let journal = journal.clone();
        worker = worker.handle(route, move |_, context| {
            let number = number_of(context.job())?;
            handler(&journal, number, &context)?;
            Ok(journal.add(Entry::Ran(number))?)
        });
    }
    for name in [CREDIT, ZIP] {
        let (journal, route) = (journal.clone(), Route::raw(name).concurrency(1));
        worker = worker.handle_in_transaction(route, move |_, context, tx| {
            with_effect(&journal, &context, tx)
        });
    }
    let for_imports = journal.clone();
    worker = worker.handle_batch(IMPORT, BatchLimits::default(), move |jobs| {
        let run = |context: &Context| (context.id(), import(&for_imports, context));
        Ok(jobs.iter().map(|(_, context)| run(context)).collect())
    });
    Ok(worker.handle(TICK, move |schedule, context| {
        let tick = format!("{} {}", str::from_utf8(&schedule)?, context.job().due);
        let id = context.id().to_string();
        Ok(journal.add(Entry::Tick { tick, id })?)
    }))
}

fn schedules() -> Result<[Schedule; 2]> {
    Ok([
        Schedule::every("interval", 2 * SECOND, NewJob::new(TICK, "interval"))?.without_overlap(),
        Schedule::cron("cron", "*/3 * * * * *", "UTC", NewJob::new(TICK, "cron"))?,
    ])
}

impl Observer for Journal {
    fn store_error(&self, error: &Error) {
        let kind = format!("{:?}", error.kind());
        self.add(Entry::StoreError(kind)).ok();
    }
}

/// A failed attempt would only be retried, so a broken promise goes into the journal.
fn expect(journal: &Journal, holds: bool, context: &Context, otherwise: &str) -> HandlerResult {
    if !holds {
        let number = number_of(context.job())?;
        journal.add(Entry::Fault(format!("job {number} {otherwise}")))?;
    }
    Ok(())
}

fn sometimes_fail() -> HandlerResult {
    match fastrand::u8(..20) {
        0 | 1 => Err("the service is down".into()),
        2 => Err(Failure::defer(MOMENT)),
        _ => Ok(()),
    }
}

fn check_header(journal: &Journal, number: u64, context: &Context) -> HandlerResult {
    let has_it = context.headers().get("number") == Some(&number.to_string());
    expect(journal, has_it, context, "has lost its header")
}

fn mail(journal: &Journal, number: u64, context: &Context) -> HandlerResult {
    check_header(journal, number, context)?;
    sometimes_fail()
}

fn import(journal: &Journal, context: &Context) -> HandlerResult {
    let number = number_of(context.job())?;
    check_header(journal, number, context)?;
    Ok(journal.add(Entry::Ran(number))?)
}

/// A few last long enough to have their progress saved and their lease extended.
fn report(_: &Journal, number: u64, context: &Context) -> HandlerResult {
    context.set_progress(1, 2, "adding up");
    std::thread::sleep(match number % 200 {
        7 => SECOND + MOMENT,
        _ => MOMENT / 5,
    });
    context.set_result(number.to_string());
    Ok(())
}

fn hook(_: &Journal, _: u64, _: &Context) -> HandlerResult {
    match fastrand::u8(..20) {
        0 => Err(Failure::defer(MOMENT).pause_group(4 * MOMENT)),
        _ => sometimes_fail(),
    }
}

fn sync(_: &Journal, number: u64, context: &Context) -> HandlerResult {
    if number.is_multiple_of(20) && context.attempt() == 1 {
        return Err(Failure::permanent("it needs the operator"));
    }
    sometimes_fail()
}

fn code(journal: &Journal, _: u64, context: &Context) -> HandlerResult {
    let is_in_time = Some(context.claimed_at()) < context.job().expires_at();
    expect(journal, is_in_time, context, "has started after its expiry")
}

fn charge(journal: &Journal, number: u64, _: &Context) -> HandlerResult {
    if fastrand::bool() {
        journal.add(Entry::Failed(number))?;
        return Err(Failure::permanent("the card was declined"));
    }
    Ok(())
}

fn list(_: &Journal, number: u64, context: &Context) -> HandlerResult {
    context.add_to_step("parts", NewJob::new(PART, (number + 1).to_string()))?;
    sometimes_fail()
}

fn part(_: &Journal, number: u64, context: &Context) -> HandlerResult {
    context.set_result(number.to_string());
    sometimes_fail()
}

/// It may fail after its write, which must then be undone.
fn with_effect(journal: &Journal, context: &Context, tx: &mut dyn Transaction) -> HandlerResult {
    if let Some(member) = context.job().member() {
        let parts = tx.step_results(member.workflow, "parts", Paging::default())?;
        let has_all = parts.rows.len() == PARTS_PUT + 1;
        // A worker that has stalled past its lease may find the workflow pruned.
        let is_late = tx.job(context.id())?.is_none();
        expect(journal, has_all || is_late, context, "lacks a part")?;
    }
    let number = number_of(context.job())?;
    texts_in(tx, &record_effect_sql(number))?;
    sometimes_fail()?;
    Ok(journal.add(Entry::Ran(number))?)
}
