//! Which names make a subject.

use storage_core::Names;

/// A name that nothing can be published under.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the name {name:?} makes no NATS subject, because {why}; use another name")]
pub struct BadSubject {
    name: String,
    why: &'static str,
}

/// Checks a route's names before a relay starts, so that a mistake makes no dead letters.
///
/// # Errors
///
/// If none of `names` can be a subject.
pub fn check_names(names: &Names) -> Result<(), BadSubject> {
    let ending = if names.is_prefix() { "x" } else { "" };
    check(&format!("{}{ending}", names.text())).map_err(|error| BadSubject {
        name: names.to_string(),
        ..error
    })
}

pub(super) fn check(name: &str) -> Result<(), BadSubject> {
    let why = if name.contains(char::is_whitespace) {
        "it has a space"
    } else if name.split('.').any(str::is_empty) {
        "it has nothing before or after a dot"
    } else if name.split('.').any(|token| matches!(token, "*" | ">")) {
        "it has a wildcard"
    } else if name.starts_with('$') || name.starts_with("_INBOX.") {
        // A job could otherwise call the server's API, and delete a stream.
        "NATS keeps such subjects for itself"
    } else {
        return Ok(());
    };
    let name = name.to_owned();
    Err(BadSubject { name, why })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_plain_subject_is_accepted() {
        for name in ["a", "order.placed", "a*b.c>", "größe.$5", "_INBOXES"] {
            assert_eq!(check(name), Ok(()));
        }
        for name in [
            "a b",
            "a\u{a0}b",
            ".a",
            "a.",
            "a..b",
            "a.*",
            "a.>",
            "$JS.API.INFO",
            "_INBOX.a",
        ] {
            assert!(check(name).is_err(), "{name}");
        }
    }

    #[test]
    fn a_prefix_is_accepted_if_a_name_with_it_can_be() {
        let is_ok = |text: &str| check_names(&text.parse().unwrap()).is_ok();
        assert!(["*", "order.*", "order*"].into_iter().all(is_ok));
        assert!(
            !["order.", "a..*", "a b*", "$*", "a.*.*"]
                .into_iter()
                .any(is_ok)
        );
    }
}
