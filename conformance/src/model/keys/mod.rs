//! Random histories of one coalescing key, with expiries and moves. A real worker runs its jobs, and
//! `reference` says what must then be in the queue and the dead letters.

mod reference;

use std::sync::atomic::{AtomicBool, Ordering};

use fastrand::Rng;
use storage_core::worker::{Failure, Route};
use storage_core::{DeadFilter, JobFilter, NewJob, OnWaiting, Outbox, Paging, Timestamp};

use self::reference::{End, Put, Reference, Seen};
use super::steps::{Script, agree, agrees, one_of};
use crate::check::Outcome;
use crate::rig::{Factory, Rig, label, ms};
use crate::suite::Parts;

/// Every time is a multiple of this, so that none is near another by the worker's own clock.
const TICK: u64 = 60_000;

#[derive(Clone, Copy, Debug)]
enum Step {
    Put(Put),
    Advance(u64),
    /// The first job that starts makes this put, and ends so. Any other is done.
    Run(Option<Put>, End),
    Reschedule(u64),
    Cancel,
}

struct Keys;

fn draw_put(random: &mut Rng, number: usize) -> Put {
    let mode = one_of(
        random,
        &[OnWaiting::Keep, OnWaiting::Update, OnWaiting::Replace],
    );
    let delay = one_of(random, &[0, 0, 1, 3]);
    Put {
        number,
        mode,
        delay,
        max_wait: one_of(random, &[None, Some(2), Some(4)]).filter(|_| mode == OnWaiting::Replace),
        life: one_of(random, &[None, None, Some(delay + 1), Some(delay + 4)]),
        has_group: random.u8(..5) == 0,
    }
}

fn new_job(name: &str, put: Put) -> NewJob {
    let mut job = NewJob::new(name, put.number.to_string()).coalesce("k", put.mode);
    job = job.due(ms(put.delay * TICK));
    if let Some(ticks) = put.max_wait {
        job = job.max_wait(ms(ticks * TICK));
    }
    if let Some(ticks) = put.life {
        job = job.expires(ms(ticks * TICK));
    }
    if put.has_group { job.group("g") } else { job }
}

impl Script for Keys {
    type Step = Step;

    fn draw(seed: u64) -> Vec<Step> {
        let random = &mut Rng::with_seed(seed);
        let draw = |number| match random.u8(..12) {
            0..5 => Step::Put(draw_put(random, number)),
            5..7 => Step::Advance(random.u64(1..4)),
            7..10 => {
                let put = random.bool().then(|| draw_put(random, number));
                Step::Run(
                    put,
                    one_of(random, &[End::Done, End::Retry, End::Defer, End::Dead]),
                )
            }
            10 => Step::Reschedule(random.u64(..3)),
            _ => Step::Cancel,
        };
        (0..12).map(draw).collect()
    }

    fn player(hosts: &[Rig; 2], prefix: String) -> impl FnMut(&Step) -> Outcome {
        let (name, mut model, began) = (prefix + "key", Reference::default(), hosts[0].at(0));
        let mut turn = 0;
        move |&step| {
            turn += 1;
            let t = &hosts[turn % 2];
            let queued = || t.jobs(JobFilter::all().try_name(&name)?, Paging::default());
            match step {
                Step::Put(put) => {
                    let receipt = t.put(new_job(&name, put))?;
                    let rule = "the receipt says what the put did";
                    agree((receipt.created, receipt.coalesced), model.put(put), rule)?;
                }
                Step::Advance(ticks) => {
                    t.advance(ticks * TICK);
                    model.now += ticks;
                }
                Step::Run(put, end) => {
                    let (store, is_first) = ((**t).clone(), AtomicBool::new(true));
                    let successor = put.map(|put| new_job(&name, put));
                    let started = t.run_on(Route::raw(name.as_str()), move |_, _| {
                        if !is_first.swap(false, Ordering::SeqCst) {
                            return Ok(());
                        }
                        store.put_all(successor.clone())?;
                        match end {
                            End::Done => Ok(()),
                            End::Retry => Err(Failure::retry_at(ms(TICK), "again")),
                            End::Defer => Err(Failure::defer(ms(TICK))),
                            End::Dead => Err(Failure::permanent("never")),
                        }
                    })?;
                    let expected = model.run(put, end).iter().map(usize::to_string).collect();
                    agree(
                        started,
                        expected,
                        "a job starts when it is due and has not expired",
                    )?;
                }
                Step::Reschedule(ticks) => {
                    for row in queued()?.rows {
                        let _ = t.reschedule(row.job.id, ms(ticks * TICK))?;
                    }
                    model.reschedule(ticks);
                }
                Step::Cancel => {
                    for row in queued()?.rows {
                        let _ = t.cancel(row.job.id, false)?;
                    }
                    model.cancel();
                }
            }

            let ticks = |time: Timestamp| time.since(began).as_millis() as u64 / TICK;
            let seen = queued()?.rows.into_iter().map(|row| Seen {
                payload: label(&row.job),
                due: ticks(row.job.due),
                expiry: row.job.expires_at().map(ticks),
                attempts: row.job.attempts,
            });
            agree(
                seen.collect(),
                model.queue(),
                "the key's job is as the puts have left it",
            )?;
            let dead = t.dead_letters(DeadFilter::all().try_name(&name)?, Paging::limit(100))?;
            let mut dead = Vec::from_iter(dead.rows.iter().map(|it| label(&it.job)));
            dead.sort();
            agree(
                dead,
                model.dead(),
                "a job dies of its expiry or of a permanent failure",
            )
        }
    }
}

pub(crate) fn keys_agree_with_the_model(factory: Factory, _: Parts) -> Outcome {
    agrees::<Keys>(factory)
}
