//! Every call that makes work, alone and among calls that make none.

use storage_core::backend::{
    CheckedEvent, CheckedJob, KeySpace, KeySweep, Position, Sweep, dispatch_step,
};
use storage_core::{
    DeadFilter, DeadLetterId, Event, JobId, Lease, LeaseTtl, LeasedJob, Name, NewJob, Outbox,
    Result, StoreExt, Target, Timestamp, Token, Transaction, Transactor, Verdict, Wake, Watch,
};

use crate::check::{Outcome, same};
use crate::rig::{Factory, LEASE, MOMENT, Rig, dead, kind, ms, retry_in, up_to};
use crate::suite::Parts;

/// A call that makes work, and what it needs is already stored.
type Waker = Box<dyn FnOnce(&mut dyn Transaction) -> Result<()>>;

/// Stores what a waker needs. Its jobs have the given name, which no other has.
type Prepare = fn(&Rig, String) -> Result<Waker>;

const WAKERS: [(&str, Prepare); 12] = [
    ("a put", |_, name| put(vec![job(&name)])),
    ("a put between repeats", |_, name| {
        put(vec![repeat(), job(&name).unique_key(&name), repeat()])
    }),
    ("a release", |t, name| settle(t, &name, Verdict::Release)),
    ("a retry", |t, name| settle(t, &name, retry_in(0))),
    ("a deferral", |t, name| {
        settle(t, &name, Verdict::Defer(ms(0).into()))
    }),
    ("the end of a key's head", |t, name| {
        settle(t, &name, Verdict::Done)
    }),
    ("the death of a key's head", |t, name| {
        settle(t, &name, dead())
    }),
    ("the cancel of a running head", |t, name| {
        let id = head(t, &name)?.job.id;
        Ok(Box::new(move |tx| tx.cancel(id, true).map(drop)))
    }),
    ("the cancel of a waiting head", |t, name| {
        let id = t.add(job(&name).ordering_key(&name).due(ms(LEASE)))?;
        t.put(job(&name).ordering_key(&name))?;
        Ok(Box::new(move |tx| tx.cancel(id, false).map(drop)))
    }),
    ("a run-now", |t, name| {
        let id = t.add(job(&name).due(ms(LEASE)))?;
        Ok(Box::new(move |tx| tx.run_now(id).map(drop)))
    }),
    ("a resume", |t, name| {
        t.pause(&name)?;
        t.put(job(&name))?;
        Ok(Box::new(move |tx| {
            tx.set_paused(&name.parse()?, false).map(drop)
        }))
    }),
    ("a replay", |t, name| {
        t.put(job(&name))?;
        t.settle_all(&claim(t, &name)?, &dead())?;
        let sweep = sweep(DeadFilter::all().name(name.parse()?));
        Ok(Box::new(move |tx| tx.replay_batch(&sweep).map(drop)))
    }),
];

const FANOUT_WAKERS: [(&str, Prepare); 2] = [
    ("a step of dispatch", |t, name| {
        t.publish(event(&name))?;
        Ok(Box::new(|tx| {
            // An earlier event may have its last step to come, which makes no delivery.
            while dispatch_step(tx)? == Some(0) {}
            Ok(())
        }))
    }),
    ("an event", |_, name| {
        Ok(Box::new(move |tx| tx.publish(event(&name)).map(drop)))
    }),
];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Company {
    Alone,
    AfterIdleCalls,
    BeforeIdleCalls,
}

