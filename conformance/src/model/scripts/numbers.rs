//! Every call that takes a time, a length, a size or an id, on values that nearly match.

use storage_core::backend::{KeySpace, KeySweep, Position, Scan, Sweep};
use storage_core::{
    Claim, DeadFilter, DeadLetterId, DeadLetterStore, ErrorText, FanoutStore, Inspect, InspectExt,
    JobFilter, JobId, Lease, LeaseTtl, NewJob, Result, Steer, Store, Timestamp, Verdict, When,
};

use super::{Script, dead};
use crate::check::Outcome;
use crate::model::calls::{END, LONGEST_DELAY, bytes};
use crate::model::history::{Pages, Publish};
use crate::model::player::{Player, SHORT_LEASE, claim_of};
use crate::model::twin::{MOST_ROWS, Writer};
use crate::model::vocabulary::large_numbers;
use crate::rig::ms;

pub(super) const SCRIPTS: [Script; 4] = [lengths_of_time, sizes, clock_readings, ids_and_tokens];

fn lengths_of_time(player: &mut Player<'_>) -> Outcome {
    let kinds = player.caller.words.kinds.clone();
    let job = || NewJob::new(&kinds[0], "");
    let instant = |number| Timestamp::MIN.saturating_add(ms(number));
    for number in large_numbers() {
        let (after, at) = (When::After(ms(number)), When::At(instant(number)));
        let (ttl, error) = (LeaseTtl::new(ms(number))?, ErrorText::new("failed"));
        player.probe(|tx| {
            tx.add(vec![job(); 6])?;
            tx.claim(&Claim::new(1, ttl)?.with_kind(kinds[0].clone(), 1))?;
            let held = tx.claim(&claim_of(&kinds, 5)?)?;
            tx.extend(&[held[0].lease()], ttl)?;
            tx.settle(&[
                held[1].lease().settle(Verdict::Retry(after, error.clone())),
                held[2].lease().settle(Verdict::Retry(at, error)),
                held[3].lease().settle(Verdict::Defer(after)),
                held[4].lease().settle(Verdict::Defer(at)),
            ])?;
            tx.add([job().due(at), job().due(ms(number).min(LONGEST_DELAY))])?;
            tx.survey(&kinds, MOST_ROWS)?;
            tx.claim(&claim_of(&kinds, MOST_ROWS)?)?;
            tx.look_for_due(&kinds)
        })?;
    }
    Ok(player.probe(|tx| {
        let latest_first = large_numbers().into_iter().rev();
        tx.add(latest_first.map(|number| job().due(instant(number))))?;
        tx.claim(&claim_of(&kinds, MOST_ROWS)?).map(drop)
    })?)
}

fn sizes(player: &mut Player<'_>) -> Outcome {
    const SIZES: [u64; 7] = [1, 255, 256, 257, 65_535, 65_536, 65_537];
    let kinds = player.caller.words.kinds.clone();
    // Two bytes to a character, as far as they go.
    let payload = |size| Vec::from_iter("\u{e9}".bytes().cycle().take(bytes(size)));
    let jobs = SIZES.map(|size| NewJob::new(&kinds[0], payload(size)));
    let summary = format!("the queue and the dead letters get payloads of {SIZES:?} bytes");
    player.set_up(&summary, |tx| {
        tx.add(jobs.iter().rev().cloned())?;
        tx.end_all(&kinds, &dead("gave up"))?;
        tx.add(jobs).map(drop)
    })?;
    let sums = (2..=SIZES.len()).map(|count| SIZES[..count].iter().sum::<u64>());
    let exact_and_short = sums.flat_map(|sum| [sum, sum - 1]);
    for budget in exact_and_short.chain(large_numbers()).chain([u64::MAX]) {
        let claim = claim_of(&kinds, MOST_ROWS)?.with_byte_budget(bytes(budget));
        let mut pages = Pages::of(MOST_ROWS);
        pages.byte_budget = Some(budget);
        player.probe(|tx| {
            tx.page_through_jobs(JobFilter::all(), pages)?;
            tx.page_through_letters(DeadFilter::all(), pages)?;
            tx.claim(&claim).map(drop)
        })?;
    }
    Ok(())
}

/// Where a count of milliseconds or of seconds outgrows an integer, or gains a digit.
const CLOCK_EDGES: [i64; 11] = [
    1 << 8,
    1 << 16,
    1 << 31,
    1 << 32,
    1_000_000_000_000,
    1000 << 31,
    1 << 41,
    1000 << 32,
    10_000_000_000_000,
    1 << 47,
    253_402_300_799_000,
];

