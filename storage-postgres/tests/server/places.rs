//! Claims that start from a remembered place: that they miss nothing, and what they cost in pages.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use diesel::connection::SimpleConnection;
use diesel::sql_types::{BigInt, Nullable};
use diesel::{PgConnection, RunQueryDsl};
use storage_core::backend::Search;
use storage_core::prelude::*;
use storage_core::{Claim, Kind, LeaseTtl, LeasedJob, Priority, Timestamp, Verdict};
use storage_postgres::{PostgresStore, PostgresTx};

use crate::steps::{always_remembering, begun, claim, done, drain, job, labels, outbox, work};
use crate::support::{Schema, number};

const DAY: Duration = Duration::from_secs(86_400);
/// For a second, claims read again whatever an open transaction may have put. The server's clock
/// measures that second, so a test can only wait for it.
const UNTIL_OLD: Duration = Duration::from_millis(1200);
const HOLD_SNAPSHOT: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT pg_current_xact_id()";

fn kinds() -> Result<[Kind; 1]> {
    Ok([Kind::new("work", 1)?])
}

#[test]
#[ignore = "needs a server"]
fn a_put_that_commits_late_is_in_the_very_next_claim() -> Result<()> {
    let (schema, _store) = outbox()?;
    let store = always_remembering(&schema).open()?;
    for open_for in [Duration::ZERO, UNTIL_OLD] {
        claim(&store, 1)?;
        let mut slow = begun(&schema, "BEGIN")?;
        store.on(&mut slow).put(job("slow"))?;
        std::thread::sleep(open_for);
        for _ in 0..3 {
            store.put(job("quick"))?;
            assert_eq!(drain(&store)?, ["quick"]);
        }
        store.put(job("last"))?;
        slow.batch_execute("COMMIT")?;
        assert_eq!(drain(&store)?, ["slow", "last"]);
    }
    Ok(())
}

/// Random steps on the server's clock, which the kit does not use, among open transactions.
struct Walk {
    random: fastrand::Rng,
    /// Each remembers places of its own.
    stores: [PostgresStore; 2],
    applications: Vec<PgConnection>,
    held: Vec<LeasedJob>,
}

impl Walk {
    fn job(&mut self) -> Result<NewJob> {
        let random = &mut self.random;
        let mut job = NewJob::new(["work", "work", "other"][random.usize(..3)], "")
            .priority([Priority::High, Priority::Normal][random.usize(..2)]);
        if random.u8(..4) == 0 {
            job = job.ordering_key(random.u8(..4).to_string());
        }
        Ok(match random.u8(..8) {
            0 => job.due(Timestamp::from_millis(random.i64(0..1000))?),
            1 => job.due(DAY),
            _ => job,
        })
    }

    fn step(&mut self) -> Result<()> {
        let store = self.stores[self.random.usize(..2)].clone();
        let (job, application) = (self.job()?, self.random.usize(..self.applications.len()));
        let application = &mut self.applications[application];
        match self.random.u8(..10) {
            0 | 1 => drop(store.put(job)?),
            2 | 3 => drop(store.on(application).put(job)?),
            4 => application
                .batch_execute(["COMMIT; BEGIN", "ROLLBACK; BEGIN"][self.random.usize(..2)])?,
            5 | 6 if !self.held.is_empty() => {
                let held = self.held.swap_remove(self.random.usize(..self.held.len()));
                let verdict = match self.random.u8(..5) {
                    0 => Verdict::Release,
                    1 => Verdict::Defer(Duration::ZERO.into()),
                    _ => Verdict::Done,
                };
                store.write(|tx| tx.settle(&[held.lease().settle(verdict)]))?;
            }
            _ => self.claim(&store)?,
        }
        self.check_next_due(&store)
    }

