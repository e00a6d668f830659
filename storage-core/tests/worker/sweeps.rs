//! How a replay, purge or prune is cut into batches.

use storage_core::{Batches, DeadFilter, ErrorText, LeasedJob, Verdict};

use crate::support::*;

fn end_all(store: &MemoryStore, name: &str, verdict: &Verdict) {
    loop {
        let end = |job: &LeasedJob| job.lease().settle(verdict.clone());
        let ends = Vec::from_iter(claim(store, name, 1000).iter().map(end));
        if store.write(|tx| tx.settle(&ends)).unwrap().is_empty() {
            return;
        }
    }
}

fn bury(store: &MemoryStore, name: &str) {
    end_all(store, name, &Verdict::Dead(ErrorText::new("no")));
}

fn sizes(batches: storage_core::Result<Batches>) -> Vec<usize> {
    batches.unwrap().map(Result::unwrap).collect()
}

#[test]
fn a_batch_is_bounded_in_rows_and_in_bytes() {
    let (store, _) = frozen();
    let large = NewJob::new("a", vec![0_u8; 1_500_000]);
    store.put_all(vec![large; 3]).unwrap();
    put_many(&store, "a", 600);
    bury(&store, "a");
    assert_eq!(sizes(store.replay_all(DeadFilter::all())), [2, 500, 101]);
}

#[test]
fn passing_over_other_letters_is_no_batch() {
    let (store, _) = frozen();
    for (name, jobs) in [("b", 1200), ("a", 2), ("b", 1200), ("a", 1), ("b", 700)] {
        put_many(&store, name, jobs);
        bury(&store, name);
    }
    let filter = DeadFilter::all().name("a".parse().unwrap());
    assert_eq!(sizes(store.purge_all(filter)), [2, 1]);
    assert_eq!(store.stats().unwrap().counts.dead, 3100);
}

#[test]
fn a_prune_divides_the_keys_of_one_millisecond() {
    let (store, _) = frozen();
    let name = |number| if number % 100 == 0 { "a" } else { "b" };
    let keyed = |number: u32| NewJob::new(name(number), "").unique_key(number.to_string());
    store.put_all((0..1200).map(keyed)).unwrap();
    end_all(&store, "a", &Verdict::Done);
    assert_eq!(sizes(store.prune_keys(millis(0))), [5, 5, 2]);
    end_all(&store, "b", &Verdict::Done);
    assert_eq!(sizes(store.prune_keys(millis(0))), [500, 500, 188]);
}

#[test]
fn an_error_ends_the_batches() {
    let (store, _) = frozen();
    let spy = Spy::on(&store);
    let mut batches = spy.prune_keys(millis(0)).unwrap();
    spy.reads.refuse(storage_core::ErrorKind::Busy);
    assert!(batches.next().unwrap().is_err());
    assert!(batches.next().is_none());
}
