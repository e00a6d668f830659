//! Unique keys and ordering keys while the application's transactions overlap.

use std::collections::HashMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::Instant;

use anyhow::{Result, ensure};
use diesel::PgConnection;
use diesel::connection::SimpleConnection;
use storage_core::prelude::*;
use storage_core::{
    Cancelled, Claim, ErrorKind, Event, Fenced, JobId, Kind, LeaseTtl, RanNow, Receipt, Target,
};
use storage_postgres::{PostgresStore, classify};

use crate::steps::{
    LEASE, WAITS_FOR_LOCK, await_session, begun, claim, done, drain, failure, job, joined, labels,
    outbox, work,
};
use crate::support::{PATIENCE, Schema};

const READ_COMMITTED: &str = "BEGIN ISOLATION LEVEL READ COMMITTED";
const REPEATABLE_READ: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT";
const LEVELS: [&str; 2] = [READ_COMMITTED, REPEATABLE_READ];

/// Puts `jobs` as an application should: in a transaction that it repeats after a retryable error.
fn put_with_retries(
    store: &PostgresStore,
    connection: &mut PgConnection,
    begin: &str,
    jobs: &[NewJob],
) -> storage_core::Result<Vec<Receipt>> {
    loop {
        connection.batch_execute(begin).map_err(classify)?;
        let result = store.on(connection).put_all(jobs.to_vec());
        connection.batch_execute("COMMIT").map_err(classify)?;
        // Under READ COMMITTED that could only be a deadlock, which puts must not have.
        let is_busy = matches!(&result, Err(error) if error.kind() == ErrorKind::Busy);
        if !is_busy || begin == READ_COMMITTED {
            return result;
        }
    }
}

#[test]
#[ignore = "needs a server"]
fn a_put_of_a_held_key_waits_and_creates_only_after_a_rollback() -> Result<()> {
    let (schema, store) = outbox()?;
    for begin in LEVELS {
        for (end, second_creates) in [("COMMIT", false), ("ROLLBACK", true)] {
            let jobs = [job("a").unique_key(format!("{begin} {end}"))];
            let (mut first, mut second) = (begun(&schema, begin)?, schema.connect()?);
            let held = store.on(&mut first).put(jobs[0].clone())?;
            let waited = thread::scope(|scope| {
                let rival = scope.spawn(|| put_with_retries(&store, &mut second, begin, &jobs));
                await_session(&schema, WAITS_FOR_LOCK)?;
                first.batch_execute(end)?;
                anyhow::Ok(joined(rival)?[0])
            })?;
            assert_eq!(waited.created, second_creates, "{begin}, {end}");
            assert_eq!(waited.id != held.id, second_creates, "{begin}, {end}");
            assert_eq!(drain(&store)?, ["a"]);
        }
    }
    Ok(())
}

#[test]
#[ignore = "needs a server"]
fn a_key_newer_than_the_snapshot_is_a_retryable_error() -> Result<()> {
    let (schema, store) = outbox()?;
    let mut old = begun(&schema, REPEATABLE_READ)?;
    store.put(job("a").unique_key("k"))?;
    let stale = store.on(&mut old).put(job("a").unique_key("k"));
    assert_eq!(failure(stale), Some(ErrorKind::Busy));
    Ok(())
}

#[test]
#[ignore = "needs a server"]
fn racing_batches_in_any_order_create_each_key_once() -> Result<()> {
    const ROUNDS: u64 = 10;
    const KEYS: usize = 20;
    for begin in LEVELS {
        let (schema, store) = outbox()?;
        let racer = |seed| -> Result<Vec<(String, Receipt)>> {
            let (mut connection, mut all) = (schema.connect()?, Vec::new());
            let mut random = fastrand::Rng::with_seed(seed);
            for round in 0..ROUNDS {
                let mut keys: Vec<_> = (0..KEYS).map(|key| format!("{round} {key}")).collect();
                random.shuffle(&mut keys);
                let jobs: Vec<_> = keys.iter().map(|key| job(key).unique_key(key)).collect();
                let receipts = put_with_retries(&store, &mut connection, begin, &jobs)?;
                all.extend(keys.into_iter().zip(receipts));
            }
            Ok(all)
        };
        let results = thread::scope(|scope| {
            [1, 2, 3, 4]
                .map(|seed| scope.spawn(move || racer(seed)))
                .map(joined)
        });

        let mut by_key = HashMap::<_, Vec<_>>::new();
        for (key, receipt) in results.into_iter().collect::<Result<Vec<_>>>()?.concat() {
            by_key.entry(key).or_default().push(receipt);
        }
        for (key, receipts) in &by_key {
            assert_eq!(receipts.iter().filter(|r| r.created).count(), 1, "{key}");
            assert!(receipts.iter().all(|r| r.id == receipts[0].id), "{key}");
        }
        assert_eq!(drain(&store)?.len(), ROUNDS as usize * KEYS);
    }
    Ok(())
}

