//! Ending a worker, and ending its commands.

use std::io::Read;

use rustix::process::{Pid, Signal, kill_process_group};

use crate::support::{Call, Running, Site, UNTIL_GO, assert_has, column, eventually};

on_every_backend!(
    a_signal_drains,
    the_drain_timeout_ends_a_command_and_hands_its_job_back,
    a_forced_cancel_ends_the_command
);

/// It and its child ignore SIGTERM, and live as long as the test's folder.
const STUBBORN: &str =
    "trap '' TERM; while [ -e \"$PWD\" ]; do sleep 0.05; done & touch started; wait";

/// Starts a worker, and gives a wait for the end of it and of every process that it started.
fn start_tracked(work: Call) -> (Running, impl FnOnce()) {
    let (mut reader, writer) = std::io::pipe().unwrap();
    let worker = work.with(|it| it.stdout(writer)).start();
    let all_closed = std::thread::spawn(move || reader.read_to_end(&mut Vec::new()));
    (worker, move || {
        eventually("the whole group is gone", || all_closed.is_finished())
    })
}

fn a_signal_drains(site: &Site) {
    site.outbox("put mail --lines -").input("a\nb\nc\n").ok();
    let script = "job=$(cat); touch $job; until [ -e $job-go ]; do sleep 0.02; done; echo $job";
    for (signal, job, left) in [(Signal::TERM, "a", 2), (Signal::INT, "b", 1)] {
        let worker = site.work("mail --batch 3 --timeout 2m", script).start();
        site.wait_for(job);
        worker.signal(signal);
        eventually("it drains", || worker.stderr().contains("draining"));
        site.write(&format!("{job}-go"), "");
        assert_eq!(worker.exits(0).stdout(), format!("{job}\n"));
        assert_eq!(site.stats()["available"], left);
        assert!(site.jobs().iter().all(|job| job["attempts"] == 0));
    }
}

fn the_drain_timeout_ends_a_command_and_hands_its_job_back(site: &Site) {
    site.put("mail hello");
    let work = site.work(
        "mail --timeout 1h --drain-timeout 100ms",
        crate::support::UNTIL_GO,
    );
    let (worker, wait_for_all) = start_tracked(work);
    site.wait_for("started");
    worker.signal(Signal::TERM);
    assert_has(&worker.exits(1).stderr(), "the worker was stopped");
    wait_for_all();
    assert_eq!(site.dead_letters().len(), 0);
    assert!(site.jobs()[0]["last_error"].is_null());
}

fn a_forced_cancel_ends_the_command(site: &Site) {
    let id = site.put("mail hello");
    let script = "touch started; while [ -e \"$PWD\" ]; do sleep 0.05; done";
    let worker = site
        .work("mail --until-empty --lease 3s --timeout 1h", script)
        .start();
    site.wait_for("started");
    assert_has(&site.outbox("cancel").arg(&id).fails(1), "--force");
    assert_has(&site.outbox("run-now").arg(&id).fails(1), "running");
    assert!(site.jobs()[0]["lease_ends_at"].is_string());
    site.outbox("cancel --force").arg(&id).ok();
    assert_has(&worker.exits(0).stderr(), "lost=1");
}

#[test]
fn a_second_signal_kills_the_commands() {
    let site = Site::sqlite().migrated();
    site.put("mail hello");
    let due_at = column(&site.jobs(), "due_at");
    let (worker, all_gone) = start_tracked(site.work("mail --timeout 1h", STUBBORN));
    site.wait_for("started");
    worker.signal(Signal::INT);
    eventually("it drains", || worker.stderr().contains("draining"));
    worker.signal(Signal::TERM);
    assert_has(&worker.exits(1).stderr(), "the worker was stopped");
    all_gone();
    site.assert_unharmed(1);
    assert_eq!(column(&site.jobs(), "due_at"), due_at);
}

#[test]
fn a_hangup_does_not_count_as_the_first_signal() {
    let site = Site::sqlite().migrated();
    site.put("mail hello");
    let worker = site.work("mail --timeout 1h", UNTIL_GO).start();
    site.wait_for("started");
    worker.signal(Signal::HUP);
    eventually("it drains", || worker.stderr().contains("draining"));
    worker.signal(Signal::TERM);
    eventually("it hears", || worker.stderr().contains("a second signal"));
    site.write("go", "");
    worker.exits(0);
    site.assert_unharmed(0);
}

#[test]
fn a_signal_to_the_worker_and_its_command_costs_no_attempt() {
    let site = Site::sqlite().migrated();
    site.put("mail hello");
    for trap in ["", "trap 'exit 143' TERM;"] {
        std::fs::remove_file(site.path("started")).ok();
        let script = format!("{trap} echo $$ > pid; {UNTIL_GO}");
        let worker = site.work("mail --max-attempts 1", &script).start();
        site.wait_for("started");
        let command = Pid::from_raw(site.read("pid").trim().parse().unwrap()).unwrap();
        worker.signal(Signal::TERM);
        eventually("it drains", || worker.stderr().contains("draining"));
        kill_process_group(command, Signal::TERM).unwrap();
        worker.exits(0);
        site.assert_unharmed(1);
    }
}

#[test]
fn a_failure_in_a_drain_and_a_signal_outside_one_both_count() {
    let site = Site::sqlite().migrated();
    site.put("mail hello");
    site.work("mail --once --max-attempts 1", "kill $$").ok();
    site.put("mail hello");
    let script = format!("{UNTIL_GO}; exit 3");
    let worker = site.work("mail --max-attempts 1", &script).start();
    site.wait_for("started");
    worker.signal(Signal::TERM);
    eventually("it drains", || worker.stderr().contains("draining"));
    site.write("go", "");
    worker.exits(0);
    assert_eq!(
        column(&site.dead_letters(), "reason"),
        [
            "the command ended with exit status: 3",
            "the command ended with signal: 15 (SIGTERM)"
        ]
    );
}

#[test]
fn a_timeout_ends_the_process_group() {
    let site = Site::sqlite().migrated();
    site.put("mail hello");
    let work = site.work("mail --once --timeout 1s --max-attempts 1", STUBBORN);
    let (worker, all_gone) = start_tracked(work);
    worker.exits(0);
    all_gone();
    assert_has(
        &column(&site.dead_letters(), "reason")[0],
        "timed out after 1s",
    );
}

#[test]
fn a_command_outlives_its_killed_worker_with_the_whole_payload() {
    let site = Site::sqlite().migrated();
    site.outbox("put mail --file -")
        .input(vec![0; 1_000_000])
        .ok();
    let script = "kill -9 $PPID; wc -c > size.part; mv size.part size";
    let _worker = site.work("mail", script).start();
    site.wait_for("size");
    assert_eq!(site.read("size").trim(), "1000000");
}
