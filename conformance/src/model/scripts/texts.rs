//! Every call that compares a text or a version, on texts and versions that nearly match.

use storage_core::backend::{CheckedEvent, CheckedJob, KeySpace, KeySweep, Sweep};
use storage_core::{
    DeadFilter, DeadLetterStore, ErrorText, Event, FanoutStore, Inspect, InspectExt, Key, NewJob,
    Result, Steer, Store, Timestamp, Verdict, When,
};

use super::dead;
use crate::check::Outcome;
use crate::model::calls::END;
use crate::model::history::{JobSieve, Sieve};
use crate::model::player::{KEY_SPACES, Player, SHORT_LEASE, claim_of};
use crate::model::twin::{MOST_ROWS, Writer};
use crate::model::vocabulary::{JOB_KINDS, Vocabulary, WORDS};

pub(super) fn play(player: &mut Player<'_>) -> Outcome {
    let words = player.caller.words.clone();
    for key in &words.keys {
        player.probe(|tx| key_blocks_only_its_own(tx, &words, key))?;
        player.probe(|tx| errors_are_kept(tx, &words, key))?;
    }
    player.probe(|tx| each_verdict_follows_each_other(tx, &words))?;
    heads_free_only_their_own(player, &words)?;
    unique_keys_are_apart(player, &words)?;

    let (kinds, jobs) = (&words.kinds[..JOB_KINDS], grid(&words, player.model.now));
    let summary = "the queue and the dead letters get every mix of kind, group and ordering key";
    player.set_up(summary, |tx| {
        tx.add(jobs.clone())?;
        tx.end_all(kinds, &dead("gave up"))?;
        tx.add(jobs).map(drop)
    })?;
    for parts in sieves() {
        player.probe_job_filter(JobSieve {
            parts,
            ..JobSieve::default()
        })?;
        player.probe_dead_filter(parts)?;
    }

    // A backend may find lapsed jobs by another query than waiting ones.
    claims_take_exact_kinds(player, &words)?;
    player.set_up("every job that can be claimed is claimed", |tx| {
        tx.claim(&claim_of(kinds, MOST_ROWS)?).map(drop)
    })?;
    player.move_clock(SHORT_LEASE as i64);
    Ok(claims_take_exact_kinds(player, &words)?)
}

/// Each kind is due at a time of its own, so that a next due time tells which was meant.
fn grid(words: &Vocabulary, now: Timestamp) -> Vec<NewJob> {
    let keys_or_none = || words.keys.iter().map(Some).chain([None]);
    let mut jobs = Vec::new();
    for (age, kind) in (0..).zip(&words.kinds[..JOB_KINDS]) {
        for group in keys_or_none() {
            for ordering_key in keys_or_none() {
                let mut job = NewJob::new(kind, "").due(Timestamp::clamped(now.as_millis() - age));
                if let Some(group) = group {
                    job = job.group(group);
                }
                if let Some(key) = ordering_key {
                    job = job.ordering_key(key);
                }
                jobs.push(job);
            }
        }
    }
    jobs
}

/// Each word in each part of a filter: alone, beside each other part, and beside all of them.
fn sieves() -> Vec<Sieve> {
    let mut sieves = Vec::new();
    for word in 0..WORDS {
        // After the first kind comes one of each name, in turns of version.
        let kind = word + 1;
        for parts in (1..16_u8).filter(|parts| parts.count_ones() != 3) {
            let has = |part: u8| parts & 1 << part != 0;
            sieves.push(Sieve {
                name: has(0).then_some(kind),
                version: has(1).then_some(kind),
                group: has(2).then_some(word),
                ordering_key: has(3).then_some(word),
            });
        }
    }
    sieves
}

fn ordered_by(words: &Vocabulary, key: &Key) -> NewJob {
    NewJob::new(&words.kinds[0], "").ordering_key(key)
}

fn key_blocks_only_its_own(tx: &mut Writer<'_>, words: &Vocabulary, key: &Key) -> Result<()> {
    let others = words.keys.iter().filter(|other| *other != key);
    tx.add([ordered_by(words, key)])?;
    tx.add(others.map(|other| ordered_by(words, other)))?;
    let held = tx.claim(&claim_of(&words.kinds, MOST_ROWS)?)?;
    tx.settle_all(&held[..1], &dead("gave up"))?;
    tx.replay_batch(&Sweep::new(DeadFilter::all(), END, 1))?;
    tx.claim(&claim_of(&words.kinds, MOST_ROWS)?).map(drop)
}

/// Headers and error texts are never compared, but a careless backend may still change them.
fn errors_are_kept(tx: &mut Writer<'_>, words: &Vocabulary, text: &Key) -> Result<()> {
    let job = NewJob::new(&words.kinds[0], text.as_str()).header("empty", "");
    let with_header = |job: NewJob, name: &Key| job.header(name.as_str(), format!("{text}\0\n"));
    tx.add([words.keys.iter().fold(job, with_header)])?;
    for verdict in [Verdict::Retry(When::NOW, ErrorText::new(text)), dead(text)] {
        let held = tx.claim(&claim_of(&words.kinds, 1)?)?;
        tx.settle_all(&held, &verdict)?;
    }
    tx.survey(&words.kinds, MOST_ROWS)?;
    tx.replay_batch(&Sweep::new(DeadFilter::all(), END, 1))?;
    tx.compare_jobs()
}

