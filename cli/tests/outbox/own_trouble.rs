//! Trouble that is the worker's own costs no job an attempt. These tests use Linux's devices and
//! limits.

use std::fs::{self, File, Permissions};
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};

use crate::support::{Call, Running, Site, UNTIL_GO, assert_has, column, eventually, numbers};

const WORK: &str = "mail --until-empty --max-attempts 1";

fn site_with_jobs(count: usize) -> Site {
    let site = Site::sqlite().migrated();
    site.outbox("put mail --lines -").input(numbers(count)).ok();
    site
}

fn full_device() -> File {
    File::options().write(true).open("/dev/full").unwrap()
}

#[test]
fn a_broken_standard_output_ends_the_worker() {
    let site = site_with_jobs(5);
    let closed_pipe = std::io::pipe().unwrap().1;
    let closed_socket = OwnedFd::from(UnixStream::pair().unwrap().0);
    for (stdout, cause) in [
        (Stdio::from(closed_pipe), "is closed"),
        (closed_socket.into(), "is closed"),
        (full_device().into(), "No space left"),
        (File::open("/dev/null").unwrap().into(), "not open for"),
    ] {
        let work = site.work(WORK, "yes");
        assert_has(&work.with(|it| it.stdout(stdout)).fails(1), cause);
        site.assert_unharmed(5);
    }
}

#[test]
fn a_bad_job_behind_a_broken_standard_output_lets_the_others_run_after_a_restart() {
    let site = site_with_jobs(3);
    for _ in 0..2 {
        let work = site.work(WORK, "grep -qv 0");
        work.with(|it| it.stdout(full_device())).fails(1);
    }
    site.assert_unharmed(1);
}

#[test]
fn standard_output_at_its_size_limit_ends_the_worker() {
    let site = site_with_jobs(2);
    let launcher = [
        "sh",
        "-c",
        r#"ulimit -c 0; ulimit -f 4000; exec "$@" > out"#,
        "sh",
    ];
    let work = site.through(&launcher, &format!("work {WORK} -- yes"));
    assert_has(&work.fails(1), "ulimit -f");
    site.assert_unharmed(2);
}

#[test]
fn standard_output_on_a_full_disk_ends_the_worker() {
    let site = site_with_jobs(2);
    fs::create_dir(site.path("disk")).unwrap();
    let mount = "mount -t tmpfs -o size=64k none disk";
    let script = format!(r#"{mount} && exec "$@" > disk/out"#);
    let launcher = ["unshare", "-r", "--mount", "sh", "-c", &script, "sh"];
    if !site.can_launch(&launcher, "the full disk test") {
        return;
    }
    let work = site.through(&launcher, &format!("work {WORK} -- yes"));
    assert_has(&work.fails(1), "full disk");
    site.assert_unharmed(2);

    let work = site.through(&launcher, &format!("work {WORK} -- false"));
    work.ok();
    assert_eq!(site.dead_letters().len(), 2);
}

#[test]
fn a_full_standard_error_harms_nothing() {
    let site = site_with_jobs(2);
    let work = site.work(WORK, "seq 100000 >&2");
    work.with(|it| it.stderr(full_device())).ok();
    site.assert_unharmed(0);
}

#[test]
fn a_broken_pipe_of_the_commands_own_counts() {
    let site = site_with_jobs(1);
    let (_reader, stdout) = std::io::pipe().unwrap();
    let work = site.work(WORK, "kill -PIPE $$");
    work.with(|it| it.stdout(stdout)).ok();
    assert_has(&column(&site.dead_letters(), "reason")[0], "SIGPIPE");
}

#[test]
fn a_program_that_goes_away_ends_the_worker() {
    for change in ["rm", "chmod -x"] {
        let site = site_with_jobs(3);
        site.write("text", format!("#!/bin/sh\n{change} run\n"));
        // A file that this process had open for writing could be busy in another test's child.
        let install = site.program("install".as_ref(), "text run");
        install.ok();
        let work = site.outbox(&format!("work {WORK} -- ./run"));
        assert_has(&work.fails(1), "cannot start \"./run\"");
        site.assert_unharmed(2);
    }
}

/// Gives a worker that has finished one job of two, and then found no descriptor for the other.
fn worker_without_descriptors(site: &Site) -> Running {
    let worker = site.work(WORK, UNTIL_GO).start();
    site.wait_for("started");
    limit_descriptors(&worker, Some(3));
    site.write("go", "");
    eventually("it warns", || worker.stderr().contains("keeps its attempt"));
    worker
}

fn limit_descriptors(worker: &Running, current: Option<u64>) {
    let limit = Rlimit {
        current,
        ..getrlimit(Resource::Nofile)
    };
    let worker = Pid::from_child(&worker.child);
    prlimit(Some(worker), Resource::Nofile, limit).unwrap();
}

#[test]
fn a_short_lack_of_descriptors_is_waited_out() {
    let site = site_with_jobs(2);
    let worker = worker_without_descriptors(&site);
    limit_descriptors(&worker, getrlimit(Resource::Nofile).current);
    worker.exits(0);
    site.assert_unharmed(0);
}

#[test]
fn a_lasting_lack_of_descriptors_ends_the_worker() {
    let site = site_with_jobs(2);
    let worker = worker_without_descriptors(&site);
    assert_has(&worker.exits(1).stderr(), "limits on open files");
    site.assert_unharmed(1);
}

#[test]
fn a_lack_of_threads_lets_running_commands_finish_and_hands_back_the_rest() {
    const NOBODY: u32 = 65534;
    let site = Site::sqlite();
    // Root has no limit on processes, so it runs a copy that another user can reach, as that user.
    let as_user = |call: Call| match rustix::process::geteuid().is_root() {
        true => call.with(|it| it.uid(NOBODY).gid(NOBODY)),
        false => call,
    };
    let program = site.path("outbox");
    let mut install = Command::new("install");
    install.arg(env!("CARGO_BIN_EXE_outbox")).arg(&program);
    assert!(install.status().unwrap().success());
    fs::set_permissions(site.path(""), Permissions::from_mode(0o777)).unwrap();
    let outbox = |words| as_user(site.program(&program, words));

    outbox("migrate").ok();
    outbox("put mail first").ok();
    let work = outbox("work mail --concurrency 2 --timeout 1h -- sh -c");
    let worker = work.arg(UNTIL_GO).start();
    site.wait_for("started");
    let limit = format!("--nproc=1 --pid {}", worker.child.id());
    as_user(site.program("prlimit".as_ref(), &limit)).ok();
    outbox("put mail second").ok();
    eventually("it warns", || worker.stderr().contains("a thread cannot"));
    site.write("go", "");
    worker.exits(1);
    site.assert_unharmed(1);
}
