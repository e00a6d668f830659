//! The batches of a replay or purge are bounded in bytes.

use anyhow::Result;
use storage_core::prelude::*;
use storage_core::{Batches, Claim, DeadFilter, ErrorText, Event, Kind, LeaseTtl, Target, Verdict};
use storage_postgres::PostgresStore;

use crate::steps::{LEASE, outbox};

fn bury(store: &PostgresStore, kind: Kind) -> Result<()> {
    let claim = Claim::new(100, LeaseTtl::new(LEASE)?)?.with_kind(kind, 100);
    let dead = Verdict::Dead(ErrorText::new("no"));
    for held in store.write(|tx| tx.claim(&claim))? {
        store.write(|tx| tx.settle(&[held.lease().settle(dead.clone())]))?;
    }
    Ok(())
}

fn sizes(batches: Batches) -> Result<Vec<usize>> {
    Ok(batches.collect::<Result<_, _>>()?)
}

#[test]
#[ignore = "needs a server"]
fn a_batch_takes_four_mebibytes_or_one_letter() -> Result<()> {
    let (_schema, store) = outbox()?;
    let of = |bytes| NewJob::new("work", vec![0_u8; bytes]);
    store.put_all([1_500_000, 1_500_000, 1_500_000, 5_000_000, 1, 1].map(of))?;
    bury(&store, Kind::new("work", 1)?)?;
    assert_eq!(sizes(store.replay_all(DeadFilter::all())?)?, [2, 1, 1, 2]);

    for id in ["1", "2", "3"] {
        let target = |n: u32| Target::new("hook", n.to_string()).snapshot(vec![0_u8; 15_000]);
        store.publish(Event::new(id, "paid", "").targets((0..100).map(target)))?;
    }
    bury(&store, Kind::event())?;
    assert_eq!(sizes(store.purge_all(DeadFilter::all())?)?, [2, 1]);
    Ok(())
}
