//! `migrate`, choosing a database, and files that are not an outbox.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use diesel::connection::SimpleConnection;
use diesel::{Connection, SqliteConnection};

use crate::support::{Site, UNKNOWN_ID, assert_has};

on_every_backend!(
    a_repeat_keeps_the_jobs,
    prefixes_are_separate_outboxes,
    an_upgrade_is_printed_from_any_format,
    the_flags_for_a_pooler_are_taken,
);

fn an_upgrade_is_printed_from_any_format(site: &Site) {
    let print = |words: &str| site.outbox("migrate --print").words(words);
    let (all, upgrade) = (print("").ok(), print("--from 1").ok());
    assert!(all.ends_with(&upgrade) && !upgrade.contains("VALUES (1, 1)"));
    assert_has(&upgrade, "VALUES (2, 1)");
    assert_eq!(
        [print("--from 0").ok(), print("--from 2").ok()],
        [all, String::new()]
    );
    assert_has(&print("--from 3").fails(1), "no format 3");
    assert_has(&site.outbox("migrate --from 1").fails(2), "--print");
}

fn the_flags_for_a_pooler_are_taken(site: &Site) {
    site.put("mail hello --no-notifications --call-timeout 1m");
    let work = site.outbox("work mail --until-empty -- cat");
    assert_eq!(
        work.with(|it| it.env("OUTBOX_NO_NOTIFICATIONS", "1")).ok(),
        "hello"
    );
}

fn a_repeat_keeps_the_jobs(site: &Site) {
    site.put("mail hello");
    assert_eq!(site.outbox("migrate").ok(), "the outbox is up to date\n");
    assert_eq!(site.stats()["total"], 1);
}

fn prefixes_are_separate_outboxes(site: &Site) {
    assert_has(
        &site.outbox("stats --prefix other_").fails(1),
        "outbox migrate",
    );
    assert_has(
        &site.outbox("--prefix other_ migrate --print").ok(),
        "other_jobs",
    );
    site.outbox("--prefix other_ migrate").ok();
    site.put("--prefix other_ mail hello");
    assert_eq!(site.stats()["total"], 0);
    let other = site
        .outbox("stats --json")
        .with(|it| it.env("OUTBOX_PREFIX", "other_"));
    assert_eq!(other.object()["total"], 1);
    assert_has(&site.outbox("--prefix Bad; stats").fails(2), "must match");
}

/// Every command that needs an outbox.
fn commands() -> Vec<String> {
    let plain = [
        "put mail hello",
        "put mail --lines -",
        "fanout topic hello --id 1 --targets -",
        "work mail -- true",
        "stats",
        "stats --watch",
        "list",
        "pause mail",
        "resume mail",
        "prune --older-than 1d",
        "dead list",
        "dead replay --all",
        "dead purge --all --yes",
    ];
    let by_id = ["show", "cancel", "run-now", "dead show"].map(|it| format!("{it} {UNKNOWN_ID}"));
    plain.map(String::from).into_iter().chain(by_id).collect()
}

/// Standard input stays open, so a command that waited for it would not end.
#[track_caller]
fn assert_all_refuse(site: &Site, causes: &[&str], call: impl Fn(&str) -> crate::support::Call) {
    let before = site.files("");
    for command in commands() {
        let error = call(&command)
            .with(|it| it.stdin(std::process::Stdio::piped()))
            .fails(1);
        causes.iter().for_each(|cause| assert_has(&error, cause));
        assert!(site.files("") == before, "`{command}` changed the folder");
    }
}

fn run_sql(site: &Site, sql: &str) {
    let mut conn = SqliteConnection::establish(site.path("outbox.db").to_str().unwrap()).unwrap();
    conn.batch_execute(sql).unwrap();
}

fn is_wal(site: &Site) -> bool {
    site.files("")["outbox.db"][18] == 2
}

#[test]
fn a_missing_file_is_not_created() {
    let site = Site::sqlite();
    assert_all_refuse(&site, &["does not exist", "outbox migrate"], |it| {
        site.outbox(it)
    });
    let error = site.outbox("--db no/folder.db migrate").fails(1);
    assert_has(&error, "folder does not exist");
}

