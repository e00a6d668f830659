//! Events, their pages of targets, and dispatch.

use storage_core::backend::{CheckedEvent, KeySpace, KeySweep, dispatch_step};
use storage_core::{
    DeadFilter, Delivery, Error, ErrorKind, Event, JobId, Key, Kind, LeasedJob, Outbox, Priority,
    Receipt, Result, StoreExt, Target, Transactor, Verdict,
};

use crate::check::{Outcome, none, refused, same};
pub(crate) use crate::race::racing_dispatchers_reach_each_target_once;
use crate::rig::{
    LEASE, Rig, abort, aborted, dead, job, kind, labels, ms, numbered, retry_in, sorted, up_to,
};
use crate::settings;

fn targets(count: usize) -> Vec<Target> {
    numbered(count)
        .into_iter()
        .map(|id| Target::new("hook", &id).snapshot(id))
        .collect()
}

fn event(id: &str, count: usize) -> Event {
    Event::new(id, "placed", id).targets(targets(count))
}

/// An event with three pages that are cheap to store. A backend must not look inside them.
fn paged(id: &str) -> Result<CheckedEvent> {
    let mut event = CheckedEvent::new(event(id, 0))?;
    event.pages = vec![vec![9, 0], vec![0xff], id.into()];
    Ok(event)
}

fn fanout(tx: &mut dyn storage_core::Transaction) -> Result<&mut dyn storage_core::FanoutStore> {
    tx.fanout()
        .ok_or_else(|| Error::classified(ErrorKind::Unsupported, "`Store::fanout` returned none"))
}

fn insert(t: &Rig, event: &CheckedEvent) -> Result<JobId> {
    Ok(t.write(|tx| fanout(tx)?.insert_event(event))?.id)
}

fn take_page(t: &Rig, id: JobId) -> Result<Option<Vec<u8>>> {
    t.write(|tx| fanout(tx)?.take_page(id))
}

/// How many deliveries each step made, until no event is due.
fn dispatch(t: &Rig) -> Result<Vec<usize>> {
    std::iter::from_fn(|| t.write(dispatch_step).transpose())
        .take(20)
        .collect()
}

fn claim_of(t: &Rig, kind: Kind) -> Result<Vec<LeasedJob>> {
    t.claim(&up_to(1000)?.with_kind(kind, 1000))
}

fn deliveries(t: &Rig) -> Result<Vec<LeasedJob>> {
    claim_of(t, kind("fanout.hook.placed")?)
}

pub(crate) fn event_is_one_job_until_dispatched(t: Rig) -> Outcome {
    aborted(t.write(|tx| tx.publish(event("e", 5)).and_then(|_| abort())))?;
    let id = t.publish(event("e", 3).due(ms(5)))?.id;
    same(
        t.rows()?
            .into_iter()
            .map(|row| (row.job.id, row.job.kind))
            .collect::<Vec<_>>(),
        [(id, Kind::event())],
        "an event shows as one job of the reserved kind",
    );
    none(dispatch(&t)?, "an event waits for its due time");
    t.advance(5);
    same(
        dispatch(&t)?,
        [3, 0],
        "dispatch makes one job for each target, then ends the event",
    );
    same(t.job(id)?, None, "a dispatched event is gone");
    Ok(())
}

pub(crate) fn delivery_carries_the_event_and_its_target(t: Rig) -> Outcome {
    let published = t.at(0);
    t.publish(
        event("e", 1)
            .version(4)
            .priority(Priority::High)
            .header("h", "v"),
    )?;
    t.advance(5);
    dispatch(&t)?;
    let held = claim_of(&t, Kind::new("fanout.hook.placed", 4)?)?;
    same(
        held.len(),
        1,
        "a delivery is named for its target's kind and the topic, in the event's version",
    );
    let (job, Delivery { event, target, .. }) = (&held[0].job, Delivery::from_job(&held[0].job)?);
    let rule = "a delivery carries its event and its target";
    same(
        (job.priority, job.headers.get("h"), &job.group),
        (Priority::High, Some("v"), &Some(Key::new("hook.0000")?)),
        rule,
    );
    same(
        (&*event.id, &*event.payload, event.occurred_at),
        ("e", &b"e"[..], published),
        rule,
    );
    same(vec![target], targets(1), rule);
    Ok(())
}