    /// A claim must take what one that starts from the front takes, also after an undone one.
    fn claim(&mut self, store: &PostgresStore) -> Result<()> {
        let total = self.random.usize(1..4);
        let mut wanted = Claim::new(total, LeaseTtl::new(DAY * self.random.u32(1..4))?)?;
        for name in [&["work"][..], &["other"], &["work", "other"]][self.random.usize(..3)] {
            wanted = wanted.with_kind(Kind::new(name, 1)?, total);
        }
        let ids = |jobs: &[LeasedJob]| Vec::from_iter(jobs.iter().map(|it| it.job.id));
        let undo = |tx: &mut PostgresTx, claim: &mut dyn FnMut(&mut PostgresTx) -> Result<()>| {
            let undone =
                tx.savepoint(|tx| claim(tx).and_then(|()| -> Result<()> { bail!("undo") }));
            ensure!(undone.is_err_and(|error| error.to_string() == "undo"));
            Ok(())
        };
        let (mut from_front, rehearses) = (Vec::new(), self.random.bool());
        store.write(|tx| {
            undo(tx, &mut |tx| {
                from_front = ids(&store.on(tx.connection()).claim(&wanted)?);
                Ok(())
            })
        })?;
        let taken = store.write(|tx| {
            if rehearses {
                undo(tx, &mut |tx| {
                    Ok(tx
                        .claim(&wanted)
                        .and_then(|_| tx.claim(&wanted))
                        .map(drop)?)
                })?;
            }
            anyhow::Ok(tx.claim(&wanted)?)
        })?;
        assert_eq!(ids(&taken), from_front);
        self.held.extend(taken);
        Ok(())
    }

    fn check_next_due(&mut self, store: &PostgresStore) -> Result<()> {
        if self.random.bool() {
            return Ok(());
        }
        store.read(|tx| {
            let from_front = "outbox_next_due(NULL, '{work}', '{1}')";
            let from_front = diesel::select(diesel::dsl::sql::<Nullable<BigInt>>(from_front));
            let from_front: Option<i64> = from_front.get_result(tx.connection())?;
            assert_eq!(
                tx.next_due(&kinds()?)?.map(Timestamp::as_millis),
                from_front
            );
            Ok(())
        })
    }
}

#[test]
#[ignore = "needs a server"]
fn among_open_transactions_places_change_no_result() -> Result<()> {
    let is_full = std::env::var("OUTBOX_TEST_FULL").is_ok_and(|value| value == "1");
    for seed in 0..if is_full { 200 } else { 4 } {
        let (schema, _store) = outbox()?;
        let open = || always_remembering(&schema).open();
        let mut walk = Walk {
            random: fastrand::Rng::with_seed(seed),
            stores: [open()?, open()?],
            applications: vec![begun(&schema, "BEGIN")?, begun(&schema, "BEGIN")?],
            held: Vec::new(),
        };
        for _ in 0..300 {
            walk.step()?;
        }
    }
    Ok(())
}

const PAGES_READ: &str = "SELECT sum(pg_stat_get_xact_blocks_fetched(oid)) FROM pg_class
    WHERE relnamespace = current_schema()::regnamespace";
const SAMPLES: usize = 21;

fn counting<T>(
    store: &PostgresStore,
    call: impl FnOnce(&mut PostgresTx) -> storage_core::Result<T>,
) -> Result<(T, i64)> {
    store.write(|tx| {
        let before = number(tx.connection(), PAGES_READ)?;
        let value = call(tx)?;
        Ok((value, number(tx.connection(), PAGES_READ)? - before))
    })
}

/// The median pages of a worker's look with nothing due, of `next_due`, and of a claim. The end of
/// another test's long transaction can make any single call go back.
fn costs(store: &PostgresStore, new_job: impl Fn(usize) -> NewJob) -> Result<[i64; 3]> {
    let (kinds, mut samples) = (kinds()?, [(); 3].map(|()| Vec::new()));
    for n in 0..SAMPLES {
        samples[0].push(counting(store, |tx| tx.search_due(&kinds, Search::Quick))?.1);
        samples[1].push(counting(store, |tx| tx.next_due(&kinds))?.1);
        store.put(new_job(n))?;
        let (jobs, pages) = counting(store, |tx| tx.claim(&work(1)?))?;
        assert_eq!(labels(&jobs), ["wanted"]);
        samples[2].push(pages);
        store.write(|tx| tx.settle(&done(&jobs)))?;
    }
    Ok(samples.map(|mut pages| median(&mut pages)))
}