pub(crate) fn wakes_whatever_else_the_commit_does(factory: Factory, parts: Parts) -> Outcome {
    let t = factory()?;
    t.put(repeat())?;
    let fanout_wakers = FANOUT_WAKERS.iter().filter(|_| parts.fanout);
    let mut commits = Vec::new();
    for (what, prepare) in WAKERS.iter().chain(fanout_wakers) {
        for company in [
            Company::Alone,
            Company::AfterIdleCalls,
            Company::BeforeIdleCalls,
        ] {
            commits.push((what, company, prepare(&t, format!("{what} {company:?}"))?));
        }
    }
    if parts.fanout {
        t.publish(event("repeat"))?;
    }

    // On another handle a commit gives one signal, so none is left over to pass for the next one's.
    let other = t.second_handle()?;
    let watch = other.watch();
    wait_for_quiet(&watch);
    for (what, company, waker) in commits {
        let mark = watch.mark();
        t.write(|tx| {
            if company == Company::AfterIdleCalls {
                make_no_work(tx, parts)?;
            }
            waker(tx)?;
            if company == Company::BeforeIdleCalls {
                make_no_work(tx, parts)?;
            }
            Result::<_>::Ok(())
        })?;
        let rule = format!("a watch wakes once {what} is committed ({company:?})");
        same(
            watch.wait(mark, parts.wake_patience()),
            Wake::Changed,
            &rule,
        );
    }
    Ok(())
}

/// A watch may wake for nothing as often as it likes, so this gives up.
fn wait_for_quiet(watch: &Watch) {
    let _ = (0..20).find(|_| watch.wait(watch.mark(), MOMENT) != Wake::Changed);
}

/// Every call, each with nothing to do.
fn make_no_work(tx: &mut dyn Transaction, parts: Parts) -> Result<()> {
    let (lost, nobody) = (lost_lease()?, Name::new("nobody")?);
    let no_letters = sweep(DeadFilter::one(DeadLetterId::from_u128(0)));
    tx.put(repeat())?;
    drop(tx.put(job("a conflict").unique_key("repeat")));
    tx.claim(&up_to(1)?.with_kind(kind("nobody")?, 1))?;
    tx.extend(&[lost], LeaseTtl::new(ms(LEASE))?)?;
    tx.settle(&[lost.settle(Verdict::Release)])?;
    tx.replay_batch(&no_letters)?;
    tx.purge_batch(&no_letters)?;
    let _ = (tx.cancel(lost.job, true)?, tx.run_now(lost.job)?);
    tx.set_paused(&nobody, false)?;
    tx.set_paused(&Name::new("paused")?, true)?;
    tx.prune_batch(&KeySweep::new(KeySpace::Job, Timestamp::MIN, 1))?;
    if let Some(store) = tx.fanout().filter(|_| parts.fanout) {
        store.insert_event(&CheckedEvent::new(event("repeat"))?)?;
        store.take_page(lost.job)?;
    }
    tx.stats().map(drop)
}

fn job(name: &str) -> NewJob {
    NewJob::new(name, "")
}

fn repeat() -> NewJob {
    job("repeat").unique_key("repeat")
}

fn event(id: &str) -> Event {
    Event::new(id, "placed", "").targets([Target::new("hook", "a")])
}

fn lost_lease() -> Result<Lease> {
    Ok(Lease::new(JobId::from_u128(0), Token::random()?))
}

fn sweep(filter: DeadFilter) -> Sweep {
    let (time, id) = (Timestamp::MAX, u128::MAX);
    Sweep::new(filter, Position { time, id }, 1)
}

fn claim(t: &Rig, name: &str) -> Result<Vec<LeasedJob>> {
    t.claim(&up_to(1)?.with_kind(kind(name)?, 1))
}

/// A leased job, with another waiting for its ordering key.
fn head(t: &Rig, name: &str) -> Result<LeasedJob> {
    t.put_all(vec![job(name).ordering_key(name); 2])?;
    let mut held = claim(t, name)?;
    same(held.len(), 1, "the head of an ordering key can be claimed");
    Ok(held.remove(0))
}

fn put(jobs: Vec<NewJob>) -> Result<Waker> {
    let jobs = CheckedJob::all(jobs)?;
    Ok(Box::new(move |tx| tx.insert(&jobs).map(drop)))
}

/// Settles a head in one batch with leases that are lost.
fn settle(t: &Rig, name: &str, verdict: Verdict) -> Result<Waker> {
    let lost = || lost_lease().map(|lease| lease.settle(verdict.clone()));
    let batch = [
        lost()?,
        head(t, name)?.lease().settle(verdict.clone()),
        lost()?,
    ];
    Ok(Box::new(move |tx| tx.settle(&batch).map(drop)))
}