pub(crate) fn repeat_is_a_no_op(t: Rig) -> Outcome {
    let id = t.publish(event("e", 3))?.id;
    let again = || {
        t.publish(
            event("e", 0)
                .targets(targets(3).into_iter().rev())
                .header("h", "v"),
        )
    };
    let rule = "the same event again does nothing, in any order of targets";
    t.advance(5);
    same(again()?, Receipt::repeated(id), rule);
    same(dispatch(&t)?, [3, 0], rule);
    same(again()?, Receipt::repeated(id), rule);
    same(take_page(&t, id)?, None, rule);
    same(
        t.prune_keys(ms(5))?.total()?,
        1,
        "an event's id is pruned like a key",
    );
    same(again()?.created, true, "a pruned event id is free");
    Ok(())
}

pub(crate) fn refused_event_writes_nothing(t: Rig) -> Outcome {
    t.publish(event("e", 2))?;
    t.write(|tx| {
        for other in [
            event("e", 3),
            event("e", 2).version(2),
            Event::new("e", "placed", "other").targets(targets(2)),
        ] {
            refused(
                tx.publish(other),
                ErrorKind::Conflict,
                "an event's id has one content and set of targets",
            );
        }
        for bad in [
            event("f", 2).targets(targets(1)),
            event("f", 0).targets([Target::new("a.b", "1")]),
            event("f", 0).targets([Target::new("k".repeat(250), "1")]),
            event("f", storage_core::limits::TARGETS + 1),
        ] {
            refused(
                tx.publish(bad),
                ErrorKind::Invalid,
                "targets and what derives from them are checked at the put",
            );
        }
        tx.publish(event("f", 0))
    })?;
    same(
        dispatch(&t)?,
        [2, 0, 0],
        "a refused event leaves nothing, and one without targets delivers nothing",
    );
    Ok(())
}

pub(crate) fn event_ids_and_unique_keys_never_meet(t: Rig) -> Outcome {
    let rule = "event ids and unique keys are in separate spaces";
    t.publish(event("same", 0))?;
    same(t.job_by_key("same")?, None, rule);
    same(t.put(job("a").unique_key("same"))?.created, true, rule);
    same(labels(t.job_by_key("same")?.as_slice()), ["a"], rule);
    dispatch(&t)?;
    t.drain()?;
    same(
        t.write(|tx| tx.prune_batch(&KeySweep::new(KeySpace::Job, t.at(0), 10)))?
            .len(),
        1,
        rule,
    );
    same(t.publish(event("same", 0))?.created, false, rule);
    Ok(())
}

pub(crate) fn pages_are_taken_once_in_order(t: Rig) -> Outcome {
    let events = [paged("e")?, paged("f")?];
    let ids = [insert(&t, &events[0])?, insert(&t, &events[1])?];
    aborted(t.write(|tx| fanout(tx)?.take_page(ids[0]).and_then(|_| abort())))?;
    for index in 0..4 {
        for (event, id) in events.iter().zip(ids) {
            same(
                take_page(&t, id)?.as_ref(),
                event.pages.get(index),
                "each event's pages come once, in order, and a rollback puts one back",
            );
        }
    }
    same(
        take_page(&t, JobId::from_u128(7))?,
        None,
        "an unknown job has no pages",
    );
    Ok(())
}

pub(crate) fn many_pages_keep_their_order(t: Rig) -> Outcome {
    let mut event = paged("e")?;
    let numbers = (0..settings::COUNT.get()?).rev();
    event.pages = numbers.map(|number| number.to_string().into()).collect();
    let id = insert(&t, &event)?;
    let taken = t.write(|tx| {
        let store = fanout(tx)?;
        let pages = (0..=event.pages.len()).filter_map(|_| store.take_page(id).transpose());
        pages.collect::<Result<Vec<_>>>()
    })?;
    same(taken, event.pages, "any number of pages come in order");
    Ok(())
}

