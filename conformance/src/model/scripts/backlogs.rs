//! Large states: a few ordinary jobs on each side of more rows than a backend would read at once.

use storage_core::backend::{KeySpace, KeySweep, Scan, Sweep};
use storage_core::{
    Claim, DeadFilter, DeadLetterStore, FanoutStore, Inspect, JobFilter, Kind, LeaseTtl, NewJob,
    Priority, Result, Steer, Store, Timestamp, Verdict,
};

use super::dead;
use crate::check::Outcome;
use crate::model::calls::END;
use crate::model::draw::STATES;
use crate::model::history::{JobSieve, Pages, Publish, Sieve, Step};
use crate::model::player::{Player, SHORT_LEASE, claim_of};
use crate::model::twin::{MOST_ROWS, Writer};
use crate::model::vocabulary::{JOB_KINDS, Vocabulary};
use crate::rig::ms;

/// What the many rows are. Unless it says otherwise, they are of the first kind and first in line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::model) enum Backlog {
    Paused,
    /// Behind one job that is due much later.
    Blocked,
    Leased,
    Future,
    /// Available, and so in the way of any claim that leaves the first kind out or caps it.
    OtherKind,
    /// Of low priority, with leases that ended before those of the ordinary jobs.
    Lapsed,
    Dead,
    /// In pairs with an ordering key of their own, and each with a unique key.
    Keyed,
    /// Each of a name of its own. Many of the names are paused.
    ManyNames,
}

pub(in crate::model) const BACKLOGS: [Backlog; 9] = [
    Backlog::Paused,
    Backlog::Blocked,
    Backlog::Leased,
    Backlog::Future,
    Backlog::OtherKind,
    Backlog::Lapsed,
    Backlog::Dead,
    Backlog::Keyed,
    Backlog::ManyNames,
];

/// Longer than a history lasts, in milliseconds.
const LONG: u64 = 10_000_000;
/// More than one byte counts.
const MANY: usize = 257;
/// More than the ordinary jobs on one side of a backlog.
const FEW: usize = 20;
/// Enough for a page number to have two digits.
const PAGES: usize = 12;

impl Backlog {
    pub(in crate::model) fn play(
        self,
        player: &mut Player<'_>,
        rows: usize,
        steps: &[Step],
    ) -> Outcome {
        let words = player.caller.words.clone();
        player.surveyed_rows = FEW;
        add_ordinary_jobs(player, &words, 0)?;
        let summary = format!("a backlog of {rows} rows is made: {self:?}");
        player.set_up(&summary, |tx| self.build(tx, &words, rows))?;
        player.move_clock(1);
        add_ordinary_jobs(player, &words, 1)?;
        if self == Self::Lapsed {
            player.set_up("the ordinary jobs are claimed", |tx| {
                let claim = claim_of(&words.kinds, MOST_ROWS)?;
                tx.claim(&claim.with_lowest_priority(Priority::Normal))
                    .map(drop)
            })?;
            player.move_clock(SHORT_LEASE as i64);
        }

        probe_claims(player, &words)?;
        probe_filters(player, self)?;
        player.probe(|tx| self.free(tx, &words, rows))?;

        player.record.keep_ends(FEW);
        player.steps(steps)?;
        let pages = Pages::of((rows / (PAGES - 1)).clamp(1, MOST_ROWS));
        Ok(player.read(|_, tx| {
            tx.page_through_jobs(JobFilter::all(), pages)?;
            tx.page_through_letters(DeadFilter::all(), pages)
        })?)
    }

    fn build(self, tx: &mut Writer<'_>, words: &Vocabulary, rows: usize) -> Result<()> {
        let kind = &words.kinds[0];
        let job = |number: usize| {
            let plain = NewJob::new(kind, "").due(Timestamp::MIN);
            let urgent = plain.clone().priority(Priority::High);
            match self {
                Self::Blocked if number == 0 => urgent.ordering_key("backlog").due(ms(LONG)),
                Self::Blocked => urgent.ordering_key("backlog"),
                Self::Future => urgent.due(ms(LONG)),
                Self::Lapsed => plain.priority(Priority::Low),
                Self::Keyed => (urgent.unique_key(format!("backlog {number}")))
                    .ordering_key(format!("backlog {}", number % rows)),
                Self::ManyNames => NewJob::new(own_name(number).as_str(), "").due(Timestamp::MIN),
                Self::Paused | Self::Leased | Self::OtherKind | Self::Dead => urgent,
            }
        };
        let count = if self == Self::Keyed { 2 * rows } else { rows };
        tx.add((0..count).map(job))?;

        let claim = |total, lease| {
            let claim = Claim::new(total, LeaseTtl::new(ms(lease))?)?;
            Result::<_>::Ok(claim.with_kind(kind.clone(), total))
        };
        for batch in (0..rows)
            .step_by(MOST_ROWS)
            .map(|done| MOST_ROWS.min(rows - done))
        {
            match self {
                Self::Leased => drop(tx.claim(&claim(batch, LONG)?)?),
                Self::Lapsed => drop(tx.claim(&claim(batch, 1)?)?),
                Self::Dead => {
                    let held = tx.claim(&claim(batch, 1)?)?;
                    tx.settle_all(&held, &dead("gave up"))?;
                }
                _ => {}
            }
        }
        match self {
            Self::Paused => tx.set_paused(kind.name(), true).map(drop),
            Self::ManyNames => (0..MANY.min(rows - 1))
                .try_for_each(|number| tx.set_paused(&own_name(number).parse()?, true).map(drop)),
            _ => Ok(()),
        }
    }

