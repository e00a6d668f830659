//! Upgrading an outbox beside release 1's own command. `scripts/check-upgrade` builds that, and runs
//! these tests.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::Signal;

use crate::support::{Call, Site, eventually, numbers, sized};

const KEYS: usize = 3;
const PARTS: usize = 100;

#[test]
#[ignore = "needs release 1's command"]
fn sqlite_is_upgraded_beside_release_1() {
    let site = Site::sqlite();
    release_1(&site, &site.target, "migrate").ok();
    check_upgrade(&site, &site.target);
}

#[cfg(feature = "postgres")]
#[test]
#[ignore = "needs release 1's command"]
fn postgres_is_upgraded_beside_release_1_in_a_role_that_owns_nothing() {
    let site = Site::postgres();
    release_1(&site, &site.target, "migrate").ok();
    let role = site.role_with_grants();
    check_upgrade(&site, &role.url);
}

fn release_1(site: &Site, target: &str, words: &str) -> Call {
    let program = std::env::var_os("OUTBOX_TEST_RELEASE_1").map(PathBuf::from);
    let program = program.expect("OUTBOX_TEST_RELEASE_1 is not set; run scripts/check-upgrade");
    (site.program(&program, words)).with(|it| it.env("OUTBOX_DB", target))
}

/// Release 1 works and puts as `target` throughout, while today's command migrates.
fn check_upgrade(site: &Site, target: &str) {
    let old = |words: &str| release_1(site, target, words);
    let backlog = sized(2000, 1_000_000);
    old("put backlog --lines -").input(numbers(backlog)).ok();
    site.write("ran", "");
    let ran = || Vec::from_iter(site.read("ran").lines().map(str::to_owned));
    let worker = old("work mail -- sh -c").arg("echo $(cat) >> ran");
    let mut worker = worker.start();

    let stop = AtomicBool::new(false);
    let (puts, longest_put, migration) = thread::scope(|scope| {
        let producer = scope.spawn(|| {
            let (mut puts, mut longest) = (0, Duration::ZERO);
            while !stop.load(SeqCst) {
                // An overdue job and an ordering key are what make a put touch the new tables.
                let options = match puts % (KEYS + 1) {
                    KEYS => "--at 2020-01-01T00:00:00Z".to_owned(),
                    key => format!("--ordering-key {key}"),
                };
                let began = Instant::now();
                old(&format!("put mail {puts} {options}")).ok();
                (puts, longest) = (puts + 1, longest.max(began.elapsed()));
            }
            (puts, longest)
        });
        let migration = scope.spawn(|| {
            let mut has_run = |jobs| {
                assert!(worker.is_alive(), "{}", worker.stderr());
                ran().len() >= jobs
            };
            eventually("release 1 works", || has_run(20));
            let began = Instant::now();
            site.outbox("migrate").ok();
            let (took, before) = (began.elapsed(), ran().len());
            eventually("release 1 still works", || has_run(before + 20));
            took
        });
        let migration = migration.join();
        stop.store(true, SeqCst);
        let (puts, longest) = producer.join().unwrap();
        (puts, longest, migration.unwrap())
    });
    eprintln!(
        "{backlog} jobs: migrated in {migration:.2?}; the longest put took {longest_put:.2?}"
    );

    eventually("every job has run", || ran().len() >= puts);
    worker.signal(Signal::TERM);
    let log = worker.exits(0).stderr();
    assert!(!log.contains("WARN") && !log.contains("ERROR"), "{log}");
    let mut ran = Vec::from_iter(ran().iter().map(|line| line.parse::<usize>().unwrap()));
    for key in 0..KEYS {
        assert!(
            ran.iter()
                .filter(|&number| number % (KEYS + 1) == key)
                .is_sorted()
        );
    }
    ran.sort_unstable();
    assert_eq!(ran, Vec::from_iter(0..puts));

    // Both releases see the same outbox, and today's works in the same role.
    old("put mail last --ordering-key 0").ok();
    for stats in [old("stats --json").object(), site.stats()] {
        assert_eq!(stats["available"], backlog + 1);
    }
    let new = site.outbox("work mail --until-empty -- cat");
    assert_eq!(new.with(|it| it.env("OUTBOX_DB", target)).ok(), "last");
}

#[test]
#[ignore = "needs release 1's command"]
fn sqlite_workflow_outlasts_release_1() {
    check_workflow(&Site::sqlite());
}

#[cfg(feature = "postgres")]
#[test]
#[ignore = "needs release 1's command"]
fn postgres_workflow_outlasts_release_1() {
    check_workflow(&Site::postgres());
}

/// Release 1 finishes, buries and replays members, and knows nothing of their workflow.
fn check_workflow(site: &Site) {
    let old = |words: &str| release_1(site, &site.target, words);
    let part = |n| format!(r#"{{"step":"parts","name":"part","payload":"{n}"}}"#);
    let mut lines = Vec::from_iter((0..PARTS).map(part));
    lines.push(r#"{"step":"zip","name":"zip","payload":"zipped","after":["parts"]}"#.into());
    site.write("export.jsonl", lines.join("\n"));
    site.outbox("migrate").ok();
    site.outbox("workflow put --id export --jobs export.jsonl")
        .ok();

    let zip = old("list --name zip --json").object()["id"].clone();
    old("run-now").arg(zip.as_str().unwrap()).ok();
    let work = "work part --until-empty --max-attempts 1 -- sh -c";
    old(work).arg("test $(cat) != 70").ok();
    let stats = old("stats --json").object();
    assert_eq!(
        [&stats["available"], &stats["blocked"], &stats["dead"]],
        [0, 1, 1]
    );

    let mut worker = site.outbox("work zip -- sh -c").arg("cat > ran").start();
    let state = || site.outbox("workflow show export --json").object()["state"].clone();
    eventually("the death is noticed", || state() == "stuck");

    old("dead replay --all").ok();
    old(work).arg("true").ok();
    eventually("the workflow is done", || state() == "done");
    assert!(worker.is_alive(), "{}", worker.stderr());
    assert_eq!(site.read("ran"), "zipped");
    let shown = site.outbox("workflow show export --json").object();
    assert_eq!(shown["done"], PARTS + 1);
}