pub(crate) fn pages_survive_death_and_replay(t: Rig) -> Outcome {
    let event = paged("e")?;
    let id = insert(&t, &event)?;
    take_page(&t, id)?;
    t.bury([])?;
    t.replay_everything()?;
    same(
        take_page(&t, id)?.as_ref(),
        event.pages.get(1),
        "a replayed event goes on where it was",
    );
    Ok(())
}

pub(crate) fn pages_go_with_their_job(t: Rig) -> Outcome {
    for end in ["done", "cancelled", "purged"] {
        let id = insert(&t, &paged(end)?)?;
        match end {
            "done" => t.settle_all(&claim_of(&t, Kind::event())?, &Verdict::Done)?,
            "cancelled" => drop(t.cancel(id, false)?),
            _ => t.bury([])?,
        }
        t.purge_all(DeadFilter::all())?.total()?;
        same(
            take_page(&t, id)?,
            None,
            &format!("an event that is {end} leaves no pages"),
        );
    }
    Ok(())
}

pub(crate) fn each_target_gets_one_job_whatever_fails(t: Rig) -> Outcome {
    let id = t.publish(event("e", 1001))?.id;
    // A dispatcher that died holding the event.
    claim_of(&t, Kind::event())?;
    none(dispatch(&t)?, "a leased event is left to its holder");
    t.advance(LEASE);
    for made in [1000, 1] {
        aborted(t.write(|tx| dispatch_step(tx).and_then(|_| abort())))?;
        same(
            t.write(dispatch_step)?,
            Some(made),
            "a step makes at most 1,000 jobs, and its progress is stored",
        );
        same(t.row(id)?.job.attempts, 0, "progress costs no attempt");
    }
    same(
        dispatch(&t)?,
        [0],
        "an event ends when its targets are used up",
    );
    let held = [deliveries(&t)?, deliveries(&t)?].concat();
    let reached: Result<Vec<_>> = held
        .iter()
        .map(|held| Ok(Delivery::from_job(&held.job)?.target.id))
        .collect();
    same(
        sorted(reached?),
        numbered(1001),
        "each target gets exactly one job",
    );
    Ok(())
}

pub(crate) fn delivery_retries_and_dies_alone(t: Rig) -> Outcome {
    t.publish(event("e", 3))?;
    dispatch(&t)?;
    let held = deliveries(&t)?;
    same(held.len(), 3, "each target gets one job");
    t.settle(&held[1], retry_in(0))?;
    t.settle(&held[0], Verdict::Done)?;
    t.settle(&held[2], dead())?;
    let again: Result<Vec<_>> = deliveries(&t)?
        .iter()
        .map(|held| Delivery::from_job(&held.job))
        .collect();
    same(
        again?,
        [Delivery::from_job(&held[1].job)?],
        "only the failed delivery is retried, under the same delivery id",
    );
    same(t.letter()?.job.id, held[2].job.id, "a delivery dies alone");
    Ok(())
}

pub(crate) fn keyed_events_reach_each_target_in_order(t: Rig) -> Outcome {
    t.publish(event("e", 2).ordering_key("k"))?;
    t.publish(event("f", 2).ordering_key("k").priority(Priority::High))?;
    dispatch(&t)?;
    let names = |held: &[LeasedJob]| -> Result<Vec<_>> {
        held.iter()
            .map(|held| {
                Delivery::from_job(&held.job)
                    .map(|to| format!("{} to {}", to.event.id, to.target.id))
            })
            .collect()
    };
    let (held, rule) = (
        deliveries(&t)?,
        "each target gets a key's events in order, and waits for no other target",
    );
    same(names(&held)?, ["e to 0000", "e to 0001"], rule);
    t.settle(&held[1], Verdict::Done)?;
    same(names(&deliveries(&t)?)?, ["f to 0001"], rule);
    Ok(())
}

pub(crate) fn unreadable_event_dies_and_stops_no_other(t: Rig) -> Outcome {
    let id = insert(&t, &paged("garbage")?)?;
    t.publish(event("e", 2))?;
    same(
        dispatch(&t)?,
        [0, 2, 0],
        "an event that cannot be read stops no other",
    );
    same(
        t.letter()?.job.id,
        id,
        "an event that cannot be read is a dead letter",
    );
    Ok(())
}
