//! Paths, URLs and memory.

use std::time::Duration;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use storage_core::{ErrorKind, Result};
use storage_sqlite::database::{Database, Location};

use crate::peer::alone;
use crate::support::*;

fn encode(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}

#[test]
fn each_form_of_url_names_its_path() {
    for (url, path) in [
        ("sqlite://a/b.db", "a/b.db"),
        ("sqlite:///a/b.db", "/a/b.db"),
        ("SQLite:b.db?", "b.db"),
        ("sqlite::memory:", ":memory:"),
        ("sqlite://:memory:", ":memory:"),
        ("file:a%20b%3F.db", "a b?.db"),
        ("file:///a/b.db", "/a/b.db"),
        ("file://localhost/a/b.db", "/a/b.db"),
    ] {
        assert_eq!(Location::url(url).unwrap(), Location::path(path), "{url}");
    }
}

#[test]
fn a_malformed_url_says_what_is_wrong() {
    for (url, words) in [
        ("", "must start with"),
        ("a.db", "must start with"),
        ("postgres://a", "must start with"),
        ("sqlite://", "names no file"),
        ("sqlite:?mode=rw", "names no file"),
        ("file://a/b.db", "reads as a host"),
        ("sqlite:a#b", "%23"),
        ("sqlite:a%00b", "NUL"),
        ("sqlite:a%ff", "UTF-8"),
        ("sqlite:a?_pragma=cache_size", "name(value)"),
        ("sqlite:a?_pragma=a;b(1)", "not the name"),
        (
            "sqlite:a?_pragma=locking_mode(exclusive)",
            "write_exclusive",
        ),
    ] {
        refused(Location::url(url), ErrorKind::Invalid, words);
    }
}

#[test]
fn a_password_reaches_no_message_and_no_file_name() {
    for url in [
        "postgres://ada:sesame@db/shop",
        "postgres://ada:sesame#1@db/shop",
        "host=db password=sesame",
        "sqlite://ada:sesame@shop.db",
        "SQLITE://ada:a/sesame@shop.db",
        "file://ada:sesame@db/shop.db",
        "sqlite:a?password=sesame%ff",
    ] {
        let error = Location::url(url).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Invalid, "{url}");
        assert!(!format!("{error} {error:?}").contains("sesame"), "{error}");
    }
    for path in ["postgres://ada:sesame@db/shop", "sqlite://sesame.db"] {
        let error = Database::open(path).unwrap_err();
        assert!(error.to_string().contains("`Location::url`"), "{error}");
        assert!(!format!("{error} {error:?}").contains("sesame"), "{error}");
    }
    for (url, path) in [("sqlite://a:b%40c", "a:b@c"), ("sqlite:///a:b@c", "/a:b@c")] {
        assert_eq!(Location::url(url).unwrap(), Location::path(path));
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: size(2_000, 200_000),
        rng_seed: RngSeed::Fixed(4),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_text_parses_or_is_invalid(
        url in "(sqlite:|file:|)(/|\\?|&|=|%|%[0-9a-f]{2}|_pragma=|\\(|\\)|'|localhost|.){0,12}",
    ) {
        match Location::url(&url) {
            Ok(location) => {
                let path = location.to_string();
                prop_assert!(!path.is_empty() && !path.contains('\0'));
            }
            Err(error) => prop_assert_eq!(error.kind(), ErrorKind::Invalid),
        }
    }

    #[test]
    fn an_encoded_path_comes_back_whole(path in "[^\0]{1,20}", scheme in "sqlite:|sqlite://|file:") {
        let location = Location::url(&(scheme + &encode(&path))).unwrap();
        prop_assert_eq!(location, Location::path(path));
    }

    #[test]
    fn both_forms_of_a_pragma_mean_the_same(value in "[a-z0-9()=&;]{1,8}") {
        let parse = |pragma: String| Location::url(&format!("file:a?_pragma={}", encode(&pragma)));
        let call = parse(format!("cache_size({value})")).unwrap();
        prop_assert_ne!(&call, &Location::path("a"));
        prop_assert_eq!(call, parse(format!("cache_size={value}")).unwrap());
    }
}

