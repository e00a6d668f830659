//! An outbox and a served dashboard for each test.

mod reply;
mod server;
mod site;
mod stores;

use std::time::{Duration, Instant};

pub(crate) use self::reply::Reply;
pub(crate) use self::server::{MOUNT, Server};
pub(crate) use self::site::{Backend, Site};
pub(crate) use self::stores::{Basic, Switch};

/// Makes a test of each `fn(Backend)`, for each SQL backend that is built in.
macro_rules! on_every_backend {
    ($($(#[$attribute:meta])* $case:ident),+ $(,)?) => {
        mod sqlite {
            $(#[test]
            $(#[$attribute])*
            fn $case() {
                super::$case($crate::support::Backend::Sqlite);
            })+
        }

        #[cfg(feature = "test-postgres")]
        mod postgres {
            $(#[test]
            $(#[$attribute])*
            fn $case() {
                super::$case($crate::support::Backend::Postgres);
            })+
        }
    };
}

pub(crate) const MINUTE: Duration = Duration::from_secs(60);
pub(crate) const DAY: Duration = Duration::from_secs(86_400);

/// The pages that need no parameter.
pub(crate) const PAGES: [&str; 13] = [
    "",
    "overview",
    "jobs",
    "dead",
    "errors",
    "history",
    "workflows",
    "groups",
    "policies",
    "policy",
    "schedules",
    "workers",
    "search",
];

/// Waits for something that other threads do. The limit only keeps a failure from hanging.
#[track_caller]
pub(crate) fn eventually<T>(mut attempt: impl FnMut() -> Result<T, String>) -> T {
    let limit = Instant::now() + Duration::from_secs(60);
    loop {
        match attempt() {
            Ok(value) => return value,
            Err(why) => assert!(Instant::now() < limit, "gave up waiting: {why}"),
        }
        std::thread::sleep(Duration::from_millis(20));
    }
}

pub(crate) fn has(text: &str, part: &str) -> Result<(), String> {
    if text.contains(part) {
        return Ok(());
    }
    Err(format!("{part:?} is not in:\n{text}"))
}

#[track_caller]
pub(crate) fn assert_has(text: &str, part: &str) {
    has(text, part).unwrap();
}

#[track_caller]
pub(crate) fn assert_lacks(text: &str, part: &str) {
    assert!(!text.contains(part), "{part:?} is in:\n{text}");
}

pub(crate) fn encoded(text: &str) -> String {
    form_urlencoded::byte_serialize(text.as_bytes()).collect()
}
