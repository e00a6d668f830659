//! The ledger: what was put, against what the handlers saw and what the history says.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt;

use anyhow::{Result, bail, ensure};
use outbox::prelude::*;
use outbox::{AnyStore, Delivery, HistoryFilter, Job, JobId, JobOutcome, Paging};

use super::journal::Entry;
use super::names::*;
use crate::site::Site;

/// Transactional effects are sums in so many rows, so that they take no more room as they add up.
const EFFECT_ROWS: u64 = 64;

pub(super) fn number_of(job: &Job) -> Result<u64> {
    let bytes = match job.kind.name().as_str() {
        HOOK => &Delivery::from_job(job)?.target.snapshot,
        _ => &job.payload,
    };
    Ok(str::from_utf8(bytes)?.parse()?)
}

pub(super) fn effects_table_sql() -> String {
    let rows = Vec::from_iter((0..EFFECT_ROWS).map(|id| format!("({id}, 0, 0)"))).join(", ");
    format!(
        "CREATE TABLE effects (id integer PRIMARY KEY, runs bigint, total bigint);
         INSERT INTO effects VALUES {rows}"
    )
}

pub(super) fn record_effect_sql(number: u64) -> String {
    format!(
        "UPDATE effects SET runs = runs + 1, total = total + {number} WHERE id = {}
         RETURNING CAST(id AS text)",
        number % EFFECT_ROWS
    )
}

/// The last end of each number, copied from the history before that is pruned.
#[derive(Default)]
pub(super) struct Ends(HashMap<u64, (JobId, JobOutcome)>);

impl Ends {
    pub(super) fn read_history(&mut self, store: &AnyStore) -> Result<()> {
        let mut paging = Some(Paging::limit(1000));
        while let Some(this) = paging {
            let page = store.history(HistoryFilter::all(), this)?;
            for record in page.rows {
                let (job, name) = (&record.job, record.job.kind.name().as_str());
                let Some(outcome) = record.outcome().filter(|_| name != TICK) else {
                    continue;
                };
                let number = number_of(job)?;
                if let Some((other, _)) = self.0.insert(number, (job.id, outcome)) {
                    ensure!(other == job.id, "two jobs have the number {number}");
                }
                if name == REPORT && outcome == JobOutcome::Done {
                    let is_whole = record.result.as_ref() == Some(&job.payload);
                    ensure!(is_whole && record.progress.is_some(), "{record:?}");
                }
            }
            paging = page.next.map(|cursor| this.after(cursor));
        }
        Ok(())
    }

    fn of(&self, number: u64) -> Option<JobOutcome> {
        self.0.get(&number).map(|&(_, outcome)| outcome)
    }
}

const FATES: [&str; 5] = ["done", "dead", "expired", "merged", "cancelled"];

#[derive(Default)]
pub(super) struct Totals(BTreeMap<String, usize>);

impl Totals {
    fn count(&mut self, what: impl Into<String>) {
        *self.0.entry(what.into()).or_default() += 1;
    }

    /// Some are a matter of chance, which a short run may miss.
    pub(super) fn check_that_all_fates_were_met(&self) -> Result<()> {
        let fates = FATES.map(|fate| format!("committed, then {fate}"));
        for what in fates
            .iter()
            .map(String::as_str)
            .chain(["ticks", "runs that were repeats"])
        {
            ensure!(
                self.0.contains_key(what),
                "the run has no count of {what:?}"
            );
        }
        Ok(())
    }
}

impl fmt::Display for Totals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "| Ledger | Count |\n|---|--:|")?;
        for (what, count) in &self.0 {
            writeln!(f, "| {what} | {count} |")?;
        }
        Ok(())
    }
}

struct Put<'a> {
    number: u64,
    name: &'a str,
    key: &'a str,
}

#[derive(Default)]
struct Seen<'a> {
    /// In put order.
    puts: Vec<Put<'a>>,
    /// For each number, the place in the journal of its first successful run.
    first_runs: HashMap<u64, usize>,
    failed: HashSet<u64>,
}

pub(super) fn check(site: &Site, journal: &[Entry], ends: &Ends) -> Result<Totals> {
    let mut totals = Totals::default();
    let seen = sort_out(journal, &mut totals)?;
    check_nothing_else_ran(&seen, ends)?;
    check_fates(&seen, ends, &mut totals)?;
    check_order(&seen, &mut totals)?;
    check_effects(site, &seen, &mut totals)?;
    Ok(totals)
}

