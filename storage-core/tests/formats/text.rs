//! Times, words and checked text, from users and from damaged rows.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use storage_core::backend::RowReader;
use storage_core::{
    ErrorKind, ErrorText, JobId, JobState, Key, Kind, Name, Prefix, Priority, Timestamp, limits,
};

use crate::{any_text, damaged, damaged_text, seeded, timestamp};

const WORDS: &[&str] = &[
    "high",
    "normal",
    "low",
    "processing",
    "blocked",
    "scheduled",
    "available",
];

/// Text that is short, or within a few characters of `limit` bytes.
fn around(limit: usize) -> impl Strategy<Value = String> {
    let long = (limit - 8..limit, vec(any::<char>(), 0..4));
    let long = long.prop_map(|(length, tail)| "x".repeat(length) + &String::from_iter(tail));
    prop_oneof![any_text(), "\\PC{0,9}", long]
}

#[test]
fn every_word_round_trips() {
    for &word in WORDS {
        let priority = word.parse().map(Priority::as_str);
        let state = word.parse().map(JobState::as_str);
        assert_eq!(priority.or(state).ok(), Some(word));
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_time_round_trips(time in timestamp()) {
        prop_assert_eq!(time.to_string().parse::<Timestamp>()?, time);
    }

    #[test]
    fn any_text_is_a_time_or_invalid(text in damaged_text(timestamp())) {
        match text.parse::<Timestamp>() {
            Ok(time) => prop_assert_eq!(time.to_string().parse::<Timestamp>()?, time),
            Err(error) => prop_assert_eq!(error.kind(), ErrorKind::Invalid),
        }
    }

    #[test]
    fn only_its_exact_word_is_a_priority_or_a_state(text in damaged_text(select(WORDS))) {
        let is_word = text.parse::<Priority>().is_ok() || text.parse::<JobState>().is_ok();
        prop_assert_eq!(is_word, WORDS.contains(&&*text));
    }

    #[test]
    fn a_name_or_key_is_kept_exactly_or_refused(
        text in prop_oneof![around(limits::NAME_BYTES), around(limits::KEY_BYTES)],
    ) {
        let is_clean = !text.is_empty() && !text.chars().any(char::is_control);
        let within = |limit| (is_clean && text.len() <= limit).then(|| text.clone());
        let (name, key) = (text.parse::<Name>().ok(), text.parse::<Key>().ok());
        prop_assert_eq!(name.map(|name| name.to_string()), within(limits::NAME_BYTES));
        prop_assert_eq!(key.map(|key| key.to_string()), within(limits::KEY_BYTES));
    }

    #[test]
    fn an_error_text_keeps_all_that_can_be_stored(text in around(limits::ERROR_BYTES)) {
        let (kept, whole) = (ErrorText::new(&text), text.replace('\0', "\u{fffd}"));
        let next = whole.strip_prefix(kept.as_str()).expect("a prefix").chars().next();
        let room = limits::ERROR_BYTES.checked_sub(kept.as_str().len()).expect("within the limit");
        prop_assert!(next.is_none_or(|next| next.len_utf8() > room));
    }

    #[test]
    fn a_prefix_is_safe_in_sql_or_refused(text in damaged_text("[a-z_][a-z0-9_]{0,25}")) {
        let is_safe = (1..=24).contains(&text.len())
            && text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'))
            && !text.as_bytes()[0].is_ascii_digit();
        prop_assert_eq!(text.parse::<Prefix>().is_ok(), is_safe);
    }

    #[test]
    fn any_column_reads_as_a_valid_value_and_a_change_is_reported(
        bytes in damaged(around(limits::NAME_BYTES).prop_map(String::into_bytes)),
        number in prop_oneof![any::<i64>(), -1..5_i64],
    ) {
        let is_exact = |read: &dyn Fn(&mut RowReader) -> bool| {
            let mut reader = RowReader::new();
            assert_eq!(read(&mut reader), reader.damage(JobId::from_u128(0)).is_none());
        };
        is_exact(&|reader| {
            let kind = reader.kind(&bytes, number);
            assert!(Kind::new(kind.name(), kind.version()).is_ok());
            kind.name().as_str().as_bytes() == bytes && i64::from(kind.version()) == number
        });
        is_exact(&|reader| {
            let key = reader.key(&bytes);
            assert!(Key::new(&key).is_ok());
            key.as_str().as_bytes() == bytes
        });
        is_exact(&|reader| reader.headers(&bytes).to_bytes() == bytes);
        is_exact(&|reader| reader.priority(number).rank() == number);
        is_exact(&|reader| reader.time(number).as_millis() == number);
        is_exact(&|reader| i64::from(reader.count(number)) == number);
    }
}
