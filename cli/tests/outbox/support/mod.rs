//! An outbox for each test, and the short steps that tests are written in.

mod call;
#[cfg(feature = "postgres")]
mod postgres;
mod site;

use std::time::{Duration, Instant};

pub(crate) use self::call::{Call, Running};
pub(crate) use self::site::Site;

/// Makes a test of each `fn(&Site)`, for each backend that is built in.
macro_rules! on_every_backend {
    ($($case:ident),+ $(,)?) => {
        mod sqlite {
            $(#[test]
            fn $case() {
                super::$case(&$crate::support::Site::sqlite().migrated());
            })+
        }

        #[cfg(feature = "postgres")]
        mod postgres {
            $(#[test]
            fn $case() {
                super::$case(&$crate::support::Site::postgres().migrated());
            })+
        }
    };
}

/// No job or dead letter has it.
pub(crate) const UNKNOWN_ID: &str = "01900000-0000-7000-8000-000000000000";

/// A script that makes the file `started`, and ends once `go` exists or the test's folder is gone.
pub(crate) const UNTIL_GO: &str =
    "touch started; until [ -e go ] || [ ! -e \"$PWD\" ]; do sleep 0.02; done";

/// `full` under `OUTBOX_TEST_FULL=1`, else `quick`.
pub(crate) fn sized<T>(quick: T, full: T) -> T {
    match std::env::var_os("OUTBOX_TEST_FULL") {
        Some(value) if value == "1" => full,
        _ => quick,
    }
}

/// Waits for something that other processes do. The limit only keeps a failure from hanging.
#[track_caller]
pub(crate) fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let limit = Instant::now() + Duration::from_secs(sized(120, 1200));
    while !holds() {
        assert!(Instant::now() < limit, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

#[track_caller]
pub(crate) fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}

/// Asserts that `object` has each field of `expected`, with its value.
#[track_caller]
pub(crate) fn assert_fields(object: &serde_json::Value, expected: &serde_json::Value) {
    for (field, value) in expected.as_object().unwrap() {
        assert_eq!(object.get(field), Some(value), "{field} of {object}");
    }
}

/// A table with one space between its cells and its rows.
pub(crate) fn unaligned(table: &str) -> String {
    Vec::from_iter(table.split_whitespace()).join(" ")
}

/// One field of each object, as text.
pub(crate) fn column(rows: &[serde_json::Value], field: &str) -> Vec<String> {
    let text = |row: &serde_json::Value| row[field].as_str().unwrap().to_owned();
    rows.iter().map(text).collect()
}

/// The lines `0` to `count - 1`.
pub(crate) fn numbers(count: usize) -> String {
    (0..count).map(|number| format!("{number}\n")).collect()
}
