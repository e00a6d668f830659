//! Threads on several handles at once.
//!
//! Each race keeps a ledger of what committed transactions were told, and checks it at the end. No
//! check assumes a single writer or a fair scheduler: a claim may skip rows, and a transaction that
//! loses to another is repeated.

mod coalescing;
mod dispatch;
mod history;
mod leases;
mod limits;
mod ordering;
mod snapshot;
mod winners;
mod workflows;

use std::sync::Barrier;
use std::thread;
use std::time::Duration;

use storage_core::{Result, Transaction, Transactor};

pub(crate) use self::coalescing::last_put_of_each_key_is_run;
pub(crate) use self::dispatch::racing_dispatchers_reach_each_target_once;
pub(crate) use self::history::{each_job_has_one_end, no_tally_is_lost};
pub(crate) use self::leases::no_job_is_lost_or_under_two_leases;
pub(crate) use self::limits::{locked_record_loses_no_update, no_limit_is_passed};
pub(crate) use self::ordering::each_key_keeps_its_order;
pub(crate) use self::snapshot::{
    key_of_a_live_job_is_never_pruned, no_reader_sees_half_a_transaction,
};
pub(crate) use self::winners::{
    each_dead_letter_is_taken_once, each_unique_key_has_one_creator, job_is_cancelled_or_claimed,
};
pub(crate) use self::workflows::each_step_begins_once;
use crate::check::Outcome;
use crate::rig::{Rig, abort, aborted, join, retrying};
use crate::settings;

const THREADS: usize = 4;
/// Fewer than the threads, so that two share one.
const HANDLES: usize = 3;

/// One thread of a race.
struct Racer<'a> {
    t: &'a Rig,
    number: usize,
    round: usize,
    random: fastrand::Rng,
}

impl Racer<'_> {
    fn one_in(&mut self, odds: u8) -> bool {
        self.random.u8(..odds) == 0
    }

    /// A label that no other round has.
    fn label(&self, part: usize) -> String {
        format!("{}-{}-{part}", self.number, self.round)
    }

    /// Commits `work`, and may linger before the commit so that other threads run into it.
    fn commit<T>(&mut self, mut work: impl FnMut(&mut dyn Transaction) -> Result<T>) -> Result<T> {
        let linger = self.linger();
        retrying(|| {
            self.t
                .write(|tx| work(tx).inspect(|_| thread::sleep(linger)))
        })
    }

    /// Like [`commit`](Self::commit), but one time in five it rolls back and gives `None`.
    fn commit_or_not<T>(
        &mut self,
        mut work: impl FnMut(&mut dyn Transaction) -> Result<T>,
    ) -> Result<Option<T>> {
        if !self.one_in(5) {
            return self.commit(work).map(Some);
        }
        let linger = self.linger();
        let rolled_back = self.commit(|tx| {
            work(tx)?;
            thread::sleep(linger);
            abort()
        });
        aborted(rolled_back).map(|()| None)
    }

    fn linger(&mut self) -> Duration {
        Duration::from_micros(if self.one_in(3) { 300 } else { 0 })
    }
}

fn rounds() -> Outcome<usize> {
    Ok(settings::ROUNDS.get()?.try_into()?)
}

/// Runs `round` again and again on every thread, and returns the entries that they all made.
fn race<T: Send>(
    t: &Rig,
    round: impl Fn(&mut Racer<'_>, &mut Vec<T>) -> Result<()> + Sync,
) -> Outcome<Vec<T>> {
    let handles = (0..HANDLES).map(|_| t.second_handle());
    let handles = handles.collect::<Outcome<Vec<_>>>()?;
    let (rounds, start) = (rounds()?, Barrier::new(THREADS));
    let run = |mut racer: Racer<'_>| {
        let mut ledger = Vec::new();
        start.wait();
        while racer.round < rounds {
            round(&mut racer, &mut ledger)?;
            racer.round += 1;
        }
        Ok(ledger)
    };
    let mut seeds = fastrand::Rng::with_seed(settings::SEED.get()?);
    let racers = (0..THREADS).map(|number| Racer {
        t: &handles[number % HANDLES],
        number,
        round: 0,
        random: seeds.fork(),
    });
    let ledgers: Result<Vec<_>> = thread::scope(|scope| {
        let threads: Vec<_> = racers.map(|racer| scope.spawn(|| run(racer))).collect();
        threads.into_iter().map(join).collect()
    });
    Ok(ledgers?.into_iter().flatten().collect())
}