    /// Takes away what holds the rows back, all at once, and claims them.
    fn free(self, tx: &mut Writer<'_>, words: &Vocabulary, rows: usize) -> Result<()> {
        let mut kinds = words.kinds.clone();
        match self {
            Self::Paused => drop(tx.set_paused(kinds[0].name(), false)?),
            Self::Blocked | Self::Future => {
                let later = tx.model.queue.iter().find(|row| row.job.due > tx.model.now);
                if let Some(id) = later.map(|row| row.job.id) {
                    let _ = tx.run_now(id)?;
                }
                let head = tx.claim(&claim_of(&kinds, 1)?)?;
                tx.settle_all(&head, &Verdict::Done)?;
            }
            Self::Dead => drop(tx.replay_batch(&Sweep::new(DeadFilter::all(), END, MOST_ROWS))?),
            Self::Keyed => {
                // The keys of ordinary jobs that are done lie on both sides of these.
                let sweep = KeySweep::new(KeySpace::Job, tx.model.now, MOST_ROWS);
                tx.prune_batch(&sweep)?;
                let heads = tx.claim(&claim_of(&kinds, MOST_ROWS)?)?;
                tx.settle_all(&heads, &Verdict::Done)?;
                tx.prune_batch(&sweep)?;
            }
            Self::ManyNames => {
                for number in 0..rows {
                    kinds.push(Kind::new(own_name(number), 1)?);
                }
                tx.look_for_due(&kinds)?;
            }
            Self::Leased | Self::OtherKind | Self::Lapsed => {}
        }
        let held = tx.claim(&claim_of(&kinds, MANY)?)?;
        tx.extend(
            &Vec::from_iter(held.iter().map(|job| job.lease())),
            LeaseTtl::new(ms(LONG))?,
        )?;
        tx.stats().map(drop)
    }
}

/// These sort in the order of their numbers.
fn own_name(number: usize) -> String {
    format!("backlog {number:07}")
}

/// One job is done, one dies, some of each kind wait, and there is an event of many pages.
fn add_ordinary_jobs(player: &mut Player<'_>, words: &Vocabulary, side: usize) -> Result<()> {
    let event = player.caller.event(&Publish::plain(side, PAGES))?;
    let has_fanout = player.stage.parts.fanout;
    // Of a kind that nothing else has, so that one claim takes exactly these.
    let short_lived = [Kind::new("short-lived", words.kinds[1].version())?];
    player.set_up("a few ordinary jobs wait, are done or die", |tx| {
        let marked = |kind: &Kind| NewJob::new(kind, "x").group(&words.keys[0]);
        tx.add([marked(&short_lived[0]).unique_key(&words.keys[side])])?;
        tx.end_all(&short_lived, &Verdict::Done)?;
        tx.add([marked(&short_lived[0]).ordering_key(&words.keys[2])])?;
        tx.end_all(&short_lived, &dead("gave up"))?;

        let kinds = words.kinds[..JOB_KINDS].iter();
        tx.add(kinds.flat_map(|kind| [marked(kind), marked(kind).ordering_key(&words.keys[0])]))?;
        tx.add([marked(&words.kinds[0]).due(ms(2 * LONG))])?;
        if has_fanout {
            tx.insert_event(&event)?;
        }
        Ok(())
    })?;
    player.move_clock(1);
    Ok(())
}

fn probe_claims(player: &mut Player<'_>, words: &Vocabulary) -> Result<()> {
    let (kinds, every_kind) = (&words.kinds, claim_of(&words.kinds, FEW)?);
    player.probe_read(|tx| {
        tx.look_for_due(&kinds[..1])?;
        tx.look_for_due(&kinds[1..])
    })?;
    for claim in [
        claim_of(kinds, 1)?,
        claim_of(&kinds[1..], FEW)?,
        every_kind.clone().with_kind(kinds[0].clone(), 1),
        every_kind.clone().with_lowest_priority(Priority::Normal),
        every_kind,
    ] {
        player.probe(|tx| tx.claim(&claim).map(drop))?;
    }
    Ok(())
}

/// Each filter leaves the backlog out, so the rows that match lie beyond it.
fn probe_filters(player: &mut Player<'_>, backlog: Backlog) -> Result<()> {
    let all = Sieve::default();
    let by_group = Sieve {
        group: Some(0),
        ..all
    };
    let by_version = Sieve {
        version: Some(1),
        ..all
    };
    let by_key = |word| Sieve {
        ordering_key: Some(word),
        ..all
    };
    if backlog == Backlog::Dead {
        for sieve in [by_group, by_version, by_key(2)] {
            player.probe_dead_filter(sieve)?;
        }
        let by_name = DeadFilter::all().name("short-lived".parse()?);
        let sweep = Sweep::new(by_name.clone(), END, FEW);
        player.probe_read(|tx| tx.page_through_letters(by_name, Pages::of(FEW)))?;
        player.probe(|tx| tx.replay_batch(&sweep).map(drop))?;
        return player.probe(|tx| tx.purge_batch(&sweep).map(drop));
    }
    for parts in [
        by_group,
        by_version,
        by_key(0),
        Sieve {
            name: Some(2),
            ..all
        },
    ] {
        player.probe_job_filter(JobSieve {
            parts,
            ..JobSieve::default()
        })?;
    }
    player.probe_read(|tx| {
        for state in STATES {
            tx.record.story.tell(format!("  list jobs state {state}"));
            tx.scan_jobs(&Scan::new(JobFilter::all().state(state), None, 2 * FEW))?;
        }
        Ok(())
    })
}
