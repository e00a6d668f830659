//! The header that holds a job's expiry, coalescing key and step.

use std::time::Duration;

use proptest::prelude::*;
use storage_core::prelude::*;
use storage_core::{
    Headers, Job, JobFilter, ManualClock, OnWaiting, Paging, Result, Step, Timestamp, Workflow,
};
use storage_memory::MemoryStore;

use crate::{damaged_text, seeded};

const NAME: &str = "~outbox.marks";

fn stored(headers: &[(&str, &str)]) -> Vec<u8> {
    let texts = headers.iter().flat_map(|&(name, value)| [name, value]);
    texts
        .flat_map(|it| [&(it.len() as u32).to_be_bytes()[..], it.as_bytes()].concat())
        .collect()
}

fn jobs(store: &MemoryStore) -> Result<Vec<Job>> {
    let rows = store.jobs(JobFilter::all(), Paging::default())?.rows;
    Ok(rows.into_iter().rev().map(|row| row.job).collect())
}

#[test]
fn marks_are_frozen_and_lie_in_order_among_the_headers() -> Result<()> {
    let store = MemoryStore::with_clock(ManualClock::default());
    let job = || NewJob::new("a", "").header("a", "1").header("~z", "2");
    let expiring = job().expires(Timestamp::MAX);
    store.put(expiring.clone().coalesce("doc 7", OnWaiting::Keep))?;
    let first = Step::new("all parts").job(expiring.drop_when_expired());
    let second = Step::new("zip")
        .job(job().ordering_key("k 1"))
        .after("all parts");
    let third = Step::new("tell").job(job()).even_after_failure();
    store.put_workflow(Workflow::new("w 1").step(first).step(second).step(third))?;

    let expected = [
        "e253402300799999\ncdoc 7\n",
        "d253402300799999\nww 1\ns0 0 all parts\n",
        "ww 1\ns1 0 zip\nkk 1\n",
        "ww 1\ns2 0 tell\nb0 0 0 0\n",
    ];
    for (job, marks) in jobs(&store)?.into_iter().zip(expected) {
        let bytes = stored(&[("a", "1"), (NAME, marks), ("~z", "2")]);
        assert_eq!(job.headers.to_bytes(), bytes, "{marks}");
        assert_eq!(
            Vec::from_iter(job.headers.iter()),
            [("a", "1"), ("~z", "2")]
        );
        assert_eq!(Headers::from_bytes(&bytes), Some(job.headers));
    }
    Ok(())
}

#[test]
fn the_largest_marks_keep_within_the_limit_of_release_1() -> Result<()> {
    let store = MemoryStore::new();
    let job = NewJob::new("a", "")
        .ordering_key("k".repeat(1024))
        .header("h", "v".repeat((60 << 10) - 1));
    let last = Step::new("s".repeat(255))
        .job(job.due(Duration::ZERO))
        .after("a")
        .even_after_failure();
    let workflow = Workflow::new("w".repeat(1024)).step(Step::new("a").job(NewJob::new("a", "")));
    store.put_workflow(workflow.step(last))?;
    let _ = store.cancel(jobs(&store)?[0].id, false)?;
    assert!(jobs(&store)?[0].headers.to_bytes().len() <= storage_core::limits::HEADER_BYTES);
    Ok(())
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_marks_are_kept_as_they_are_and_read_without_a_panic(
        marks in damaged_text(Just("e17\ncdoc\nww\ns1 2 zip\nkk\nb4 3 2 1\nzlater\n")),
    ) {
        let bytes = stored(&[(NAME, &marks)]);
        let mut job = Job::new(storage_core::JobId::from_u128(1), storage_core::Kind::new("a", 1)?, Vec::new(), Timestamp::MIN);
        job.headers = Headers::from_bytes(&bytes).expect("any text is a header's value");
        let parts = [job.coalescing_key(), job.member().map(|it| it.workflow), job.member().map(|it| it.step)];
        prop_assert!(parts.into_iter().flatten().all(|part| marks.contains(part)));
        prop_assert!(job.expires_at().is_none() || marks.contains(['e', 'd']));
        prop_assert_eq!(job.headers.to_bytes(), bytes);
    }
}
