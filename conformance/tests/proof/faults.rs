//! The fault wrapper.

use std::time::Duration;

use conformance::{Fault, Faults, Faulty};
use storage_core::prelude::*;
use storage_core::{Claim, Error, ErrorKind, Kind, LeaseTtl, ManualClock, Result, Verdict, Wake};
use storage_memory::MemoryStore;

const LEASE: Duration = Duration::from_secs(1);

fn store() -> Faulty<MemoryStore> {
    Faulty::new(MemoryStore::new())
}

fn put(store: &impl Transactor) -> Result<(), ErrorKind> {
    let put = store.put(NewJob::new("work", ""));
    put.map(drop).map_err(|error| error.kind())
}

fn claim() -> Result<Claim> {
    Ok(Claim::new(1, LeaseTtl::new(LEASE)?)?.with_kind(Kind::new("work", 1)?, 1))
}

#[test]
fn each_fault_has_its_error_and_its_outcome() -> Result<()> {
    for (fault, kind, stored) in [
        (Fault::Busy, ErrorKind::Busy, 0),
        (Fault::Full, ErrorKind::Full, 0),
        (Fault::UnknownCommitted, ErrorKind::CommitUnknown, 1),
        (Fault::UnknownRolledBack, ErrorKind::CommitUnknown, 0),
    ] {
        let store = store();
        store.inject(Faults::next(1, fault));
        let error = store
            .write(|tx| tx.put(NewJob::new("work", "")))
            .unwrap_err();
        assert_eq!((error.kind(), error.is_retryable()), (kind, true));
        assert_eq!(store.stats()?.counts.total(), stored, "{fault:?}");
        assert_eq!((store.injected(fault), store.injected_total()), (1, 1));
        assert_eq!(put(&store), Ok(()));
    }
    Ok(())
}

#[test]
fn a_script_runs_in_order_and_clones_share_it() {
    let store = store();
    store.inject(Faults::next(2, Fault::Busy));
    store.inject(Faults::next(0, Fault::UnknownCommitted));
    store.inject(Faults::next(1, Fault::Full));
    let (busy, full) = (Err(ErrorKind::Busy), Err(ErrorKind::Full));
    assert_eq!(
        [(); 4].map(|()| put(&store.clone())),
        [busy, busy, full, Ok(())]
    );
    assert_eq!(store.injected(Fault::Busy), 2);
}

#[test]
fn an_outage_spares_reads_and_the_inner_store_and_ends_when_healed() -> Result<()> {
    let store = store();
    store.inject(Faults::until_healed(Fault::Full));
    assert_eq!([(); 3].map(|()| put(&store)), [Err(ErrorKind::Full); 3]);
    assert_eq!(put(store.inner()), Ok(()));
    assert_eq!(store.stats()?.counts.total(), 1);
    store.heal();
    assert_eq!((put(&store), store.injected_total()), (Ok(()), 3));
    Ok(())
}

#[test]
fn a_closure_that_fails_keeps_its_error_and_uses_up_no_fault() {
    let store = store();
    store.inject(Faults::next(1, Fault::Busy));
    let own = store.write(|_| Err::<(), _>(Error::new(ErrorKind::Other, "our own")));
    assert_eq!(own.unwrap_err().to_string(), "our own");
    assert_eq!(put(&store), Err(ErrorKind::Busy));
}

#[test]
fn random_faults_follow_their_seed_and_rate() -> Result<()> {
    let run = |seed, rate| {
        let store = store();
        store.inject(Faults::random(seed, rate));
        ((0..400).map(|_| put(&store)).collect::<Vec<_>>(), store)
    };
    let (results, store) = run(7, 0.25);
    assert_eq!(results, run(7, 0.25).0);
    assert_ne!(results, run(8, 0.25).0);
    let failed = results.iter().filter(|result| result.is_err()).count() as u64;
    assert!((70..130).contains(&failed), "{failed} of 400 failed");
    assert_eq!(store.injected_total(), failed);
    let committed = store.injected(Fault::UnknownCommitted);
    assert_eq!(store.stats()?.counts.total(), 400 - failed + committed);
    for fault in [
        Fault::Busy,
        Fault::Full,
        Fault::UnknownCommitted,
        Fault::UnknownRolledBack,
    ] {
        assert!(store.injected(fault) > 0, "{fault:?} never came");
    }
    assert_eq!(
        [0.0, 1.0].map(|rate| run(7, rate).1.injected_total()),
        [0, 400]
    );
    Ok(())
}

#[test]
fn faults_of_claims_spare_other_writes() -> Result<()> {
    let (clock, claim) = (ManualClock::default(), claim()?);
    let store = Faulty::new(MemoryStore::with_clock(clock.clone()));
    store.inject(Faults::until_healed(Fault::Busy).only_claims());
    assert_eq!(store.write(|tx| tx.claim(&claim))?, []);
    assert_eq!(put(&store), Ok(()));
    assert!(store.write(|tx| tx.claim(&claim)).is_err());

    let lease = store.inner().write(|tx| tx.claim(&claim))?[0].lease();
    store.write(|tx| tx.extend(&[lease], claim.ttl()))?;
    clock.advance(LEASE);
    assert!(
        store.write(|tx| tx.claim(&claim)).is_err(),
        "a takeover is a claim"
    );
    store.write(|tx| tx.extend(&[lease], claim.ttl()))?;
    store.write(|tx| tx.settle(&[lease.settle(Verdict::Done)]))?;
    assert_eq!(
        (store.injected_total(), store.stats()?.counts.total()),
        (2, 0)
    );
    Ok(())
}

#[test]
fn a_commit_of_unknown_outcome_wakes_a_watch() {
    let store = store();
    let watch = store.watch();
    let mark = watch.mark();
    store.inject(Faults::next(1, Fault::UnknownCommitted));
    assert_eq!(put(&store), Err(ErrorKind::CommitUnknown));
    assert_eq!(watch.wait(mark, Duration::ZERO), Wake::Changed);
}