#[test]
fn an_unmigrated_file_is_left_alone() {
    let site = Site::sqlite();
    site.write("outbox.db", "");
    assert_all_refuse(&site, &["not migrated", "outbox migrate"], |it| {
        site.outbox(it)
    });
    run_sql(&site, "CREATE TABLE orders (id INTEGER)");
    assert_all_refuse(&site, &["not migrated", "outbox migrate"], |it| {
        site.outbox(it)
    });
}

#[test]
fn a_file_that_is_not_sqlite_is_left_alone() {
    let (site, text) = (Site::sqlite(), "not a database\n".repeat(100));
    site.write("outbox.db", &text);
    assert_all_refuse(&site, &["not a database"], |it| site.outbox(it));
    assert_has(&site.outbox("migrate").fails(1), "not a database");
    assert_eq!(site.read("outbox.db"), text);
}

#[test]
fn a_read_only_file_is_left_alone() {
    const NOBODY: u32 = 65534;
    let site = Site::sqlite().migrated();
    // Root may write anything, so it runs a copy that another user can reach, as that user.
    let is_root = rustix::process::geteuid().is_root();
    let program = site.path("bin/outbox");
    fs::create_dir(site.path("bin")).unwrap();
    let copy = Command::new("cp")
        .arg(env!("CARGO_BIN_EXE_outbox"))
        .arg(&program)
        .status();
    assert!(copy.unwrap().success());
    for (name, mode) in [
        ("", 0o777),
        ("bin", 0o755),
        ("bin/outbox", 0o755),
        ("outbox.db", 0o444),
    ] {
        fs::set_permissions(site.path(name), Permissions::from_mode(mode)).unwrap();
    }

    let call = |words: &str| {
        let call = site.program(&program, words);
        call.with(|it| {
            if is_root {
                it.uid(NOBODY).gid(NOBODY)
            } else {
                it
            }
        })
    };
    assert_all_refuse(&site, &["read-only"], call);
    assert_has(&call("migrate").fails(1), "read-only");
}

#[test]
fn the_printed_sql_makes_a_working_outbox() {
    let site = Site::sqlite();
    let sql = site.outbox("migrate --print").ok();
    assert!(site.files("").is_empty());
    run_sql(&site, &sql);
    site.put("mail hello");
    assert_eq!(site.work("mail --once", "cat").ok(), "hello");
}

#[test]
fn only_migrate_switches_a_file_to_wal() {
    let site = Site::sqlite();
    site.outbox("migrate --keep-journal-mode").ok();
    site.put("mail hello --synchronous normal");
    assert_eq!(site.work("mail --once", "cat").ok(), "hello");
    assert!(!is_wal(&site));
    site.outbox("migrate").ok();
    assert!(is_wal(&site));
}

#[test]
fn the_flag_beats_the_variable_which_beats_the_default() {
    let site = Site::sqlite();
    let migrate = |words: &str| {
        site.outbox(words)
            .with(|it| it.env("OUTBOX_DB", "variable.db"))
    };
    migrate("migrate --db a?b#c.db").ok();
    migrate("--db sqlite://url%20name.db migrate").ok();
    migrate("migrate").ok();
    migrate("migrate")
        .with(|it| it.env_remove("OUTBOX_DB"))
        .ok();
    let names = site
        .files("")
        .into_keys()
        .filter(|name| name.ends_with(".db"));
    assert_eq!(
        names.collect::<Vec<_>>(),
        ["a?b#c.db", "outbox.db", "url name.db", "variable.db"]
    );
}

#[cfg(not(feature = "postgres"))]
#[test]
fn a_postgres_url_names_the_missing_feature() {
    let site = Site::sqlite();
    for scheme in ["postgres", "postgresql"] {
        let error = site
            .outbox(&format!("--db {scheme}:///shop migrate"))
            .fails(1);
        assert_has(&error, "--features postgres");
    }
    assert!(site.files("").is_empty());
}

#[cfg(feature = "postgres")]
#[test]
fn postgres_without_tables_names_the_fix() {
    let site = Site::postgres();
    assert_all_refuse(&site, &["not migrated", "outbox migrate"], |it| {
        site.outbox(it)
    });
}