fn median(pages: &mut [i64]) -> i64 {
    pages.sort_unstable();
    pages[pages.len() / 2]
}

/// Compares the costs beside what `add` makes with those beside jobs of another kind, which no call
/// reads but which make the indexes as deep.
fn check_costs(
    count: usize,
    new_job: impl Fn(usize) -> NewJob,
    add: impl FnOnce(&Schema, &PostgresStore) -> Result<()>,
) -> Result<()> {
    let (_schema, alone) = outbox()?;
    alone.put_all((0..count).map(|n| NewJob::new("bystander", "").ordering_key(n.to_string())))?;
    alone.put_all((0..count.min(20_000)).map(|_| NewJob::new("bystander", "")))?;
    let (schema, beside) = outbox()?;
    schema.execute("ALTER TABLE outbox_jobs SET (autovacuum_enabled = off)")?;
    add(&schema, &beside)?;
    // Transactions belong to the whole server, so other tests' are among those that are open.
    let added_at = Instant::now();
    let alone = costs(&alone, &new_job)?;
    std::thread::sleep(UNTIL_OLD.saturating_sub(added_at.elapsed()));
    let beside = costs(&beside, &new_job)?;
    eprintln!("pages of a look, next_due and a claim: {alone:?} alone, {beside:?} beside {count}");
    for (alone, beside) in alone.into_iter().zip(beside) {
        assert!(
            alone > 0 && beside <= 2 * alone,
            "{beside} pages against {alone}"
        );
    }
    Ok(())
}

fn plain(_: usize) -> NewJob {
    job("wanted")
}

fn keyed(n: usize) -> NewJob {
    job("wanted").ordering_key(format!("wanted {n}"))
}

fn scheduled_with_keys(name: &str) -> impl Iterator<Item = NewJob> {
    (0..100_000).map(move |n| NewJob::new(name, "").due(DAY).ordering_key(n.to_string()))
}

#[test]
#[ignore = "needs a server"]
fn leased_jobs_at_most_double_the_pages() -> Result<()> {
    // Overdue jobs are stragglers if they come a few at a time.
    let overdue = job("leased").due(Timestamp::MIN);
    for (at_a_time, leased) in [(10_000, NewJob::new("work", [0; 100])), (100, overdue)] {
        // Another program's transaction, which might have put jobs among the last thousand.
        let mut still_open = None;
        check_costs(10_000, plain, |schema, store| {
            for batch in 0..10_000 / at_a_time {
                if batch == 9_000 / at_a_time {
                    claim(store, 1)?;
                    still_open = Some(begun(schema, "BEGIN; SELECT pg_current_xact_id()")?);
                }
                store.put_all(vec![leased.clone(); at_a_time])?;
                while !claim(store, 1000)?.is_empty() {}
            }
            assert_eq!(store.stats()?.counts.processing, 10_000);
            Ok(())
        })?;
    }
    Ok(())
}

#[test]
#[ignore = "needs a server"]
fn scheduled_jobs_with_keys_at_most_double_the_pages() -> Result<()> {
    check_costs(100_000, keyed, |schema, store| {
        store.put_all(scheduled_with_keys("work"))?;
        // On the application's connection, every empty claim places some.
        let mut connection = schema.connect()?;
        for _ in 0..40 {
            assert_eq!(store.on(&mut connection).claim(&work(1)?)?.len(), 0);
        }
        assert_eq!(schema.number("SELECT count(*) FROM outbox_unplaced")?, 0);
        Ok(())
    })
}

#[test]
#[ignore = "needs a server"]
fn scheduled_jobs_with_keys_need_no_placing_first() -> Result<()> {
    check_costs(20_000, keyed, |_, store| {
        store.put_all(scheduled_with_keys("work").take(20_000))?;
        Ok(())
    })
}

#[test]
#[ignore = "needs a server"]
fn keyed_jobs_of_another_kind_need_no_placing_first() -> Result<()> {
    check_costs(100_000, keyed, |_, store| {
        Ok(store.put_all(scheduled_with_keys("other")).map(drop)?)
    })
}

