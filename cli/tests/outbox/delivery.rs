//! Several `work` processes on one queue.

use std::collections::BTreeMap;
use std::fs;

use rustix::process::Signal;

use crate::support::{Running, Site, eventually, sized};

on_every_backend!(
    four_workers_deliver_every_event_once,
    a_killed_worker_loses_nothing,
    another_version_stays_pending,
    an_ordering_key_holds_across_workers,
);

/// Puts lines of many sizes and scripts, some larger than a pipe, and gives them by job id.
fn put_events(site: &Site) -> BTreeMap<String, Vec<u8>> {
    let mut random = fastrand::Rng::with_seed(7);
    let pieces = [
        "{\"a\":", "\\n", "é", "漢字", "🦀", " ", "\t", "\0", "$(x)", "'", "%s",
    ];
    let events: Vec<String> = (0..sized(60, 313))
        .map(|number| {
            let length = if number % 20 == 0 {
                50_000
            } else {
                random.usize(..3000)
            };
            let text: String = (0..length)
                .map(|_| pieces[random.usize(..pieces.len())])
                .collect();
            format!("{number}{text}")
        })
        .collect();
    site.write("events", events.join("\n"));
    fs::create_dir(site.path("out")).unwrap();
    let ids = site.put("webhook --lines events");
    assert_eq!(ids.lines().count(), events.len());
    ids.lines()
        .map(String::from)
        .zip(events.into_iter().map(Vec::from))
        .collect()
}

/// Each worker waits in its first job until `go` exists, so all four are known to share the work.
fn start_four(site: &Site, flags: &str) -> Vec<Running> {
    let start = |worker| {
        let script = format!(
            "touch started-{worker}; until [ -e go ] || [ ! -e events ]; do sleep 0.02; done
             cat > out/$OUTBOX_JOB_ID && echo $OUTBOX_JOB_ID >> log"
        );
        site.work(
            &format!("webhook --until-empty --timeout 5m {flags}"),
            &script,
        )
        .start()
    };
    let workers = (0..4).map(start).collect();
    (0..4).for_each(|worker| site.wait_for(&format!("started-{worker}")));
    workers
}

#[track_caller]
fn assert_delivered(site: &Site, events: &BTreeMap<String, Vec<u8>>) {
    assert!(site.files("out") == *events, "the bytes differ");
    let stats = site.stats();
    assert_eq!([&stats["total"], &stats["dead"]], [0, 0]);
}

fn four_workers_deliver_every_event_once(site: &Site) {
    let events = put_events(site);
    let workers = start_four(site, "");
    assert_eq!(site.stats()["processing"], 4);
    site.write("go", "");
    workers.into_iter().for_each(|worker| drop(worker.exits(0)));

    assert_delivered(site, &events);
    let mut log: Vec<_> = site.read("log").lines().map(String::from).collect();
    log.sort();
    assert_eq!(log, events.into_keys().collect::<Vec<_>>());
}

fn a_killed_worker_loses_nothing(site: &Site) {
    let events = put_events(site);
    // The victim finishes ten jobs, and dies in the eleventh with more reserved.
    let script = "if [ $(ls out | wc -l) -lt 10 ]; then cat > out/$OUTBOX_JOB_ID
        else touch midway; while kill -0 $PPID; do sleep 0.02; done; fi";
    let mut victim = site
        .work("webhook --batch 4 --lease 1s --timeout 5m", script)
        .start();
    site.wait_for("midway");
    let others = start_four(site, "--batch 4");
    victim.signal(Signal::KILL);
    eventually("the victim is gone", || !victim.is_alive());
    site.write("go", "");
    others.into_iter().for_each(|worker| drop(worker.exits(0)));
    assert_delivered(site, &events);
}

fn another_version_stays_pending(site: &Site) {
    let newer = site.put("webhook new --schema-version 2");
    site.put("webhook old");
    assert_eq!(site.work("webhook --until-empty", "cat").ok(), "old");
    let [job] = &site.jobs()[..] else {
        panic!("one job should be left")
    };
    assert_eq!([&job["id"], &job["state"]], [&*newer, "available"]);
    assert_eq!(job["attempts"], 0);
    assert_eq!(
        site.work("webhook --once --schema-version 2", "cat").ok(),
        "new"
    );
}

fn an_ordering_key_holds_across_workers(site: &Site) {
    let lines = crate::support::numbers(20);
    site.outbox("put step --lines - --ordering-key k")
        .input(&lines)
        .ok();
    let script = "[ $OUTBOX_ATTEMPT = 2 ] && echo $(cat) >> log";
    let start = || {
        site.work("step --until-empty --concurrency 2 --backoff 1ms", script)
            .start()
    };
    for worker in [start(), start()] {
        worker.exits(0);
    }
    assert_eq!(site.read("log"), lines);
}
