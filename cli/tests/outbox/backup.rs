//! `outbox backup`, and the very commands that docs/sqlite.md gives for a backup and a restore.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use diesel::connection::SimpleConnection;
use diesel::sql_types::Text;
use diesel::{Connection, RunQueryDsl, SqliteConnection};
use storage_core::ErrorKind;
use storage_core::prelude::*;
use storage_sqlite::SqliteStore;
use storage_sqlite::database::{Database, JournalMode};

use crate::support::{Site, assert_has, column, eventually, numbers, sized};

/// Runs the first shell block under `heading`.
fn run_documented(site: &Site, heading: &str) {
    let page = include_str!("../../../docs/sqlite.md");
    let (_, section) = page.split_once(&format!("### {heading}\n")).unwrap();
    let (_, block) = section.split_once("```sh\n").unwrap();
    let (commands, _) = block.split_once("```").unwrap();
    let script = format!("outbox() {{ \"$0\" \"$@\"; }}\n{commands}");
    let shell = site.program(Path::new("sh"), "-c").arg(script);
    shell.arg(env!("CARGO_BIN_EXE_outbox")).ok();
}

fn connect(site: &Site, name: &str) -> SqliteConnection {
    SqliteConnection::establish(site.path(name).to_str().unwrap()).unwrap()
}

fn ask(site: &Site, name: &str, query: &str) -> String {
    let query = diesel::dsl::sql::<Text>(query);
    query.get_result(&mut connect(site, name)).unwrap()
}