#[test]
#[ignore = "needs a server"]
fn an_open_put_stalls_no_worker_and_strands_no_job() -> Result<()> {
    for begin in LEVELS {
        let (schema, store) = outbox()?;
        // Any wait for a lock is an error on this handle.
        let worker = PostgresStore::open(schema.url_with_setting("lock_timeout", "2s"))?;
        let keyed = |label| job(label).ordering_key("k").unique_key(label);
        store.put_all([keyed("head"), keyed("next")])?;

        let mut application = begun(&schema, begin)?;
        let mut open = store.on(&mut application);
        open.put_all([keyed("head"), keyed("open")])?;
        open.publish(Event::new("e", "placed", "").targets([Target::new("hook", "a")]))?;

        let head = claim(&worker, 10)?;
        let extended = worker.write(|tx| tx.extend(&[head[0].lease()], LeaseTtl::new(2 * LEASE)?));
        assert_eq!(extended?, [Fenced::Applied]);
        assert_eq!(
            worker.write(|tx| tx.settle(&done(&head)))?,
            [Fenced::Applied]
        );
        assert_eq!(drain(&worker)?, ["next"]);

        // Its snapshot may still show a head that is long gone.
        store.on(&mut application).put(keyed("last"))?;
        application.batch_execute("COMMIT")?;
        assert_eq!(drain(&worker)?, ["open", "last"]);
    }
    Ok(())
}

#[test]
#[ignore = "needs a server"]
fn an_earlier_put_that_commits_late_does_not_displace_the_head() -> Result<()> {
    for begin in LEVELS {
        let (schema, store) = outbox()?;
        let mut slow = begun(&schema, begin)?;
        store.on(&mut slow).put(job("slow").ordering_key("k"))?;
        store.put(job("quick").ordering_key("k"))?;
        let head = claim(&store, 10)?;
        slow.batch_execute("COMMIT")?;

        assert_eq!(labels(&head), ["quick"]);
        assert_eq!(labels(&claim(&store, 10)?), [""; 0]);
        store.write(|tx| tx.settle(&done(&head)))?;
        assert_eq!(drain(&store)?, ["slow"]);
    }
    Ok(())
}

#[test]
#[ignore = "needs a server"]
fn settling_and_claiming_on_an_old_snapshot_strands_no_job() -> Result<()> {
    for begin in [
        REPEATABLE_READ,
        "BEGIN ISOLATION LEVEL SERIALIZABLE; SELECT; SAVEPOINT s",
    ] {
        let (schema, store) = outbox()?;
        store.put(job("head").ordering_key("k"))?;
        let head = claim(&store, 1)?;
        let mut old = begun(&schema, begin)?;
        store.put(job("unseen").ordering_key("k"))?;
        assert_eq!(claim(&store, 1)?.len(), 0);

        assert_eq!(store.on(&mut old).settle(&done(&head))?, [Fenced::Applied]);
        assert_eq!(store.on(&mut old).claim(&work(1)?)?.len(), 0);
        old.batch_execute("COMMIT")?;
        assert_eq!(drain(&store)?, ["unseen"], "{begin}");
    }
    Ok(())
}