fn sort_out<'a>(journal: &'a [Entry], totals: &mut Totals) -> Result<Seen<'a>> {
    let (mut seen, mut ticks) = (Seen::default(), HashMap::new());
    for (place, entry) in journal.iter().enumerate() {
        match entry {
            Entry::Put { number, name, key } => {
                let number = *number;
                seen.puts.push(Put { number, name, key });
                totals.count("committed");
            }
            Entry::RolledBack(_) => totals.count("rolled back, and never run"),
            Entry::Ran(number) => {
                if *seen.first_runs.entry(*number).or_insert(place) != place {
                    totals.count("runs that were repeats");
                }
            }
            Entry::Failed(number) => {
                seen.failed.insert(*number);
            }
            Entry::Tick { tick, id } => match ticks.insert(tick, id) {
                Some(other) => ensure!(other == id, "the tick {tick} has fired twice"),
                None => totals.count("ticks"),
            },
            Entry::StoreError(kind) => totals.count(format!("store errors: {kind}")),
            Entry::Fault(what) => bail!("{what}"),
        }
    }
    Ok(seen)
}

fn check_nothing_else_ran(seen: &Seen<'_>, ends: &Ends) -> Result<()> {
    let committed: HashSet<u64> = seen.puts.iter().map(|put| put.number).collect();
    ensure!(!committed.is_empty(), "nothing was put");
    let handled = seen.first_runs.keys().chain(&seen.failed);
    for number in handled.chain(ends.0.keys()) {
        ensure!(committed.contains(number), "job {number} never committed");
    }
    Ok(())
}

fn check_fates(seen: &Seen<'_>, ends: &Ends, totals: &mut Totals) -> Result<()> {
    use JobOutcome::{Cancelled, Dead, Done, Expired};
    // Going backwards, these are the keys that have a later put which is done.
    let mut reindexed = HashSet::new();
    for &Put { number, name, key } in seen.puts.iter().rev() {
        let has_run = seen.first_runs.contains_key(&number);
        let fate = match (name, ends.of(number)) {
            (NAG, Some(Cancelled)) if !has_run => "cancelled",
            (CHARGE, Some(Dead)) if seen.failed.contains(&number) => "dead",
            (CODE, Some(Expired)) if key != "lasting" => "expired",
            (REINDEX, None | Some(Cancelled)) if reindexed.contains(key) => "merged",
            (_, Some(Done)) if has_run && name != NAG => "done",
            (_, end) => bail!("job {number}, a {name}, has the end {end:?}; it ran: {has_run}"),
        };
        if (name, fate) == (REINDEX, "done") {
            reindexed.insert(key);
        }
        totals.count(format!("committed, then {fate}"));
    }
    Ok(())
}

/// Only first runs count, since a worker that has lost its lease may repeat a job at any time.
fn check_order(seen: &Seen<'_>, totals: &mut Totals) -> Result<()> {
    let mut last_runs = HashMap::new();
    for put in seen.puts.iter().filter(|put| put.name == SYNC) {
        let (number, run) = (put.number, seen.first_runs[&put.number]);
        let earlier = last_runs.insert(put.key, run);
        ensure!(earlier < Some(run), "job {number} has run out of its turn");
        totals.count("done in their key's order");
    }
    Ok(())
}

fn check_effects(site: &Site, seen: &Seen<'_>, totals: &mut Totals) -> Result<()> {
    let mut expected = [(0, 0); EFFECT_ROWS as usize];
    for put in seen
        .puts
        .iter()
        .filter(|it| [CREDIT, ZIP].contains(&it.name))
    {
        let (runs, total) = &mut expected[(put.number % EFFECT_ROWS) as usize];
        (*runs, *total) = (*runs + 1, *total + put.number);
        totals.count("done with one transactional effect");
    }
    let expected = expected.map(|(runs, total)| format!("{runs} {total}"));
    let stored = site.texts("SELECT runs || ' ' || total FROM effects ORDER BY id")?;
    ensure!(
        stored == expected,
        "the effects are {stored:?}, not {expected:?}"
    );
    Ok(())
}
