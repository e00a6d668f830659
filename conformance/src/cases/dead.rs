//! Death, replay and purge.

use storage_core::backend::{IdParts, Position, Sweep};
use storage_core::{
    DeadFilter, DeadLetterId, Fenced, JobFilter, JobId, JobState, Kind, LeasedJob, NewJob, Outbox,
    Paging, Priority, Result, Transactor, Verdict,
};

use crate::check::{Outcome, holds, none, same};
use crate::rig::{
    LEASE, Rig, WORK, dead, job, jobs, labels, ms, numbered, retry_in, sorted, up_to,
};

/// A job with every option and some history, as it was when it died.
fn die(t: &Rig) -> Result<LeasedJob> {
    t.put(
        NewJob::new((WORK, 3), "a")
            .priority(Priority::High)
            .ordering_key("k")
            .group("g")
            .header("h", "v")
            .unique_key("key"),
    )?;
    let claim = up_to(1)?.with_kind(Kind::new(WORK, 3)?, 1);
    t.settle_all(&t.claim(&claim)?, &retry_in(1))?;
    t.advance(1);
    t.claim(&claim)?;
    t.advance(LEASE);
    let mut held = t.claim(&claim)?;
    same(labels(&held), ["a"], "a lapsed job can be claimed");
    t.settle_all(&held, &dead())?;
    Ok(held.remove(0))
}

pub(crate) fn letter_keeps_the_whole_job(t: Rig) -> Outcome {
    let held = die(&t)?;
    let letter = t.letter()?;
    same(
        (&letter.job, letter.died_at, letter.reason.as_str()),
        (&held.job, t.at(0), "gave up"),
        "a dead letter has its time, the reason and all of the job",
    );
    let id = letter.id.as_u128();
    holds(
        id != held.job.id.as_u128() && IdParts::split(id).is_some(),
        "a new UUIDv7",
        letter.id,
        "a dead letter has its own id",
    );
    same(
        t.dead_letter(letter.id)?,
        Some(letter),
        "a dead letter is found by its id",
    );
    none(t.queued()?, "a dead job has left the queue");
    Ok(())
}

pub(crate) fn replay_restores_the_job_without_its_history(t: Rig) -> Outcome {
    let (held, letter) = (die(&t)?, t.letter()?);
    t.advance(5);
    same(
        t.replay(letter.id)?,
        Some(held.job.id),
        "replay puts the same job id back",
    );
    let mut expected = held.job.clone();
    (
        expected.due,
        expected.attempts,
        expected.lapses,
        expected.last_error,
    ) = (t.at(0), 0, 0, None);
    let row = t.row(expected.id)?;
    same(
        (&row.job, row.state, row.lease_end),
        (&expected, JobState::Available, None),
        "a replayed job keeps its content, is due now and has no history",
    );
    same(
        t.job_by_key("key")?,
        Some(row),
        "a replayed job is found by its unique key",
    );
    none(t.letters()?, "replay deletes the dead letter");
    same(t.replay(letter.id)?, None, "a second replay finds nothing");
    same(
        t.try_settle(&held, Verdict::Done)?,
        [Fenced::LeaseLost],
        "a lease from before the death stays lost",
    );
    t.bury([])?;
    let second = t.letter()?.id;
    holds(
        second != letter.id,
        "another id",
        second,
        "each death has its own id",
    );
    Ok(())
}

pub(crate) fn replayed_job_is_last_in_its_key(t: Rig) -> Outcome {
    t.put_all(["c", "a", "b"].map(|label| job(label).ordering_key("k")))?;
    t.settle(&t.claim_next("c")?, dead())?;
    t.replay_everything()?;
    t.put(job("d").ordering_key("k"))?;
    same(
        labels(&t.claim_all()?),
        ["a"],
        "a replayed job does not displace the head",
    );
    t.advance(LEASE);
    same(
        t.drain()?,
        ["a", "b", "c", "d"],
        "a replayed job is last in its key, until the next put",
    );
    Ok(())
}

pub(crate) fn replay_takes_its_turn_among_puts(t: Rig) -> Outcome {
    t.bury([job("b"), job("c")])?;
    t.put(job("a"))?;
    t.replay_everything()?;
    t.put_all([job("d"), job("e")])?;
    t.second_handle()?.put(job("f"))?;
    same(
        t.drain()?,
        ["a", "b", "c", "d", "e", "f"],
        "puts and replays of one millisecond keep their order",
    );
    Ok(())
}

pub(crate) fn same_millisecond_deaths_replay_in_order(t: Rig) -> Outcome {
    t.put_all(jobs(12).into_iter().rev())?;
    let other = t.second_handle()?;
    for (index, held) in t.claim_all()?.iter().rev().enumerate() {
        [&t, &other][index % 2].settle(held, dead())?;
        // The clock leaves the millisecond and comes back to it.
        t.advance(1);
        t.put(NewJob::new("other", ""))?;
        t.step_back(1);
    }
    t.replay_everything()?;
    same(
        t.drain()?,
        numbered(12),
        "jobs are replayed in the order of their deaths",
    );
    Ok(())
}

pub(crate) fn replay_keeps_a_keys_order(t: Rig) -> Outcome {
    t.bury(jobs(8).into_iter().map(|job| job.ordering_key("k")))?;
    t.replay_everything()?;
    same(
        t.stats()?.counts.blocked,
        7,
        "jobs replayed together block each other",
    );
    same(
        t.drain()?,
        numbered(8),
        "a key's jobs that died in order are replayed in order",
    );
    Ok(())
}