#[test]
#[ignore = "needs a server"]
fn under_load_each_key_runs_one_job_at_a_time_and_in_order() -> Result<()> {
    const PRODUCERS: [usize; 3] = [0, 1, 2];
    const PUTS: usize = 60;
    const KEYS: usize = 4;
    for begin in LEVELS {
        let (schema, store) = outbox()?;
        let (running, last_seen) = (Mutex::new([false; KEYS]), Mutex::new(HashMap::new()));
        let (finished, began) = (AtomicUsize::new(0), Instant::now());

        let produce = |producer: usize| -> Result<()> {
            let mut connection = schema.connect()?;
            let mut random = fastrand::Rng::with_seed(producer as u64);
            for number in 0..PUTS {
                let key = random.usize(..KEYS);
                let payload = [key, producer, number].map(|part| part as u8);
                let job = NewJob::new("work", payload).ordering_key(key.to_string());
                put_with_retries(&store, &mut connection, begin, &[job])?;
            }
            Ok(())
        };
        let consume = || -> Result<()> {
            while finished.load(SeqCst) < PRODUCERS.len() * PUTS {
                ensure!(began.elapsed() < PATIENCE, "a job is stranded");
                let Some(leased) = claim(&store, 1)?.pop() else {
                    continue;
                };
                let [key, producer, number] = leased.job.payload[..].try_into()?;
                let mark = |now| std::mem::replace(&mut running.lock().unwrap()[key as usize], now);
                ensure!(!mark(true), "two jobs of key {key} are leased");
                let earlier = last_seen.lock().unwrap().insert((key, producer), number);
                ensure!(earlier < Some(number), "{number} ran after {earlier:?}");
                store.write(|tx| {
                    tx.settle(&done(&[leased]))?;
                    // The key is taken until this commits.
                    anyhow::Ok(mark(false))
                })?;
                finished.fetch_add(1, SeqCst);
            }
            Ok(())
        };
        thread::scope(|scope| {
            let producers = PRODUCERS.map(|producer| scope.spawn(move || produce(producer)));
            let consumers = [(); 3].map(|()| scope.spawn(consume));
            producers.into_iter().chain(consumers).try_for_each(joined)
        })?;
        assert_eq!(store.stats()?.counts.total(), 0);
    }
    Ok(())
}

/// Whether another session could lock the job `id` at once.
fn is_unlocked(schema: &Schema, id: JobId) -> Result<bool> {
    let row = format!("SELECT FROM outbox_jobs WHERE id = '{id}' FOR UPDATE SKIP LOCKED");
    Ok(schema.number(&format!("SELECT count(*) FROM ({row}) free"))? == 1)
}

#[test]
#[ignore = "needs a server"]
fn a_refused_cancel_or_run_now_leaves_the_job_to_its_worker() -> Result<()> {
    let (schema, store) = outbox()?;
    let id = store.put(job("running"))?.id;
    claim(&store, 1)?;
    store.write(|tx| {
        assert_eq!(tx.cancel(id, false)?, Cancelled::Running);
        assert_eq!(tx.run_now(id)?, RanNow::Running);
        assert!(is_unlocked(&schema, id)?);
        Ok(())
    })
}

#[test]
#[ignore = "needs a server"]
fn leases_are_locked_in_id_order_whatever_order_they_come_in() -> Result<()> {
    let (schema, store) = outbox()?;
    store.put_all([job("a"), job("b")])?;
    let mut jobs = claim(&store, 2)?;
    jobs.sort_by_key(|leased| std::cmp::Reverse(leased.job.id));
    let (high, low) = (jobs[0].job.id, jobs[1].job.id);
    let hold_low = format!("BEGIN; SELECT FROM outbox_jobs WHERE id = '{low}' FOR UPDATE");
    let mut holder = begun(&schema, &hold_low)?;
    thread::scope(|scope| {
        let settle = scope.spawn(|| store.write(|tx| tx.settle(&done(&jobs))));
        await_session(&schema, WAITS_FOR_LOCK)?;
        let high_is_unlocked = is_unlocked(&schema, high);
        holder.batch_execute("ROLLBACK")?;
        assert_eq!(joined(settle)?, [Fenced::Applied; 2]);
        assert!(high_is_unlocked?);
        Ok(())
    })
}