/// `app.db`, with an outbox and a table of the application's, in each journal mode.
fn shops() -> [(Site, &'static str); 2] {
    [("", "wal"), ("--keep-journal-mode", "delete")].map(|(flag, mode)| {
        let mut site = Site::sqlite();
        site.target = "app.db".into();
        site.outbox("migrate").words(flag).ok();
        let orders = "CREATE TABLE orders (item); INSERT INTO orders VALUES ('tea')";
        connect(&site, "app.db").batch_execute(orders).unwrap();
        (site, mode)
    })
}

#[track_caller]
fn assert_sound(site: &Site, name: &str, mode: &str) {
    assert_eq!(ask(site, name, "PRAGMA integrity_check"), "ok");
    assert_eq!(ask(site, name, "PRAGMA journal_mode"), mode);
    assert_eq!(
        ask(site, name, "SELECT group_concat(item) FROM orders"),
        "tea"
    );
}

/// Sets its flag when dropped, so that a failed assertion ends the producer too.
struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

#[test]
fn beside_a_producer_every_backup_works_and_holds_every_earlier_put() {
    for (site, mode) in shops() {
        let (acknowledged, is_over) = (Mutex::new(BTreeSet::new()), AtomicBool::new(false));
        std::thread::scope(|scope| {
            let _stop = Stop(&is_over);
            scope.spawn(|| {
                while !is_over.load(SeqCst) {
                    let id = site.put("mail hello");
                    acknowledged.lock().unwrap().insert(id);
                }
            });
            for round in 0..sized(10, 240) {
                eventually("a job is put", || {
                    acknowledged.lock().unwrap().len() > round
                });
                let earlier = acknowledged.lock().unwrap().clone();
                run_documented(&site, "Backing up a live file");
                assert_sound(&site, "backup.db", mode);
                let copied = site.outbox("--db backup.db list --all --json").objects();
                assert!(earlier.is_subset(&BTreeSet::from_iter(column(&copied, "id"))));
                fs::remove_file(site.path("backup.db")).unwrap();
            }
        });
    }
}

/// Leaves the `-wal`, or the hot `-journal`, of a process that was killed while it wrote.
fn crash(site: &Site, mode: &str) {
    let (suffix, end) = match mode {
        "wal" => ("-wal", "COMMIT"),
        _ => ("-journal", ""),
    };
    let mut conn = connect(site, "app.db");
    let write = "PRAGMA cache_size = 1; BEGIN; UPDATE orders SET item = 'coffee';
                 UPDATE outbox_jobs SET payload = zeroblob(2000);";
    conn.batch_execute(&format!("{write} {end}")).unwrap();
    let files = ["", suffix].map(|suffix| site.path(&format!("app.db{suffix}")));
    let contents = files.clone().map(|file| fs::read(file).unwrap());
    assert!(contents[1][0] != 0, "the log would not be applied");
    drop(conn);
    for (file, content) in files.iter().zip(contents) {
        fs::write(file, content).unwrap();
    }
}

#[test]
fn a_restore_is_safe_over_a_left_over_wal_and_a_hot_journal() {
    for (site, mode) in shops() {
        let kept = site.put("mail kept");
        run_documented(&site, "Backing up a live file");
        site.outbox("put mail --lines -").input(numbers(500)).ok();
        crash(&site, mode);

        run_documented(&site, "Restoring");
        assert_sound(&site, "app.db", mode);
        assert_eq!(column(&site.jobs(), "id"), [kept]);
    }
}

#[test]
fn a_worker_that_was_missed_stops_and_leaves_the_restored_file_alone() {
    for (site, mode) in shops() {
        let kept = site.put("later kept");
        run_documented(&site, "Backing up a live file");
        site.put("mail lost");
        let worker = site.work("mail", "true").start();
        eventually("the job is done", || site.jobs().len() == 1);

        run_documented(&site, "Restoring");
        let new = site.put("later new");
        assert_has(&worker.exits(1).stderr(), "while the database was open");
        assert_sound(&site, "app.db", mode);
        assert_eq!(column(&site.jobs(), "id"), [new, kept]);
    }
}

#[test]
fn a_producer_that_was_missed_stops_and_leaves_the_restored_file_alone() {
    for (site, mode) in shops() {
        let database = Database::builder(site.path("app.db")).journal_mode(JournalMode::Unchanged);
        let store = SqliteStore::builder(database).open().unwrap();
        let (puts, is_over) = (AtomicUsize::new(0), AtomicBool::new(false));
        let (copied, error) = std::thread::scope(|scope| {
            let _stop = Stop(&is_over);
            let producer = scope.spawn(|| {
                while !is_over.load(SeqCst) {
                    match store.put(NewJob::new("mail", "hello")) {
                        Ok(_) => drop(puts.fetch_add(1, SeqCst)),
                        Err(error) if error.kind() == ErrorKind::Misuse => return Some(error),
                        // The put during which the files moved can fail in other ways.
                        Err(_) => {}
                    }
                }
                None
            });
            eventually("a job is put", || puts.load(SeqCst) > 0);
            run_documented(&site, "Backing up a live file");
            let copied = site.outbox("--db backup.db list --all --json").objects();
            eventually("more are put", || puts.load(SeqCst) > copied.len());

            run_documented(&site, "Restoring");
            eventually("the producer stops", || producer.is_finished());
            (copied, producer.join().unwrap().unwrap())
        });
        drop(store);
        assert_has(&error.to_string(), "while the database was open");
        assert_sound(&site, "app.db", mode);
        assert_eq!(column(&site.jobs(), "id"), column(&copied, "id"));
    }
}

#[test]
fn it_reports_the_size_and_replaces_no_file() {
    let site = Site::sqlite().migrated();
    let report = site.outbox("backup a.db --json").object();
    let bytes = site.path("a.db").metadata().unwrap().len();
    assert_eq!(report, serde_json::json!({"file": "a.db", "bytes": bytes}));
    assert_has(&site.outbox("backup b.db").ok(), " bytes to b.db");

    connect(&site, "plain.db")
        .batch_execute("CREATE TABLE orders (item)")
        .unwrap();
    site.outbox("--db plain.db backup no-outbox.db").ok();

    let before = site.files("");
    assert_has(&site.outbox("backup a.db").fails(1), "exists");
    assert_has(&site.outbox("backup outbox.db-wal").fails(1), "own files");
    assert_has(&site.outbox("backup -").fails(1), "standard output");
    assert_has(
        &site.outbox("--db none.db backup c.db").fails(1),
        "does not exist",
    );
    assert_eq!(site.files(""), before);
    assert_has(
        &site.outbox("backup --help").ok(),
        "Examples:\n  outbox backup",
    );
}

#[cfg(feature = "postgres")]
#[test]
fn postgres_is_sent_to_pg_dump() {
    let site = Site::sqlite();
    let url = format!("postgres:///shop?host={}", site.path("no-server").display());
    let refusal = site.outbox("backup a.db --db").arg(url).fails(1);
    assert_has(&refusal, "pg_dump");
    assert!(site.files("").is_empty());
}