/// An empty text replaces an earlier one like any other, and a verdict with no text replaces none.
fn each_verdict_follows_each_other(tx: &mut Writer<'_>, words: &Vocabulary) -> Result<()> {
    let texts = [words.keys[0].as_str(), words.keys[1].as_str(), ""];
    let mut verdicts = vec![Verdict::Release, Verdict::Defer(When::NOW)];
    verdicts.extend(texts.map(|text| Verdict::Retry(When::NOW, ErrorText::new(text))));
    let firsts = verdicts.clone();
    verdicts.extend(texts.map(dead));

    let job = NewJob::new(&words.kinds[0], "");
    tx.add(vec![job; firsts.len() * verdicts.len()])?;
    let claim = claim_of(&words.kinds, MOST_ROWS)?;
    let held = tx.claim(&claim)?;
    for (jobs, first) in held.chunks(verdicts.len()).zip(&firsts) {
        tx.settle_all(jobs, first)?;
    }
    let held = tx.claim(&claim)?;
    for (number, second) in verdicts.iter().enumerate() {
        let jobs = held.iter().skip(number).step_by(verdicts.len());
        tx.settle_all(&Vec::from_iter(jobs.cloned()), second)?;
    }
    tx.survey(&words.kinds, MOST_ROWS)
}

/// The followers stand in the opposite order to their heads, so a loose match finds a wrong one.
fn heads_free_only_their_own(player: &mut Player<'_>, words: &Vocabulary) -> Result<()> {
    let backwards = Vec::from_iter(words.keys.iter().rev().cloned());
    for keys in [&words.keys, &backwards] {
        for verdict in [Some(Verdict::Done), Some(dead("gave up")), None] {
            player.probe(|tx| {
                let heads_then_followers = keys.iter().chain(keys.iter().rev());
                tx.add(heads_then_followers.map(|key| ordered_by(words, key)))?;
                for head in tx.claim(&claim_of(&words.kinds, MOST_ROWS)?)? {
                    match &verdict {
                        Some(verdict) => tx.settle_all(&[head], verdict)?,
                        None => drop(tx.cancel(head.job.id, true)?),
                    }
                    tx.compare_jobs()?;
                }
                Ok(())
            })?;
        }
    }
    Ok(())
}

fn unique_keys_are_apart(player: &mut Player<'_>, words: &Vocabulary) -> Result<()> {
    let has_fanout = player.stage.parts.fanout;
    // Returns the ids of the jobs that have the keys, whether or not this made them.
    let put = |tx: &mut Writer<'_>, keys: &[Key]| {
        let (mut jobs, mut ids) = (Vec::new(), Vec::new());
        for key in keys {
            for space in [KeySpace::Job, KeySpace::Tick] {
                let mut job = CheckedJob::new(NewJob::new(&words.kinds[0], "").unique_key(key))?;
                job.unique
                    .iter_mut()
                    .for_each(|unique| unique.space = space);
                jobs.push(job);
            }
            if has_fanout {
                let event = CheckedEvent::new(Event::new(key.as_str(), "e", ""))?;
                ids.push(tx.insert_event(&event)?.id);
            }
        }
        ids.extend(tx.insert(&jobs)?.iter().map(|receipt| receipt.id));
        Result::<_>::Ok(ids)
    };
    for key in words.keys.chunks(1) {
        player.probe(|tx| {
            let first = put(tx, key)?;
            put(tx, &words.keys)?;
            for key in &words.keys {
                tx.record.story.tell(format!("  find unique \"{key}\""));
                tx.job_by_key(key.as_str())?;
            }
            for id in first {
                let _ = tx.cancel(id, false)?;
            }
            tx.job_by_key(key[0].as_str())?;
            for space in KEY_SPACES {
                tx.prune_batch(&KeySweep::new(space, tx.model.now, MOST_ROWS))?;
            }
            put(tx, &words.keys).map(drop)
        })?;
    }
    Ok(())
}

fn claims_take_exact_kinds(player: &mut Player<'_>, words: &Vocabulary) -> Result<()> {
    let kinds = &words.kinds[..JOB_KINDS];
    // The first name with the last version is a kind too, and not one that this asks for.
    let crossed = [kinds[0].clone(), kinds[JOB_KINDS - 1].clone()];
    for asked in kinds.chunks(1).chain([&crossed[..]]) {
        player.probe(|tx| {
            tx.look_for_due(asked)?;
            tx.claim(&claim_of(asked, MOST_ROWS)?).map(drop)
        })?;
    }
    let every_kind = claim_of(kinds, MOST_ROWS)?;
    let mut each_its_own_maximum = every_kind.clone();
    for (max, kind) in (1..).zip(kinds) {
        each_its_own_maximum = each_its_own_maximum.with_kind(kind.clone(), max);
    }
    player.probe(|tx| tx.claim(&each_its_own_maximum).map(drop))?;

    for name in &words.names {
        player.probe(|tx| {
            tx.set_paused(name, true)?;
            tx.stats()?;
            for kind in kinds.chunks(1) {
                tx.look_for_due(kind)?;
            }
            tx.claim(&every_kind)?;
            for name in &words.names {
                tx.set_paused(name, true)?;
            }
            tx.set_paused(name, false)?;
            tx.stats()?;
            tx.claim(&every_kind).map(drop)
        })?;
    }
    Ok(())
}
