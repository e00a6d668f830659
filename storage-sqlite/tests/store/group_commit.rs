//! Puts from many threads that share commits.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::mpsc::channel;
use std::sync::{Arc, Barrier, Mutex};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use diesel::sqlite::CommitDecision;
use storage_core::prelude::*;
use storage_core::{ErrorKind, Receipt};
use storage_sqlite::SqliteStore;

use crate::site::{Site, failure, job, payloads};
use crate::support::{Sql, queued, wait_until};

const THREADS: usize = 16;

/// A store that counts its commits, and can be made to refuse them.
struct Counted {
    site: Site,
    store: SqliteStore,
    commits: Arc<AtomicUsize>,
    refuses: Arc<AtomicBool>,
}

impl Counted {
    fn new() -> Result<Self> {
        let site = Site::new()?;
        site.store()?;
        let (commits, refuses) = <(Arc<AtomicUsize>, Arc<AtomicBool>)>::default();
        let shared = (commits.clone(), refuses.clone());
        let database = site.database().on_open(move |conn| {
            let (commits, refuses) = shared.clone();
            conn.on_commit(move || {
                commits.fetch_add(1, SeqCst);
                match refuses.load(SeqCst) {
                    true => CommitDecision::Rollback,
                    false => CommitDecision::Proceed,
                }
            });
            Ok(())
        });
        Ok(Self {
            store: SqliteStore::open(database)?,
            site,
            commits,
            refuses,
        })
    }

    /// Calls `put` on each of many threads, which line up while another handle has the lock.
    fn crowd<T: Send>(&self, put: impl Fn(usize) -> T + Sync) -> Result<Vec<T>> {
        let (holder, gate) = (self.site.store()?, Barrier::new(THREADS + 1));
        thread::scope(|scope| {
            let (put, gate) = (&put, &gate);
            let start = |n| scope.spawn(move || (gate.wait(), put(n)).1);
            let threads: Vec<_> = (0..THREADS).map(start).collect();
            holder.write(|_| {
                gate.wait();
                // One that misses the line gets a later commit, which every test allows for.
                thread::sleep(Duration::from_millis(200));
                anyhow::Ok(())
            })?;
            let join = |it: thread::ScopedJoinHandle<'_, T>| it.join().expect("a put");
            Ok(threads.into_iter().map(join).collect())
        })
    }
}

#[test]
fn callers_share_commits_and_each_returns_after_its_own() -> Result<()> {
    let counted = Counted::new()?;
    let (store, other) = (&counted.store, counted.site.store()?);
    let seen = counted.crowd(|n| other.job(store.put(job(n))?.id))?;

    for (n, seen) in seen.into_iter().enumerate() {
        assert_eq!(seen?.unwrap().job.payload, n.to_string().as_bytes());
    }
    let commits = counted.commits.load(SeqCst);
    assert!(commits <= THREADS / 2, "{commits} commits");
    assert_eq!(store.database().counters().transactions, commits as u64);
    Ok(())
}

#[test]
fn a_put_of_many_jobs_or_many_bytes_commits_alone() -> Result<()> {
    for (jobs, bytes, is_alone) in [
        (100, 0, false),
        (101, 0, true),
        (1, 1 << 20, false),
        (1, (1 << 20) + 1, true),
    ] {
        let counted = Counted::new()?;
        let results =
            counted.crowd(|_| counted.store.put_all(vec![job("x".repeat(bytes)); jobs]))?;
        assert!(results.iter().all(Result::is_ok));
        let commits = counted.commits.load(SeqCst);
        assert_eq!(commits == THREADS, is_alone, "{jobs} of {bytes} bytes");
    }
    Ok(())
}

#[test]
fn one_callers_conflict_fails_all_of_its_jobs_and_no_others() -> Result<()> {
    let counted = Counted::new()?;
    let store = &counted.store;
    // The odd callers race for one key with different content, and the even ones with the same.
    let results = counted.crowd(|n| match n % 2 {
        0 => store.put_all([job(n), job("same").unique_key("even")]),
        _ => store.put_all([job(n), job(format!("{n}!")).unique_key("odd")]),
    })?;
    assert!(counted.commits.load(SeqCst) <= THREADS / 2);

    let (mut expected, mut created) = (vec!["same".to_owned()], 0);
    for (n, result) in results.into_iter().enumerate() {
        match result {
            Ok(receipts) => {
                created += usize::from(receipts[1].created);
                expected.push(n.to_string());
                expected.extend((n % 2 == 1).then(|| format!("{n}!")));
            }
            Err(error) => assert_eq!((n % 2, error.kind()), (1, ErrorKind::Conflict)),
        }
    }
    expected.sort();
    assert_eq!((created, expected.len()), (2, THREADS / 2 + 3));
    assert_eq!(payloads(store)?, expected);
    Ok(())
}