#[cfg(unix)]
#[test]
fn a_plain_path_is_never_read_as_a_url() {
    alone(|| {
        for name in ["file:a?mode=memory", "sqlite:a", "a%20b#c", "é \"'&="] {
            let scratch = Scratch::new();
            std::env::set_current_dir(scratch.folder.path()).unwrap();
            write(&with_items(Database::builder(name)), INSERT).unwrap();
            assert_eq!(scratch.files()[0], name);
            let url = Location::url(&format!("sqlite:{}", encode(name))).unwrap();
            assert_eq!(count(&Database::open(url).unwrap()), 1);
        }
    });
}

#[cfg(target_os = "linux")]
#[test]
fn a_path_need_not_be_utf8() {
    use std::os::unix::ffi::OsStrExt;

    let scratch = Scratch::new();
    let path = scratch
        .folder
        .path()
        .join(std::ffi::OsStr::from_bytes(b"\xff.db"));
    assert_eq!(count(&with_items(Database::builder(&path))), 0);
    assert!(path.exists());
}

#[test]
fn a_relative_path_keeps_its_meaning_when_the_working_directory_changes() {
    alone(|| {
        let scratch = Scratch::new();
        std::env::set_current_dir(scratch.folder.path()).unwrap();
        let db = with_items(Database::builder("test.db").max_idle(0));
        std::env::set_current_dir("..").unwrap();
        write(&db, INSERT).unwrap();
        assert_eq!(count(&scratch.open()), 1);
    });
}

#[test]
fn a_deleted_file_is_not_made_again() {
    let scratch = Scratch::new();
    let db = with_items(scratch.builder().max_idle(0));
    std::fs::remove_file(&scratch.path).unwrap();
    refused(write(&db, INSERT), ErrorKind::Unavailable, "does not exist");
}

#[test]
fn memory_is_one_database_through_threads_panics_and_replaced_connections() {
    let mut urls = vec![
        "sqlite::memory:",
        "file:private?mode=memory",
        "file:lasting?mode=memory&cache=shared",
        "file:private?vfs=memdb",
    ];
    // An older SQLite reports a main file for this one, which is then refused for not being in WAL.
    urls.extend(cfg!(feature = "bundled").then_some("file:/lasting?vfs=memdb"));
    for url in urls {
        let builder = Database::builder(Location::url(url).unwrap());
        let replaced = builder.clone().max_lifetime(Duration::ZERO);
        for builder in [builder.clone(), replaced, builder.max_idle(0)] {
            let db = with_items(builder);
            std::thread::scope(|scope| {
                for _ in 0..2 {
                    scope.spawn(|| (0..20).for_each(|_| write(&db, INSERT).unwrap()));
                }
                let panics =
                    || db.write(|conn| -> Result<()> { panic!("{:?}", run(conn, INSERT)) });
                assert!(scope.spawn(panics).join().is_err());
            });
            assert_eq!(count(&db), 40, "{url}");
        }
    }
}

#[test]
fn memory_is_private_unless_its_url_shares_it() {
    let shared = Location::url("file:common?mode=memory&cache=shared").unwrap();
    for (location, seen) in [(Location::from(":memory:"), 0), (shared, 1)] {
        let [one, other] = [(); 2].map(|()| with_items(Database::builder(location.clone())));
        write(&one, INSERT).unwrap();
        assert_eq!(count(&other), seen);
    }
}

#[test]
fn a_shared_cache_on_a_file_is_overruled_so_reads_and_writes_stay_apart() {
    let scratch = Scratch::new();
    let path = encode(scratch.path.to_str().unwrap());
    let location = Location::url(&format!("file:{path}?cache=shared")).unwrap();
    let db = with_items(Database::builder(location).retry_limit(0));
    let counts = db.read(|conn| {
        let before = integer(conn, COUNT)?;
        write(&db, INSERT)?;
        Result::<_>::Ok((before, integer(conn, COUNT)?))
    });
    assert_eq!((counts.unwrap(), count(&db)), ((0, 0), 1));
}