fn clock_readings(player: &mut Player<'_>) -> Outcome {
    let kinds = player.caller.words.kinds.clone();
    let times = CLOCK_EDGES.iter().flat_map(|edge| [edge - 1, *edge]);
    let times = Vec::from_iter(times.map(Timestamp::clamped));
    let summary = "around each of many times, a unique job is done, one dies, and one is leased";
    player.summed_up(Some(summary), |player| {
        times.iter().try_for_each(|&time| {
            player.set_clock(time);
            player.set_up("a unique job is done, one dies, and one is leased", |tx| {
                let job = |kind: usize| NewJob::new(&kinds[kind], "");
                tx.add([job(0).unique_key(time.to_string()), job(1), job(2)])?;
                tx.end_all(&kinds[..1], &Verdict::Done)?;
                tx.end_all(&kinds[1..2], &dead("gave up"))?;
                tx.claim(&claim_of(&kinds, MOST_ROWS)?).map(drop)
            })
        })
    })?;
    player.probe_read(|tx| {
        tx.page_through_jobs(JobFilter::all(), Pages::of(1))?;
        tx.page_through_letters(DeadFilter::all(), Pages::of(1))
    })?;
    let letters = Vec::from_iter(player.model.dead.iter().map(Position::from));
    for pair in letters.windows(2) {
        let mut sweep = Sweep::new(DeadFilter::all(), pair[1], MOST_ROWS);
        sweep.after = Some(pair[0]);
        let mut keys = KeySweep::new(KeySpace::Job, pair[1].time, MOST_ROWS);
        keys.from = pair[0].time;
        player.probe(|tx| {
            tx.replay_batch(&sweep)
                .and_then(|_| tx.prune_batch(&keys))
                .map(drop)
        })?;
        player.probe(|tx| tx.purge_batch(&sweep).map(drop))?;
    }
    Ok(())
}

/// A bit in each part of an id or a token that a narrower type would lose.
const BITS: [u32; 16] = [
    0, 8, 16, 31, 32, 53, 58, 59, 62, 63, 64, 76, 79, 80, 96, 127,
];

fn ids_and_tokens(player: &mut Player<'_>) -> Outcome {
    let kinds = player.caller.words.kinds.clone();
    let event = player.caller.event(&Publish::plain(0, 1))?;
    let has_fanout = player.stage.parts.fanout;
    player.set_up("one job dies, one is leased, and one is due later", |tx| {
        let job = || NewJob::new(&kinds[0], "");
        tx.add([job()])?;
        tx.end_all(&kinds, &dead("gave up"))?;
        tx.add([job(), job().due(ms(SHORT_LEASE))])?;
        tx.claim(&claim_of(&kinds, 1)?)?;
        if has_fanout {
            tx.insert_event(&event)?;
        }
        Ok(())
    })?;
    let letter = Position::from(&player.model.dead[0]);
    let ids = Vec::from_iter(player.model.queue.iter().map(|row| row.job.id));
    let (_, lease) = *player.record.leases.last().ok_or("no job was leased")?;
    for bit in BITS {
        player.probe(|tx| {
            use_near_lease(tx, lease, bit)?;
            for id in &ids {
                let near = JobId::from_u128(tx.record.near_id(id.as_u128(), bit));
                tx.job(near)?;
                let _ = (tx.run_now(near)?, tx.cancel(near, true)?);
                if has_fanout {
                    tx.take_page(near)?;
                }
            }
            let near = DeadLetterId::from_u128(tx.record.near_id(letter.id, bit));
            let sweep = Sweep::new(DeadFilter::one(near), END, 1);
            tx.dead_letter(near)?;
            tx.replay_batch(&sweep)?;
            tx.purge_batch(&sweep)?;
            tx.survey(&kinds, MOST_ROWS)
        })?;
    }
    for id in [letter.id - 1, letter.id, letter.id + 1] {
        use_as_a_bound(player, Position { id, ..letter })?;
    }
    Ok(())
}

fn use_near_lease(tx: &mut Writer<'_>, lease: Lease, bit: u32) -> Result<()> {
    let job = JobId::from_u128(tx.record.near_id(lease.job.as_u128(), bit));
    let mut leases = vec![Lease::new(job, lease.token)];
    if bit < i64::BITS - 1 {
        let token = tx.record.near_token(lease.token, bit);
        leases.extend(token.map(|token| Lease::new(lease.job, token)));
    }
    tx.extend(&leases, LeaseTtl::new(ms(2 * SHORT_LEASE))?)?;
    for verdict in [Verdict::Done, Verdict::Release, dead("gave up")] {
        let items = leases.iter().map(|lease| lease.settle(verdict.clone()));
        tx.settle(&Vec::from_iter(items))?;
    }
    Ok(())
}

fn use_as_a_bound(player: &mut Player<'_>, bound: Position) -> Result<()> {
    let through = Sweep::new(DeadFilter::all(), bound, 1);
    let mut after = Sweep::new(DeadFilter::all(), END, 1);
    after.after = Some(bound);
    for sweep in [through, after] {
        player.probe(|tx| tx.replay_batch(&sweep).map(drop))?;
        player.probe(|tx| tx.purge_batch(&sweep).map(drop))?;
    }
    player.probe_read(|tx| {
        let scan = Scan::new(DeadFilter::all(), Some(bound), 1);
        tx.scan_dead(&scan).map(drop)
    })
}
