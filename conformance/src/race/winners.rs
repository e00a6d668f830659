//! Calls that many threads make, and only one may win.

use storage_core::backend::{Position, Sweep};
use storage_core::{Cancelled, DeadFilter, ErrorKind, Outbox, Receipt, StoreExt};

use super::{race, rounds};
use crate::check::{Outcome, none, same};
use crate::rig::{Rig, job, jobs, label, labels, retrying, sorted, work};

/// As many as fit on one page of a listing.
fn prizes() -> Outcome<usize> {
    Ok(rounds()?.min(1000))
}

pub(crate) fn each_unique_key_has_one_creator(t: Rig) -> Outcome {
    let keys = prizes()?;
    let mut ledger = race(&t, |racer, ledger| {
        let key = racer.round % keys;
        let content = if racer.one_in(4) { "rare" } else { "usual" };
        let job = job(content).unique_key(key.to_string());
        let put = match racer.one_in(2) {
            true => retrying(|| racer.t.put(job.clone())).map(Some),
            false => racer.commit_or_not(|tx| tx.put(job.clone())),
        };
        match put {
            Ok(None) => {}
            Ok(receipt) => ledger.push((key, content, receipt)),
            Err(error) if error.kind() == ErrorKind::Conflict => ledger.push((key, content, None)),
            Err(error) => return Err(error),
        }
        Ok(())
    })?;
    ledger.sort_by_key(|&(key, _, receipt)| (key, receipt.is_none_or(|it| !it.created)));
    let mut created = Vec::new();
    for puts in ledger.chunk_by(|a, b| a.0 == b.0) {
        let creators = puts.iter().filter_map(|put| put.2.filter(|it| it.created));
        let creators: Vec<_> = creators.collect();
        same(creators.len(), 1, "one of a key's committed puts creates");
        let (id, first_content) = (creators[0].id, puts[0].1);
        for &(_, content, receipt) in &puts[1..] {
            same(
                receipt,
                (content == first_content).then_some(Receipt::repeated(id)),
                "the others get the creator's id, or a conflict if their content differs",
            );
        }
        created.push(id);
    }
    same(
        sorted(t.rows()?.iter().map(|row| row.job.id).collect()),
        sorted(created),
        "each key has the one job of its creator",
    );
    Ok(())
}

pub(crate) fn each_dead_letter_is_taken_once(t: Rig) -> Outcome {
    t.bury(jobs(prizes()?))?;
    let letters = t.letters()?;
    let ledger = race(&t, |racer, ledger| {
        let (letter, replays) = (&letters[racer.round % letters.len()], racer.one_in(2));
        let sweep = Sweep::new(DeadFilter::one(letter.id), Position::from(letter), 1);
        let taken = racer.commit_or_not(|tx| match replays {
            true => tx.replay_batch(&sweep),
            false => tx.purge_batch(&sweep),
        })?;
        ledger.extend(
            taken
                .iter()
                .flatten()
                .map(|_| (label(&letter.job), replays)),
        );
        Ok(())
    })?;
    let taken = ledger.iter().map(|(label, _)| label.clone());
    same(
        sorted(taken.chain(labels(&t.letters()?)).collect()),
        sorted(labels(&letters)),
        "a dead letter is replayed once, purged once, or left",
    );
    let replayed = ledger
        .into_iter()
        .filter_map(|(label, it)| it.then_some(label));
    same(
        t.queued()?,
        sorted(replayed.collect()),
        "the queue has the jobs of the replays that won",
    );
    Ok(())
}

pub(crate) fn job_is_cancelled_or_claimed(t: Rig) -> Outcome {
    let ids: Vec<_> = t.put_all(jobs(prizes()?))?.iter().map(|it| it.id).collect();
    let claim = work(1)?;
    let mut taken = race(&t, |racer, taken| {
        if racer.number % 2 == 0 {
            let held = racer.commit_or_not(|tx| tx.claim(&claim))?;
            taken.extend(held.iter().flatten().map(|held| held.job.id));
            return Ok(());
        }
        // The job that a claim would take next.
        let next = retrying(|| racer.t.rows())?.into_iter();
        let next = next.filter(|row| row.lease_end.is_none());
        if let Some(id) = next.min_by_key(|row| label(&row.job)).map(|row| row.job.id) {
            let cancelled = racer.commit_or_not(|tx| tx.cancel(id, false))?;
            taken.extend((cancelled == Some(Cancelled::Removed)).then_some(id));
        }
        Ok(())
    })?;
    taken.extend(t.claim_all()?.iter().map(|held| held.job.id));
    taken.sort();
    none(
        taken.windows(2).filter(|pair| pair[0] == pair[1]).collect(),
        "a job is cancelled once or claimed once, never both",
    );
    same(
        taken,
        sorted(ids),
        "a job that was not cancelled can be claimed",
    );
    Ok(())
}
