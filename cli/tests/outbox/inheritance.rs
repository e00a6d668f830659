//! What a worker inherits from the process that starts it: signal settings, children, and the
//! duties of PID 1. These tests use GNU `env` and Linux's /proc.

use std::fs;

use rustix::process::Signal;

use crate::support::{Site, UNTIL_GO, assert_has, column, eventually, numbers};

/// The ids of the children of `parent`, zombies included.
fn children(parent: u32) -> Vec<u32> {
    let child = |entry: fs::DirEntry| {
        let stat = fs::read_to_string(entry.path().join("stat")).ok()?;
        let (pid, rest) = (stat.split_once(' ')?.0, stat.rsplit_once(") ")?.1);
        (rest.split(' ').nth(1)? == parent.to_string()).then_some(pid.parse().ok()?)
    };
    let processes = fs::read_dir("/proc").unwrap().flatten();
    processes.filter_map(child).collect()
}

#[test]
fn exit_statuses_arrive_whatever_is_ignored_or_blocked() {
    for setting in ["--ignore-signal=CHLD", "--block-signal"] {
        let site = Site::sqlite().migrated();
        site.outbox("put run --lines -").input("0\n3\n0\n").ok();
        let words = "work run --once --max-attempts 1 -- sh -c";
        let work = site.through(&["env", setting], words);
        work.arg("exit $(cat)").ok();
        let reasons = column(&site.dead_letters(), "reason");
        assert_eq!(reasons, ["the command ended with exit status: 3"]);
        assert_eq!(site.stats()["total"], 0);
    }
}

#[test]
fn commands_start_with_no_signal_blocked() {
    let site = Site::sqlite().migrated();
    site.put("mail");
    let words = "work mail --once -- grep SigBlk /proc/self/status";
    let mask = site.through(&["env", "--block-signal"], words).ok();
    assert_has(&mask, "0000000000000000");
}

#[test]
fn every_ending_signal_drains_even_if_it_was_blocked() {
    for signal in [Signal::HUP, Signal::QUIT, Signal::INT, Signal::TERM] {
        let site = Site::sqlite().migrated();
        site.outbox("put mail --lines -").input(numbers(3)).ok();
        let launcher = ["env", "--default-signal", "--block-signal"];
        let work = site.through(&launcher, "work mail --batch 3 --timeout 1h -- sh -c");
        let worker = work.arg(UNTIL_GO).start();
        site.wait_for("started");
        worker.signal(signal);
        eventually("it drains", || worker.stderr().contains("draining"));
        // It is never the second signal.
        worker.signal(Signal::HUP);
        site.write("go", "");
        worker.exits(0);
        site.assert_unharmed(2);
    }
}

#[test]
fn an_ignored_hangup_stays_ignored_for_the_worker_and_its_commands() {
    let site = Site::sqlite().migrated();
    site.outbox("put mail --lines -").input(numbers(3)).ok();
    let work = site.through(&["nohup"], "work mail --once --max-attempts 1 -- sh -c");
    work.arg("kill -HUP $PPID $$").ok();
    site.assert_unharmed(0);
}

#[test]
fn a_child_that_is_no_command_leaves_no_zombie() {
    let site = Site::sqlite().migrated();
    let script = format!(r#"({UNTIL_GO}) & exec "$@""#);
    let work = site.through(&["sh", "-c", &script, "sh"], "work mail -- echo ready");
    let worker = work.start();
    site.put("mail");
    eventually("it works", || worker.stdout() == "ready\n");
    assert!(!children(worker.child.id()).is_empty());
    site.write("go", "");
    eventually("it is collected", || children(worker.child.id()).is_empty());
}

#[test]
fn pid_1_collects_orphans_and_loses_no_exit_status() {
    let launcher = ["unshare", "--map-root-user", "--pid", "--kill-child"];
    let site = Site::sqlite().migrated();
    if !site.can_launch(&launcher, "the PID 1 test") {
        return;
    }
    site.outbox("put run --lines -")
        .input("0\n3\n".repeat(50))
        .ok();
    let words = "work run --concurrency 8 --max-attempts 1 -- sh -c";
    let script = "(true &); (exit 9 &); exit $(cat)";
    let unshare = site.through(&launcher, words).arg(script).start();
    eventually("all have run", || site.stats()["total"] == 0);

    let reasons = column(&site.dead_letters(), "reason");
    assert_eq!(reasons, ["the command ended with exit status: 3"; 50]);
    let worker = children(unshare.child.id())[0];
    eventually("no zombie is left", || children(worker).is_empty());
}
