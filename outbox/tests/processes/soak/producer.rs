//! Puts about 150 jobs a second, of every sort. One transaction in seven rolls back.
//!
//! Groups and keys are used for a few seconds and never again, so that any state which outlives
//! them piles up.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use outbox::prelude::*;
use outbox::{
    AnyStore, Error, ErrorKind, Event, OnWaiting, Priority, Step, Target, Transaction, Workflow,
};

use super::SECOND;
use super::journal::{Entry, Journal};
use super::names::*;
use crate::site::texts_in;

const PACE: Duration = Duration::from_millis(25);
/// A stall is made up for, so that each third of the run has as many jobs. A longer one is not, so
/// that a machine which is too slow gets no flood.
const LONGEST_LAG: Duration = Duration::from_secs(20);
const MILLISECOND: Duration = Duration::from_millis(1);
const DAY: Duration = Duration::from_secs(86_400);
/// The parts that a workflow is put with. Its first step adds one more.
pub(super) const PARTS_PUT: usize = 3;

type Sort = fn(&mut Puts, &mut dyn Transaction) -> Result<()>;

/// They take turns, a transaction each.
const SORTS: [Sort; 11] = [
    mails, reports, event, syncs, credits, edits, codes, charges, imports, later, export,
];

/// Numbers the jobs, and remembers those of the open transaction.
#[derive(Default)]
struct Puts {
    last_number: u64,
    open: Vec<(u64, &'static str, String)>,
}

impl Puts {
    fn number(&mut self, name: &'static str, key: &str) -> u64 {
        self.last_number += 1;
        self.open.push((self.last_number, name, key.to_owned()));
        self.last_number
    }

    fn job(&mut self, name: &'static str) -> NewJob {
        self.keyed_job(name, "")
    }

    fn keyed_job(&mut self, name: &'static str, key: &str) -> NewJob {
        NewJob::new(name, self.number(name, key).to_string())
    }

