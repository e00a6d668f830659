//! Ends that many threads try to record.

use storage_core::backend::TallyRange;
use storage_core::worker::{Failure, Worker};
use storage_core::{
    Cancelled, DeadFilter, HistoryFilter, JobOutcome, Name, Outbox, Paging, Tally, Timestamp,
    Transactor,
};

use super::{race, rounds};
use crate::cases::history::keep_history;
use crate::cases::history_rows::history;
use crate::check::{Outcome, same};
use crate::rig::{Rig, WORK, job, retrying, sorted};

pub(crate) fn no_tally_is_lost(t: Rig) -> Outcome {
    let one = [Tally::from_columns(Name::new(WORK)?, t.at(0), [1; 8])];
    let commits = race(&t, |racer, commits| {
        commits.extend(racer.commit_or_not(|tx| history(tx)?.save_history(&[], &one))?);
        Ok(())
    })?;
    let all = TallyRange::new(Name::new(WORK)?, Timestamp::MIN, Timestamp::MAX, 9);
    let tallies = t.write(|tx| history(tx)?.tallies(&[all]))?;
    same(
        Vec::from_iter(tallies.iter().map(|tally| tally.done)),
        [commits.len() as u64],
        "every committed tally is counted once",
    );
    Ok(())
}

/// Workers, forced cancels and replays meet on a few jobs at a time.
pub(crate) fn each_job_has_one_end(t: Rig) -> Outcome {
    keep_history(&t)?;
    let work = |t: &Rig, kills: bool| {
        let worker = Worker::builder((**t).clone()).handle(WORK, move |_, _| match kills {
            true => Err(Failure::permanent("bad")),
            false => Ok(()),
        });
        worker.build()?.run_due().map(drop)
    };
    // As many as fit on one page of a listing.
    let rounds_with_a_put = rounds()?.min(250);
    let ledger = race(&t, |racer, ledger| {
        if racer.round < rounds_with_a_put {
            ledger.push((retrying(|| racer.t.add(job("a")))?, JobOutcome::Done));
        }
        match racer.number {
            0 | 1 => work(racer.t, racer.one_in(3))?,
            2 => retrying(|| racer.t.replay_all(DeadFilter::all())?.total()).map(drop)?,
            _ => {
                for row in retrying(|| racer.t.rows())?.iter().rev().take(2) {
                    let id = row.job.id;
                    if racer.commit_or_not(|tx| tx.cancel(id, true))? == Some(Cancelled::Removed) {
                        ledger.push((id, JobOutcome::Cancelled));
                    }
                }
            }
        }
        Ok(())
    })?;
    t.replay_everything()?;
    work(&t, false)?;

    // A job's cancel sorts after its put, and so replaces it.
    let expected = std::collections::BTreeMap::from_iter(sorted(ledger));
    let records = t.history(HistoryFilter::all(), Paging::limit(1000))?.rows;
    let ends = records
        .iter()
        .filter_map(|it| Some((it.job.id, it.outcome()?)));
    same(
        sorted(ends.collect()),
        Vec::from_iter(expected.clone()),
        "each job has one record: cancelled if a cancel removed it, and else done",
    );
    let tallies = t.history_by_minute(Some(WORK), Timestamp::MIN..Timestamp::MAX)?;
    same(
        tallies.iter().map(|it| it.done + it.cancelled).sum::<u64>(),
        expected.len() as u64,
        "no job's end is counted twice",
    );
    Ok(())
}
