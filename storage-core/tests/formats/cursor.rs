//! Cursors as text.

use std::time::Duration;

use proptest::prelude::*;
use storage_core::prelude::*;
use storage_core::worker::Worker;
use storage_core::{
    Cursor, DeadLetterId, ErrorKind, HistoryFilter, JobId, ManualClock, Paging, PolicyChange,
    Result, Timestamp, Workflow,
};
use storage_memory::MemoryStore;

use crate::{damaged_text, seeded, timestamp};

fn cursor() -> impl Strategy<Value = Cursor> {
    (0..3, timestamp(), any::<u128>()).prop_map(|(form, time, id)| match form {
        0 => Cursor::after_job(time, JobId::from_u128(id)),
        1 => Cursor::after_dead_letter(time, DeadLetterId::from_u128(id)),
        _ => Cursor::before(time),
    })
}

/// As a listing gives it, with the id of its outbox.
fn text_from_a_page() -> impl Strategy<Value = String> {
    let listing = prop::sample::select(&["job", "dead", "history", "workflow", "result", "any"]);
    let text = |(listing, outbox, time, id): (&str, u64, Timestamp, u128)| {
        format!("{listing}.{outbox:x}.{}.{id:032x}", time.as_millis())
    };
    (listing, any::<u64>(), timestamp(), any::<u128>()).prop_map(text)
}

#[test]
fn the_text_is_frozen() -> Result<()> {
    let (time, id) = (Timestamp::from_millis(1500)?, 0xab);
    let cursors = [
        Cursor::after_job(time, JobId::from_u128(id)),
        Cursor::after_dead_letter(time, DeadLetterId::from_u128(id)),
        Cursor::before(time),
    ];
    assert_eq!(
        cursors.map(|cursor| cursor.to_string()),
        [
            "job.any.1500.000000000000000000000000000000ab",
            "dead.any.1500.000000000000000000000000000000ab",
            "any.any.1500.00000000000000000000000000000000",
        ]
    );
    Ok(())
}

#[test]
fn the_tag_of_each_newer_listing_is_frozen() -> Result<()> {
    let store = MemoryStore::with_clock(ManualClock::default());
    store.set_policy(PolicyChange::new("a").history(Duration::from_secs(60)))?;
    let job = || NewJob::new("a", "");
    for id in ["v", "w"] {
        store.put_workflow(Workflow::batch(id, [job(), job()], job()))?;
    }
    let worker = Worker::builder(store.clone()).handle("a", |_, context| {
        context.set_result("42");
        Ok(())
    });
    worker.build()?.run_due()?;

    let one = Paging::limit(1);
    for (cursor, tag, time) in [
        (
            store.history(HistoryFilter::all(), one)?.next,
            "history",
            "1893456000000",
        ),
        (store.workflows(one)?.next, "workflow", "1893456000000"),
        (store.step_results("w", "jobs", one)?.next, "result", "0"),
    ] {
        let text = cursor.expect("a second page").to_string();
        let parts = Vec::from_iter(text.split('.'));
        assert_eq!((parts[0], parts[2], parts[3].len()), (tag, time, 32));
    }
    Ok(())
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn round_trips(cursor in cursor(), text in text_from_a_page()) {
        prop_assert_eq!(cursor.to_string().parse::<Cursor>()?, cursor);
        prop_assert_eq!(text.parse::<Cursor>()?.to_string(), text);
    }

    #[test]
    fn any_text_is_the_one_form_of_a_cursor_or_invalid(text in damaged_text(text_from_a_page())) {
        match text.parse::<Cursor>() {
            Ok(cursor) => prop_assert_eq!(cursor.to_string(), text),
            Err(error) => prop_assert_eq!(error.kind(), ErrorKind::Invalid),
        }
    }

    #[test]
    fn one_that_is_cut_short_is_refused(text in text_from_a_page()) {
        for end in 0..text.len() {
            prop_assert!(text[..end].parse::<Cursor>().is_err());
        }
    }
}