    /// One of the four labels that are in use now.
    fn label(&self, what: &str) -> String {
        format!("{what}-{}", self.last_number / 200 + fastrand::u64(..4))
    }
}

/// Goes on until the file `stop` exists, and each sort has had a commit and a rollback.
pub(super) fn run(store: &AnyStore, journal: &Journal, stop: &Path) -> Result<()> {
    let (mut puts, mut round, mut due) = (Puts::default(), 0, Instant::now());
    while round < 7 * SORTS.len() || !stop.exists() {
        let rolls_back = round % 7 == 6;
        let mut has_put = false;
        let written = store.write(|tx| {
            SORTS[round % SORTS.len()](&mut puts, tx)?;
            has_put = true;
            if rolls_back {
                bail!("rolled back on purpose");
            }
            Ok(())
        });
        let has_committed = match written {
            Ok(()) => true,
            Err(_) if rolls_back && has_put => false,
            Err(error) if error.downcast_ref().map(Error::kind) == Some(ErrorKind::Busy) => {
                journal.add(Entry::StoreError("Busy, in the producer".into()))?;
                false
            }
            Err(error) => return Err(error),
        };
        for (number, name, key) in puts.open.drain(..) {
            let name = name.to_owned();
            journal.add(match has_committed {
                true => Entry::Put { number, name, key },
                false => Entry::RolledBack(number),
            })?;
        }
        round += 1;
        due += PACE + due.elapsed().saturating_sub(LONGEST_LAG);
        std::thread::sleep(due.saturating_duration_since(Instant::now()));
    }
    Ok(())
}

fn mails(puts: &mut Puts, tx: &mut dyn Transaction) -> Result<()> {
    for name in MAILS {
        for version in [1, 2] {
            let number = puts.number(name, "");
            let job = NewJob::new((name, version), number.to_string())
                .priority([Priority::High, Priority::Normal, Priority::Low][fastrand::usize(..3)])
                .due(fastrand::u32(..300) * MILLISECOND)
                .group(puts.label("tenant"))
                .header("number", number.to_string())
                .unique_key(format!("mail-{number}"));
            ensure!(tx.put(job.clone())?.created && !tx.put(job)?.created);
        }
    }
    Ok(())
}

fn reports(puts: &mut Puts, tx: &mut dyn Transaction) -> Result<()> {
    for _ in 0..4 {
        tx.put(puts.job(REPORT).group(puts.label("tenant")))?;
    }
    Ok(())
}

fn event(puts: &mut Puts, tx: &mut dyn Transaction) -> Result<()> {
    let (id, endpoint) = (
        format!("order-{}", puts.last_number),
        puts.label("endpoint"),
    );
    let targets = ["a", "b", "c"].map(|end| {
        Target::new("hook", format!("{endpoint}{end}")).snapshot(puts.number(HOOK, "").to_string())
    });
    tx.publish(Event::new(id, "placed", "{}").targets(targets))?;
    Ok(())
}

fn syncs(puts: &mut Puts, tx: &mut dyn Transaction) -> Result<()> {
    for _ in 0..5 {
        let key = puts.label("account");
        tx.put(puts.keyed_job(SYNC, &key).ordering_key(key))?;
    }
    Ok(())
}

fn credits(puts: &mut Puts, tx: &mut dyn Transaction) -> Result<()> {
    tx.put_all([(); 3].map(|()| puts.job(CREDIT)))?;
    Ok(())
}

fn edits(puts: &mut Puts, tx: &mut dyn Transaction) -> Result<()> {
    for _ in 0..4 {
        let key = puts.label("document");
        let job = puts.keyed_job(REINDEX, &key);
        tx.put(match fastrand::bool() {
            true => job.coalesce(key, OnWaiting::Update),
            false => job.debounce(key, 300 * MILLISECOND).max_wait(SECOND),
        })?;
    }
    Ok(())
}

fn codes(puts: &mut Puts, tx: &mut dyn Transaction) -> Result<()> {
    tx.put(puts.job(CODE).expires(MILLISECOND))?;
    tx.put(puts.job(CODE).expires(MILLISECOND).drop_when_expired())?;
    tx.put(puts.keyed_job(CODE, "lasting").expires(DAY))?;
    Ok(())
}

fn charges(puts: &mut Puts, tx: &mut dyn Transaction) -> Result<()> {
    tx.put_all([(); 3].map(|()| puts.job(CHARGE)))?;
    Ok(())
}

fn imports(puts: &mut Puts, tx: &mut dyn Transaction) -> Result<()> {
    let rows = [(); 4].map(|()| {
        let (number, group) = (puts.number(IMPORT, ""), puts.label("tenant"));
        format!(r#"('{IMPORT}', '{number}', 'row-{number}', '{group}', '{{"number":"{number}"}}')"#)
    });
    let columns = "name, payload, unique_key, group_name, headers";
    let rows = rows.join(", ");
    texts_in(
        tx,
        &format!("INSERT INTO outbox_put ({columns}) VALUES {rows} RETURNING name"),
    )?;
    Ok(())
}

fn later(puts: &mut Puts, tx: &mut dyn Transaction) -> Result<()> {
    let id = format!("campaign-{}", puts.last_number);
    let [remind, nag, first, last] = [REMIND, NAG, NAG, NAG].map(|name| puts.job(name).due(DAY));
    tx.put_all([remind, nag])?;
    tx.put_workflow(Workflow::batch(id, [first], last).keep_for(2 * SECOND))?;
    Ok(())
}

fn export(puts: &mut Puts, tx: &mut dyn Transaction) -> Result<()> {
    let id = format!("export-{}", puts.last_number);
    let list = Step::new("list").job(puts.job(LIST));
    // The list's handler adds this one.
    puts.number(PART, "");
    let parts = Step::new("parts").jobs([(); PARTS_PUT].map(|()| puts.job(PART)));
    let zip = Step::new("zip").job(puts.job(ZIP));
    let workflow = Workflow::new(id)
        .step(list)
        .step(parts.after("list"))
        .step(zip.after("parts"));
    tx.put_workflow(workflow.keep_for(2 * SECOND))?;
    Ok(())
}
