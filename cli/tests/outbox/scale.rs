//! Memory does not grow with the number of jobs. Only Linux tells a running process's peak.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use crate::support::{Call, Site, sized};

const MOST_KIB: u64 = 64 << 10;

/// Counts the lines that `call` prints. It waits for this reader, and so is there to be measured.
fn lines_and_peak_kib(call: Call) -> (usize, u64) {
    let mut running = call.with(|it| it.stdout(Stdio::piped())).start();
    let status = format!("/proc/{}/status", running.child.id());
    let peak_so_far = || {
        let status = std::fs::read_to_string(&status).ok()?;
        let line = status
            .lines()
            .find_map(|line| line.strip_prefix("VmHWM:"))?;
        line.trim_end_matches("kB").trim().parse().ok()
    };
    let mut stdout = BufReader::new(running.child.stdout.take().unwrap());
    let (mut lines, mut peak) = (0, None);
    while stdout.skip_until(b'\n').unwrap() > 0 {
        if lines % 500 == 0 {
            peak = peak.max(peak_so_far());
        }
        lines += 1;
    }
    running.exits(0);
    (lines, peak.expect("the command was never measured"))
}

fn put_and_list_stay_under_64_mib(site: &Site) {
    // Either way, the payloads alone are past the bound.
    let (jobs, bytes) = sized((10_000, 7000), (1_000_000, 100));
    site.write("lines", format!("{}\n", "x".repeat(bytes)).repeat(jobs));
    for (command, expected) in [
        ("put bulk --lines lines", jobs),
        ("list --all --json", jobs),
        ("list --all", jobs + jobs / 1000),
    ] {
        let (lines, peak) = lines_and_peak_kib(site.outbox(command));
        println!("{command}: {jobs} jobs, peak {peak} KiB");
        assert_eq!(lines, expected, "{command}");
        assert!(peak < MOST_KIB, "`{command}` took {peak} KiB");
    }
}

fn large_jobs_behind_small_ones_are_listed_in_little_memory(site: &Site) {
    let large = format!("{}\n", "x".repeat(1 << 20));
    site.write(
        "lines",
        "x\n".repeat(5000) + &large.repeat(80) + &"x\n".repeat(400),
    );
    site.outbox("put bulk --lines lines").start().exits(0);
    let (lines, peak) = lines_and_peak_kib(site.outbox("list --all --json"));
    assert_eq!(lines, 5480);
    assert!(peak < MOST_KIB, "it took {peak} KiB");
}

on_every_backend!(
    put_and_list_stay_under_64_mib,
    large_jobs_behind_small_ones_are_listed_in_little_memory,
);
