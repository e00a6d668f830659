//! Publishers and dispatchers of the same events.

use storage_core::backend::dispatch_step;
use storage_core::{Delivery, Event, Outbox, StoreExt, Target, Transactor, Verdict};

use super::race;
use crate::check::{Outcome, none, same};
use crate::rig::{Rig, kind, sorted, up_to};

const TARGETS: [&str; 3] = ["x", "y", "z"];

pub(crate) fn racing_dispatchers_reach_each_target_once(t: Rig) -> Outcome {
    let published = race(&t, |racer, published| {
        let id = (racer.round / 2).to_string();
        let targets = TARGETS.map(|target| Target::new("hook", target));
        let event = Event::new(&id, "placed", "").targets(targets);
        let receipt = racer.commit_or_not(|tx| tx.publish(event.clone()))?;
        published.extend(receipt.filter(|it| it.created).map(|_| id));
        racer.commit_or_not(dispatch_step).map(drop)
    })?;
    for _ in 0..2 * published.len() {
        t.write(dispatch_step)?;
    }
    let (claim, mut reached) = (
        up_to(1000)?.with_kind(kind("fanout.hook.placed")?, 1000),
        Vec::new(),
    );
    while let held @ [_, ..] = &t.claim(&claim)?[..] {
        t.settle_all(held, &Verdict::Done)?;
        for held in held {
            let delivery = Delivery::from_job(&held.job)?;
            reached.push((delivery.event.id, delivery.target.id));
        }
    }
    reached.sort();
    let rule = "each target of an accepted event gets exactly one job";
    none(
        reached.windows(2).filter(|it| it[0] == it[1]).collect(),
        rule,
    );
    let to_all = |id: String| TARGETS.map(|target| (id.clone(), target.to_owned()));
    same(
        reached,
        sorted(published.into_iter().flat_map(to_all).collect()),
        rule,
    );
    same(t.stats()?.kinds.len(), 0, "every event is dispatched");
    Ok(())
}
