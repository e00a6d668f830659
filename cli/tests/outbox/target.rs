//! What `--db` takes for a database, and what it refuses to take for a file.

use crate::support::{Call, Site, assert_has};

fn on(site: &Site, target: &str, words: &str) -> Call {
    site.outbox(words).with(|it| it.env("OUTBOX_DB", target))
}

#[test]
fn what_was_not_meant_as_a_path_makes_no_file() {
    let site = Site::sqlite();
    let absolute = site.path("app.db").display().to_string();
    for target in [
        "host=localhost dbname=shop",
        "host = localhost",
        "host=/tmp",
        "service=shop",
        "dbname=shop.db",
        "sslmode=require",
        "Data Source=app.db",
        "Server=db;Database=shop",
        "DB_PATH=app.db",
        "user=ada dbname=shop",
        "postgresql+psycopg://db/shop",
        "jdbc:postgresql://db/shop",
        "jdbc:sqlite:app.db",
        "sqlite3:app.db",
        "sqlite:file:app.db",
        "mysql://db/shop",
        "redis://db/0.db",
        "app.db?mode=rwc",
        " app.db",
        "app.db ",
        "./app.db\r",
        "\u{feff}app.db",
        "'app.db'",
        "\"app.db\"",
        " sqlite:app.db",
        "sqlite: app.db",
        "file:app.db\n",
        &format!("{absolute} "),
        &format!("{absolute}?mode=rwc"),
    ] {
        let error = on(&site, target, "migrate").fails(1);
        let has_advice = error.contains("sqlite:") || error.contains("remove it");
        assert!(has_advice, "{target:?} gave {error}");
        assert!(site.files("").is_empty(), "{target:?}");
    }
    for target in ["postgres:/shop", "postgres:shop", "PostgreSQL:"] {
        let advice = match cfg!(feature = "postgres") {
            true => "like postgres://user:password@host:5432/database",
            false => "--features postgres",
        };
        assert_has(&on(&site, target, "migrate").fails(1), advice);
        assert!(site.files("").is_empty(), "{target:?}");
    }
}

#[test]
fn urls_and_odd_names_reach_their_files() {
    for (target, file) in [
        ("file:app.db", "app.db"),
        ("FILE:app.db?mode=rwc", "app.db"),
        ("sqlite:app.db", "app.db"),
        ("sqlite:./app.db%20", "app.db "),
        ("./host=x", "host=x"),
        ("./file:app.db?mode=rwc", "file:app.db?mode=rwc"),
        ("./'app.db'", "'app.db'"),
        ("my app", "my app"),
        ("user=42.db", "user=42.db"),
        ("shard=1", "shard=1"),
        ("queue:emails", "queue:emails"),
        ("jobs-2030-01-31T09:00:00", "jobs-2030-01-31T09:00:00"),
        ("copy-09:30.db", "copy-09:30.db"),
        ("user=ada/outbox", "user=ada/outbox"),
    ] {
        let site = Site::sqlite();
        std::fs::create_dir(site.path("user=ada")).unwrap();
        on(&site, target, "stats").fails(1);
        assert!(!site.path(file).exists(), "{target:?}");
        on(&site, target, "migrate").ok();
        on(&site, target, "put mail hello").ok();
        let stats = on(&site, &format!("./{file}"), "stats --json").object();
        assert_eq!(stats["total"], 1, "{target:?}");
    }
}

#[test]
fn a_malformed_pragma_is_not_quoted() {
    let error = on(&Site::sqlite(), "sqlite:a.db?_pragma=key(sesame", "stats").fails(1);
    assert!(error.contains("name(value)") && !error.contains("sesame"));
}

#[test]
fn an_odd_name_is_accepted_if_the_file_exists_unless_it_is_a_connection_string() {
    let site = Site::sqlite();
    for name in ["'90s.db", "old_pwd=1.db", "Region=eu.db", "a?b=c"] {
        on(&site, &format!("./{name}"), "migrate").ok();
        on(&site, name, "stats").ok();
    }
    on(&site, "./service=shop", "migrate").ok();
    assert_has(&on(&site, "service=shop", "stats").fails(1), "./NAME");
}

#[test]
fn a_file_that_release_1_named_after_a_url_is_not_passed_over() {
    let site = Site::sqlite();
    on(&site, "./file:app.db", "migrate").ok();
    assert_has(&on(&site, "file:app.db", "migrate").fails(1), "./file:NAME");
    assert!(!site.path("app.db").exists());
}

#[cfg(feature = "postgres")]
#[test]
fn postgres_is_reached_with_a_capital_scheme_or_a_line_ending() {
    let site = Site::postgres().migrated();
    let (scheme, rest) = site.target.split_once(':').unwrap();
    let target = format!("{}:{rest}\r", scheme.to_uppercase());
    on(&site, &target, "put mail hello").ok();
    assert_eq!(site.stats()["total"], 1);
}