#[test]
#[ignore = "needs a server"]
fn a_claim_locks_no_job_that_it_does_not_take() -> Result<()> {
    let ttl = LeaseTtl::new(LEASE)?;
    let mut of_three_kinds = Claim::new(1, ttl)?;
    for name in ["a", "b", "c"] {
        of_three_kinds = of_three_kinds.with_kind(Kind::new(name, 1)?, 1);
    }
    for (names, wanted) in [
        (["a", "b", "c"], of_three_kinds),
        (["work"; 3], work(3)?.with_byte_budget(1)),
    ] {
        let (schema, store) = outbox()?;
        store.put_all(
            (1..)
                .zip(names)
                .map(|(n, name)| NewJob::new(name, format!("job {n}"))),
        )?;
        let mut first = begun(&schema, READ_COMMITTED)?;
        assert_eq!(labels(&store.on(&mut first).claim(&wanted)?), ["job 1"]);
        let second = store.write(|tx| {
            let second = labels(&tx.claim(&wanted)?);
            let third = labels(&store.on(&mut schema.connect()?).claim(&wanted)?);
            anyhow::Ok([second, third].concat())
        })?;
        assert_eq!(second, ["job 2", "job 3"]);
    }
    Ok(())
}

#[test]
#[ignore = "needs a server"]
fn two_claims_that_see_different_first_jobs_make_one_head() -> Result<()> {
    let (schema, store) = outbox()?;
    let (mut slow, mut open_claim) = (
        begun(&schema, READ_COMMITTED)?,
        begun(&schema, READ_COMMITTED)?,
    );
    store.on(&mut slow).put(job("slow").ordering_key("k"))?;
    store.put(job("quick").ordering_key("k"))?;
    let head = store.on(&mut open_claim).claim(&work(1)?)?;
    slow.batch_execute("COMMIT")?;

    store.put(job("unrelated").ordering_key("other"))?;
    assert_eq!(drain(&store)?, ["unrelated"]);
    store.on(&mut open_claim).settle(&done(&head))?;
    open_claim.batch_execute("COMMIT")?;
    assert_eq!(drain(&store)?, ["slow"]);
    Ok(())
}

#[test]
#[ignore = "needs a server"]
fn a_put_behind_a_head_that_is_being_removed_is_not_stranded() -> Result<()> {
    let (schema, store) = outbox()?;
    store.put(job("head").ordering_key("k"))?;
    let head = claim(&store, 1)?;
    let mut round = begun(&schema, READ_COMMITTED)?;
    store.on(&mut round).settle(&done(&head))?;
    assert_eq!(store.on(&mut round).claim(&work(1)?)?.len(), 0);

    store.put(job("next").ordering_key("k"))?;
    assert_eq!(claim(&store, 1)?.len(), 0);
    round.batch_execute("COMMIT")?;
    assert_eq!(drain(&store)?, ["next"]);
    Ok(())
}

#[test]
#[ignore = "needs a server"]
fn a_statement_timeout_makes_a_claim_place_fewer_keys() -> Result<()> {
    let (schema, store) = outbox()?;
    store.put_all((0..10_000).map(|n| job("a").ordering_key(n.to_string())))?;
    let strict = PostgresStore::open(schema.url_with_setting("statement_timeout", "2s"))?;
    assert_eq!(claim(&strict, 1)?.len(), 1);
    assert_eq!(schema.number("SELECT count(*) FROM outbox_unplaced")?, 2000);
    Ok(())
}

#[test]
#[ignore = "needs a server"]
fn a_claim_deletes_the_notes_of_blocked_jobs_at_any_level_and_beside_any_lock() -> Result<()> {
    for begin in LEVELS {
        let (schema, store) = outbox()?;
        store.put(job("head").ordering_key("busy"))?;
        assert_eq!(claim(&store, 1)?.len(), 1);
        let every_lock = "BEGIN; SELECT pg_advisory_xact_lock('outbox_unplaced'::regclass::int, n)
                          FROM generate_series(0, 255) n";
        let _silent = begun(&schema, every_lock)?;
        store.put(job("blocked").ordering_key("busy"))?;

        let mut connection = begun(&schema, begin)?;
        assert_eq!(store.on(&mut connection).claim(&work(1)?)?.len(), 0);
        connection.batch_execute("COMMIT")?;
        assert_eq!(schema.number("SELECT count(*) FROM outbox_unplaced")?, 0);
    }
    Ok(())
}