#[test]
#[ignore = "needs a server"]
fn jobs_that_passed_behind_a_snapshot_at_most_double_the_pages() -> Result<()> {
    for new_job in [plain, keyed] {
        let mut snapshot = None;
        check_costs(10_000, new_job, |schema, store| {
            snapshot = Some(begun(schema, HOLD_SNAPSHOT)?);
            store.put_all((SAMPLES..SAMPLES + 10_000).map(new_job))?;
            assert_eq!(drain(store)?.len(), 10_000);
            Ok(())
        })?;
    }
    Ok(())
}

/// What keeps turning up, or stays, at the front of a lane.
#[derive(Clone, Copy, Debug, PartialEq)]
enum AtTheFront {
    Nothing,
    OldJobsOfOneKey,
    OverduePuts,
    LockedJob,
}

#[test]
#[ignore = "needs a server"]
fn behind_a_snapshot_claims_alone_keep_their_cost_whatever_is_at_the_front() -> Result<()> {
    use AtTheFront::*;
    const ROUNDS: usize = 150;
    for front in [Nothing, OldJobsOfOneKey, OverduePuts, LockedJob] {
        let (schema, store) = outbox()?;
        let mut holder = begun(&schema, "BEGIN; SELECT pg_current_xact_id()")?;
        let first = store.put(job("first"))?.id;
        if front == LockedJob {
            holder.batch_execute(&format!("DELETE FROM outbox_jobs WHERE id = '{first}'"))?;
        }
        if front == OldJobsOfOneKey {
            store.put_all((0..ROUNDS).map(|_| job("keyed").ordering_key("k")))?;
        }
        store.put_all((0..ROUNDS * 100).map(|_| job("plain")))?;

        let mut pages = Vec::new();
        for _ in 0..ROUNDS {
            if front == OverduePuts {
                store.put(job("overdue").due(Timestamp::MIN))?;
            }
            let (jobs, read) = counting(&store, |tx| tx.claim(&work(100)?))?;
            let expected = match front {
                OldJobsOfOneKey => "keyed",
                OverduePuts => "overdue",
                Nothing | LockedJob => "plain",
            };
            assert!(jobs.len() == 100 && labels(&jobs[..2]).contains(&expected.to_owned()));
            store.write(|tx| tx.settle(&done(&jobs)))?;
            pages.push(read);
        }
        let (early, late) = (median(&mut pages[..30]), median(&mut pages[ROUNDS - 30..]));
        eprintln!("pages of a claim of 100, with {front:?} at the front: {early}, later {late}");
        assert!(late <= 2 * early, "{front:?}: {early} pages, later {late}");
    }
    Ok(())
}

#[test]
#[ignore = "needs a server"]
fn many_blocked_jobs_that_are_due_later_call_no_worker_to_claim() -> Result<()> {
    let (_schema, store) = outbox()?;
    let keyed = |name, due| {
        (0..300).map(move |n| NewJob::new(name, "").due(due).ordering_key(n.to_string()))
    };
    store.put_all(keyed("other", DAY))?;
    store.put_all(keyed("work", 2 * DAY))?;
    store.read(|tx| {
        assert!(tx.search_due(&kinds()?, Search::Quick)? > Some(tx.now()?));
        assert_eq!(tx.next_due(&kinds()?)?, None);
        Ok(())
    })
}

#[test]
#[ignore = "needs a server"]
fn a_claim_deletes_old_arrivals_and_keeps_recent_ones() -> Result<()> {
    let (schema, store) = outbox()?;
    let overdue = || job("overdue").due(Timestamp::MIN);
    store.put(overdue())?;
    schema.execute("UPDATE outbox_arrivals SET at = at - 61000")?;
    store.put(overdue())?;
    assert_eq!(schema.number("SELECT count(*) FROM outbox_arrivals")?, 2);
    claim(&store, 1)?;
    assert_eq!(schema.number("SELECT count(*) FROM outbox_arrivals")?, 1);
    Ok(())
}
