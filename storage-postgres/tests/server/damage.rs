//! Rows that another program has made unreadable.

use anyhow::Result;
use storage_core::prelude::*;
use storage_core::{DeadFilter, JobFilter, Paging};

use crate::steps::{claim, drain, job, outbox};

#[test]
#[ignore = "needs a server"]
fn an_unreadable_row_is_listed_then_buried_and_stops_nothing() -> Result<()> {
    let (schema, store) = outbox()?;
    for damage in [
        "headers = '\\xff'",
        "group_name = ''",
        "due = -1",
        "lapses = -5",
    ] {
        let bad = store.put_all((0..100).map(|n| job(&n.to_string())))?[0].id;
        schema.execute(&format!(
            "UPDATE outbox_jobs SET {damage} WHERE id = '{bad}'"
        ))?;
        assert_eq!(
            store
                .jobs(JobFilter::all(), Paging::limit(1000))?
                .rows
                .len(),
            100
        );

        assert_eq!(claim(&store, 1)?[0].job.payload, b"1", "{damage}");
        assert_eq!(drain(&store)?.len(), 98, "{damage}");
        let letter = store
            .dead_letters(DeadFilter::all(), Paging::limit(1))?
            .rows
            .remove(0);
        assert_eq!((letter.job.id, &letter.job.payload[..]), (bad, &b"0"[..]));
        assert!(letter.reason.as_str().contains("cannot be read"));
        schema.execute("DELETE FROM outbox_jobs")?;
    }
    Ok(())
}