pub(crate) fn purge_deletes_one_letter(t: Rig) -> Outcome {
    t.bury([job("a"), job("b")])?;
    let id = t.letters()?[0].id;
    same(
        [
            t.purge(id)?,
            t.purge(id)?,
            t.purge(DeadLetterId::from_u128(7))?,
        ],
        [true, false, false],
        "purge says whether the letter was there",
    );
    same(
        labels(&t.letters()?),
        ["a"],
        "purge deletes only its letter",
    );
    none(t.queued()?, "purge puts nothing back");
    Ok(())
}

pub(crate) fn batch_is_bounded_and_oldest_first(t: Rig) -> Outcome {
    for replay in [true, false] {
        t.bury(jobs(3))?;
        t.step_back(5);
        t.bury(jobs(3))?;
        let all = sorted(t.letters()?.iter().map(Position::from).collect());
        let take = |sweep: &Sweep| {
            t.write(|tx| {
                if replay {
                    tx.replay_batch(sweep)
                } else {
                    tx.purge_batch(sweep)
                }
            })
        };
        let mut sweep = Sweep::new(DeadFilter::all(), all[4], 2);
        same(
            take(&sweep)?,
            &all[..2],
            "a batch takes the oldest letters, up to its limit",
        );
        (sweep.after, sweep.limit) = (Some(all[2]), 10);
        same(
            take(&sweep)?,
            &all[3..5],
            "a batch starts above `after` and ends at `through`",
        );
        same(
            t.purge_all(DeadFilter::all())?.total()?,
            2,
            "a batch leaves the other letters",
        );
        same(
            t.drain()?.len(),
            if replay { 4 } else { 0 },
            "only a replay puts jobs back",
        );
    }
    Ok(())
}

pub(crate) fn filters_choose_what_is_swept(t: Rig) -> Outcome {
    let all = DeadFilter::all;
    for replay in [true, false] {
        t.bury([job("age")])?;
        t.advance(1);
        t.bury([
            job("left"),
            NewJob::new("other", "name"),
            NewJob::new((WORK, 2), "kind"),
            job("group").group("g"),
            job("key").ordering_key("k"),
        ])?;
        t.advance(9);
        for (part, filter) in [
            ("age", all().older_than(ms(10))),
            ("name", all().name("other".parse()?)),
            ("kind", all().kind(&Kind::new(WORK, 2)?)),
            ("group", all().group("g".parse()?)),
            ("key", all().ordering_key("k".parse()?)),
        ] {
            let rule = format!("a filter by {part} takes what matches, and no more");
            same(
                labels(&t.dead_letters(filter.clone(), Paging::default())?.rows),
                [part],
                &rule,
            );
            same(
                if replay {
                    t.replay_all(filter)
                } else {
                    t.purge_all(filter)
                }?
                .total()?,
                1,
                &rule,
            );
            same(
                labels(&t.letters()?).iter().any(|label| label == part),
                false,
                &rule,
            );
        }
        t.bury([])?;
        t.purge_all(all())?.total()?;
    }
    Ok(())
}

pub(crate) fn sweep_ends_at_its_cutoff(t: Rig) -> Outcome {
    t.bury(jobs(520))?;
    let mut replayed = 0;
    for batch in t.replay_all(DeadFilter::all())?.take(10) {
        replayed += batch?;
        t.bury([])?;
    }
    same(
        replayed,
        520,
        "a replay takes no job that died after it began, even in the same millisecond",
    );
    Ok(())
}

pub(crate) fn batches_keep_to_an_earlier_cutoff(t: Rig) -> Outcome {
    let now = || t.read(|tx| tx.now());
    let start = now()?;
    t.advance(1);
    t.bury([job("died before")])?;
    t.put(job("put before").due(ms(60_000)))?;
    let cutoff = now()?;
    t.advance(1);
    t.bury([job("died after")])?;
    t.put(job("put after"))?;

    let purge = |time| t.purge_all(DeadFilter::all())?.up_to(time)?.total();
    same(purge(start)?, 0, "nothing died before the first letter");
    same(
        purge(cutoff)?,
        1,
        "a purge takes what died up to its cutoff",
    );
    same(labels(&t.letters()?), ["died after"], "and no more");
    t.cancel_all(JobFilter::all())?.up_to(cutoff)?.total()?;
    same(
        t.queued()?,
        ["put after"],
        "a cancel takes what was put up to its cutoff",
    );
    Ok(())
}

pub(crate) fn letter_is_found_by_its_job(t: Rig) -> Outcome {
    t.bury(jobs(120))?;
    let (letters, queued) = (t.letters()?, t.add(job("queued"))?);
    let letter_of = |id| t.read(|tx| tx.dead_letter_of(id));
    for letter in [&letters[0], &letters[119]] {
        let rule = "a dead letter is found by its job's id";
        same(letter_of(letter.job.id)?.as_ref(), Some(letter), rule);
    }
    let own_id = JobId::from_u128(letters[0].id.as_u128());
    for id in [queued, own_id, JobId::from_u128(7)] {
        same(letter_of(id)?, None, "no other id finds a dead letter");
    }
    Ok(())
}
