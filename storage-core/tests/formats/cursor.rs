//! Cursors as text.

use proptest::prelude::*;
use storage_core::{Cursor, DeadLetterId, ErrorKind, JobId, Result, Timestamp};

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
    let text = |(cursor, outbox): (Cursor, u64)| {
        cursor
            .to_string()
            .replacen(".any.", &format!(".{outbox:x}."), 1)
    };
    (cursor(), any::<u64>()).prop_map(text)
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