#[test]
fn a_commit_that_fails_fails_every_caller_in_it() -> Result<()> {
    let counted = Counted::new()?;
    counted.refuses.store(true, SeqCst);
    let results = counted.crowd(|n| counted.store.put(job(n)))?;
    assert!(results.iter().all(Result::is_err), "{results:?}");
    assert!(counted.commits.load(SeqCst) <= THREADS / 2);

    counted.refuses.store(false, SeqCst);
    counted.store.put(job("after"))?;
    assert_eq!(payloads(&counted.store)?, ["after"]);
    Ok(())
}

#[test]
fn every_caller_in_line_meets_its_deadline() -> Result<()> {
    let site = Site::new()?;
    site.store()?;
    let database = site.database().deadline(Duration::from_millis(500));
    let store = SqliteStore::open(database.busy_timeout(Duration::from_millis(250)))?;
    let mut holder = site.connect()?;
    holder.run("BEGIN IMMEDIATE")?;

    let start = |n| {
        let store = store.clone();
        thread::spawn(move || store.put(job(n)))
    };
    for caller in Vec::from_iter((0..THREADS).map(start)) {
        wait_until("the caller gives up", || Ok(caller.is_finished()))?;
        assert_eq!(failure(caller.join().unwrap()), Some(ErrorKind::TimedOut));
    }
    // With a fresh deadline on taking the lead, each would have time for a retry.
    let retries = store.database().counters().retries;
    assert!(retries < THREADS as u64, "{retries} retries");
    holder.run("ROLLBACK")?;
    store.put(job("after"))?;
    assert_eq!(payloads(&store)?, ["after"]);
    Ok(())
}

#[test]
fn a_put_from_the_retry_hook_is_refused_and_holds_up_nobody() -> Result<()> {
    let (site, (tell, told)) = (Site::new()?, channel());
    site.store()?;
    let mut holder = site.connect()?;
    let own = Arc::new(Mutex::new(None::<SqliteStore>));
    let in_hook = Arc::clone(&own);
    let database = site.database().busy_timeout(Duration::ZERO).retry_limit(1);
    let store = SqliteStore::open(database.on_retry(move |_| {
        let store = in_hook.lock().unwrap().take().unwrap();
        tell.send(failure(store.put(job("alert")))).unwrap();
    }))?;
    *own.lock().unwrap() = Some(store.clone());

    holder.run("BEGIN IMMEDIATE")?;
    assert_eq!(failure(store.put(job("late"))), Some(ErrorKind::TimedOut));
    assert_eq!(told.try_recv()?, Some(ErrorKind::Misuse));
    holder.run("ROLLBACK")?;
    store.put(job("after"))?;
    assert_eq!(payloads(&store)?, ["after"]);
    Ok(())
}

#[test]
fn under_a_steady_crowd_every_receipt_is_the_callers_own() -> Result<()> {
    let site = Site::new()?;
    let (store, other) = (site.store()?, site.store()?);
    let put_many = |thread: usize| {
        for payload in (0..100).map(|n| format!("{thread} {n}")) {
            let Receipt { id, .. } = store.put(job(&payload)).unwrap();
            let stored = other.job(id).unwrap().expect("committed");
            assert_eq!(stored.job.payload, payload.as_bytes());
        }
    };
    thread::scope(|scope| (0..THREADS).for_each(|n| drop(scope.spawn(move || put_many(n)))));
    assert_eq!(queued(&store)?, THREADS * 100);
    Ok(())
}

/// A wait for company would put the thread to sleep in every put, and the kernel counts those.
#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "it reads a counter of Linux")]
fn a_lone_caller_commits_at_once_and_waits_for_no_timer() -> Result<()> {
    let sleeps = || {
        let status = std::fs::read_to_string("/proc/thread-self/status")?;
        let mut lines = status.lines();
        let count = lines.find_map(|it| it.strip_prefix("voluntary_ctxt_switches:"));
        anyhow::Ok(count.unwrap().trim().parse::<usize>()?)
    };
    let counted = Counted::new()?;
    let before = sleeps()?;
    for n in 0..500 {
        counted.store.put(job(n))?;
    }
    let slept = sleeps()? - before;
    assert_eq!(counted.commits.load(SeqCst), 500);
    assert!(slept < 250, "it slept {slept} times in 500 puts");
    Ok(())
}
