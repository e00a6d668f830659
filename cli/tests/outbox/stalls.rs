//! A worker whose output nobody reads, or reads slowly.

use std::io::Read;
use std::time::Duration;

use rustix::process::Signal;

use crate::support::{Site, UNTIL_GO, assert_has, column, eventually, numbers};

#[test]
fn outcomes_and_timeouts_go_on_past_a_stalled_standard_error() {
    let site = Site::sqlite().migrated();
    let flood = "head -c 3000000 /dev/zero >&2";
    let scripts = format!("{flood}\n{flood}; printf end >&2; exit 3\n");
    site.outbox("put run --lines -").input(scripts).ok();
    site.put("hang");
    let works = [
        site.work("run --max-attempts 1", "sh"),
        site.work("hang --max-attempts 1 --timeout 1s", "yes >&2"),
    ];
    for (work, jobs_left) in works.into_iter().zip([1, 0]) {
        let (_unread, stderr) = std::io::pipe().unwrap();
        let worker = work.with(|it| it.stderr(stderr)).start();
        eventually("its jobs end", || site.jobs().len() == jobs_left);
        worker.signal(Signal::TERM);
        worker.exits(0);
    }
    let reasons = column(&site.dead_letters(), "reason");
    assert_eq!(reasons[0], "the handler timed out after 1s");
    assert!(reasons[1].ends_with("end (exit status: 3)"));
    assert_eq!(reasons.len(), 2);
}

#[test]
fn signals_end_a_worker_whose_standard_error_has_stalled() {
    let site = Site::sqlite().migrated();
    site.put("mail hello");
    let (_unread, stderr) = std::io::pipe().unwrap();
    let script = format!("head -c 3000000 /dev/zero >&2; {UNTIL_GO}");
    let work = site.work("mail --timeout 1h", &script);
    let worker = work.with(|it| it.stderr(stderr)).start();
    site.wait_for("started");
    worker.signal(Signal::INT);
    worker.signal(Signal::TERM);
    worker.exits(1);
    site.assert_unharmed(1);
}

#[test]
fn what_a_stalled_reader_misses_is_bounded_and_counted() {
    const FLOOD: usize = 20_000_000;
    let site = Site::sqlite().migrated();
    site.put("mail hello");
    let (mut reader, stderr) = std::io::pipe().unwrap();
    let script = format!("head -c {FLOOD} /dev/zero >&2; {UNTIL_GO}");
    let work = site.work("mail --once --timeout 1h --log off", &script);
    let worker = work.with(|it| it.stderr(stderr)).start();
    site.wait_for("started");
    let reading = std::thread::spawn(move || std::io::read_to_string(&mut reader).unwrap());
    site.write("go", "");
    worker.exits(0);

    let text = reading.join().unwrap();
    let kept = text.matches('\0').count();
    let counts = text.split(' ').filter_map(|it| it.parse::<usize>().ok());
    assert_eq!(kept + counts.sum::<usize>(), FLOOD);
    assert!(kept < 3 << 20, "{kept} bytes were held");
}

#[test]
fn a_slow_reader_of_standard_error_misses_nothing() {
    let site = Site::sqlite().migrated();
    site.put("mail hello");
    let (mut reader, stderr) = std::io::pipe().unwrap();
    let work = site.work("mail --once --log off", "seq 0 399999 >&2");
    let worker = work.with(|it| it.stderr(stderr)).start();
    let mut text = String::new();
    let mut read_some = || (&mut reader).take(64 << 10).read_to_string(&mut text);
    while read_some().unwrap() > 0 {
        std::thread::sleep(Duration::from_millis(30));
    }
    worker.exits(0);
    assert!(text == numbers(400_000), "{} bytes came", text.len());
}

#[test]
fn a_timeout_behind_a_stalled_standard_output_costs_no_attempt() {
    let site = Site::sqlite().migrated();
    site.put("mail hello");
    let (_unread, stdout) = std::io::pipe().unwrap();
    let work = site.work("mail --timeout 1s --max-attempts 1", "yes");
    let worker = work.with(|it| it.stdout(stdout)).start();
    eventually("it warns", || worker.stderr().contains("keeps its attempt"));
    worker.signal(Signal::TERM);
    assert_has(&worker.exits(0).stderr(), "waiting for its reader");
    site.assert_unharmed(1);
}

#[test]
fn a_reader_of_standard_error_that_comes_after_the_last_job_misses_nothing() {
    let site = Site::sqlite().migrated();
    site.put("mail hello");
    let (reader, stderr) = std::io::pipe().unwrap();
    let work = site.work("mail --once --log off", "seq 0 39999 >&2");
    let worker = work.with(|it| it.stderr(stderr)).start();
    // The job ends only once the reader counts as stalled.
    eventually("the job is done", || site.jobs().is_empty());
    assert!(std::io::read_to_string(reader).unwrap() == numbers(40_000));
    worker.exits(0);
}

#[test]
fn a_slow_reader_of_standard_output_costs_no_attempt() {
    for is_non_blocking in [false, true] {
        let site = Site::sqlite().migrated();
        site.put("mail hello");
        let (mut reader, stdout) = std::io::pipe().unwrap();
        rustix::io::ioctl_fionbio(&stdout, is_non_blocking).unwrap();
        let work = site.work("mail --timeout 1s --max-attempts 1", "yes");
        let worker = work.with(|it| it.stdout(stdout)).start();
        let reading = std::thread::spawn(move || {
            while reader.read(&mut [0; 1024]).unwrap() > 0 {
                std::thread::sleep(Duration::from_millis(20));
            }
        });
        eventually("it warns", || worker.stderr().contains("keeps its attempt"));
        worker.signal(Signal::TERM);
        worker.exits(0);
        reading.join().unwrap();
        site.assert_unharmed(1);
    }
}
