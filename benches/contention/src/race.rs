//! One timed run: the same harness starts either library's writers.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};

use crate::{Case, writer};

/// Time enough to tell every writer when to start.
const NOTICE: Duration = Duration::from_millis(100);

/// Times are per transaction, waiting included, in milliseconds.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Figures {
    runs: usize,
    pub(crate) median: f64,
    pub(crate) p95: f64,
    pub(crate) max: f64,
    pub(crate) rate: f64,
}

impl Figures {
    /// Each figure's median over `runs`.
    pub(crate) fn typical(runs: &[Self]) -> Self {
        let median =
            |of: fn(&Self) -> f64| percentile(&mut Vec::from_iter(runs.iter().map(of)), 50);
        Self {
            runs: runs.len(),
            median: median(|run| run.median),
            p95: median(|run| run.p95),
            max: median(|run| run.max),
            rate: median(|run| run.rate),
        }
    }
}

/// As five cells of a Markdown table.
impl std::fmt::Display for Figures {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self {
            runs,
            median,
            p95,
            max,
            rate,
        } = self;
        write!(f, "{runs} | {median:.2} | {p95:.2} | {max:.1} | {rate:.0}")
    }
}

fn percentile(values: &mut [f64], percent: usize) -> f64 {
    values.sort_by(f64::total_cmp);
    values[(values.len() * percent).div_ceil(100) - 1]
}

struct Writer {
    process: Child,
    output: BufReader<ChildStdout>,
}

impl Writer {
    fn line(&mut self) -> Result<String> {
        let mut line = String::new();
        let length = self.output.read_line(&mut line)?;
        ensure!(length > 0, "a writer failed; its message is above");
        Ok(line)
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        // It has exited already, unless the run failed.
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// Runs `case` on a new file in `folder`, with `command` as each writer.
pub(crate) fn run(mut command: Command, case: Case, folder: &Path) -> Result<Figures> {
    let folder = tempfile::tempdir_in(folder)?;
    let file = folder.path().join("contention.db");
    command
        .arg(case.setup.name())
        .arg(&file)
        .arg(case.writes.to_string());
    command.stdin(Stdio::piped()).stdout(Stdio::piped());

    let mut writers = Vec::new();
    for _ in 0..case.processes {
        let started = command.spawn();
        let mut process =
            started.with_context(|| format!("cannot run {:?}", command.get_program()))?;
        let output = BufReader::new(process.stdout.take().context("no pipe from a writer")?);
        writers.push(Writer { process, output });
        // The first sets the file up alone; opening it is not what is timed.
        if let [first] = &mut writers[..] {
            first.line()?;
        }
    }
    for writer in &mut writers[1..] {
        writer.line()?;
    }
    let start = (SystemTime::now() + NOTICE).duration_since(UNIX_EPOCH)?;
    for writer in &mut writers {
        let input = writer
            .process
            .stdin
            .as_mut()
            .context("no pipe to a writer")?;
        input.write_all(format!("{}\n", start.as_nanos()).as_bytes())?;
    }
    let lines: Vec<_> = writers
        .iter_mut()
        .map(Writer::line)
        .collect::<Result<_>>()?;
    writers
        .iter_mut()
        .for_each(|writer| writer.process.stdin = None);
    for writer in &mut writers {
        ensure!(
            writer.process.wait()?.success(),
            "a writer failed at its exit"
        );
    }

    let (rows, expected) = (writer::rows(&file)?, case.processes * case.writes);
    ensure!(
        usize::try_from(rows)? == expected,
        "{rows} rows of {expected} were stored"
    );
    summarise(&lines)
}

fn summarise(lines: &[String]) -> Result<Figures> {
    let (mut first, mut last, mut waits) = (i64::MAX, 0, Vec::new());
    for line in lines {
        let times: Vec<i64> = line
            .split_whitespace()
            .map(str::parse)
            .collect::<Result<_, _>>()?;
        for pair in times.windows(2) {
            (first, last) = (first.min(pair[0]), last.max(pair[1]));
            waits.push((pair[1] - pair[0]) as f64 / 1e6);
        }
    }
    Ok(Figures {
        runs: 1,
        median: percentile(&mut waits, 50),
        p95: percentile(&mut waits, 95),
        max: percentile(&mut waits, 100),
        rate: waits.len() as f64 / ((last - first) as f64 / 1e9),
    })
}
