//! `outbox put`

use std::io;

use anyhow::{Context, Result};
use storage_core::{AnyStore, NewJob, Outbox, Owner, Receipt, StoreExt, Transactor};

use super::flags::Options;
use crate::input::{Lines, Payload, Source, Spool};
use crate::output::{self, Output, json, progress};

/// The most that one call to the store takes of `--lines`, which bounds memory.
const CHUNK_JOBS: usize = 1000;
const CHUNK_BYTES: usize = 1 << 20;

/// Put a job, or one for each line of a file, and print the ids
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  outbox put email.send '{\"to\":\"ada@example.com\"}'
  outbox put report.build --file request.json --delay 5m --key report-2030-01
  seq 1000 | outbox put thumbnail.make --lines - --priority low")]
pub(crate) struct Put {
    /// The job's name, which a worker asks for
    name: String,

    #[command(flatten)]
    payload: Payload,

    /// Make a job of each non-blank line of FILE, all or none; `-` is standard input
    #[arg(long, value_name = "FILE", value_hint = clap::ValueHint::FilePath)]
    #[arg(conflicts_with_all = ["one_payload", "key"])]
    lines: Option<Source>,

    /// Put it once: a repeat with this key prints the first job's id
    #[arg(long)]
    key: Option<String>,

    /// Label it with a tenant or a subscriber, for filters
    #[arg(long)]
    group: Option<String>,

    #[command(flatten)]
    options: Options,

    /// Print {"id","created"} for each job
    #[arg(long)]
    json: bool,
}

impl Put {
    pub(super) fn run(self, store: &AnyStore) -> Result<()> {
        // A bad flag should not have to wait for the end of a pipe.
        storage_core::backend::CheckedJob::new(self.job(Vec::new()))?;
        if let Some(source) = &self.lines {
            return self.put_lines(store, source);
        }
        if !self.payload.is_given() && is_piped_to() {
            output::note("note: the payload is empty; to read standard input, give `--file -`");
        }
        let receipt = store.put(self.job(self.payload.read()?))?;
        print_receipt(receipt, self.json)
    }

    fn job(&self, payload: Vec<u8>) -> NewJob {
        let options = &self.options;
        let mut job = NewJob::new((&self.name, options.schema_version), payload)
            .priority(options.priority)
            .due(options.due());
        job = self.key.iter().fold(job, NewJob::unique_key);
        job = self.group.iter().fold(job, NewJob::group);
        job = options.ordering_key.iter().fold(job, NewJob::ordering_key);
        for (name, value) in &options.headers {
            job = job.header(name, value);
        }
        job
    }

    /// All input is read before the transaction, and all output written after it, so that neither a
    /// slow writer nor a slow reader holds the write lock.
    fn put_lines(&self, store: &AnyStore, source: &Source) -> Result<()> {
        let payloads = spool_lines(source)?;
        if payloads.len() == 0 {
            output::note(format!("note: {source} has no lines, so nothing was put"));
            return Ok(());
        }
        let bar = progress::start("putting", Some(payloads.len()));
        let mut payloads = payloads.replay()?;
        let printout = store.write_as(Owner::Call, |tx| {
            let mut printout = Spool::new();
            loop {
                let jobs = self.next_chunk(&mut payloads)?;
                if jobs.is_empty() {
                    return printout.replay();
                }
                let receipts = tx.put_all(jobs)?;
                bar.inc(receipts.len() as u64);
                for receipt in receipts {
                    printout.push(receipt_line(receipt, self.json)?.as_bytes())?;
                }
            }
        })?;
        drop(bar);
        Output::with(|out| printout.into_iter().try_for_each(|line| out.bytes(&line?)))
            .context(COMMITTED)
    }

    fn next_chunk(&self, payloads: impl Iterator<Item = Result<Vec<u8>>>) -> Result<Vec<NewJob>> {
        let (mut jobs, mut bytes) = (Vec::new(), 0);
        let headers = self.options.headers.iter();
        let header_bytes: usize = headers.map(|(name, value)| name.len() + value.len()).sum();
        for payload in payloads.take(CHUNK_JOBS) {
            let payload = payload?;
            bytes += payload.len() + header_bytes;
            jobs.push(self.job(payload));
            if bytes >= CHUNK_BYTES {
                break;
            }
        }
        Ok(jobs)
    }
}

/// Without this, a script would put everything again.
const COMMITTED: &str = "the put is committed, but its result was not printed";

fn spool_lines(source: &Source) -> Result<Spool> {
    let (mut lines, mut spool) = (Lines::open(source)?, Spool::new());
    let bar = (!source.is_terminal()).then(|| progress::start("reading line", None));
    while let Some(line) = lines.read()? {
        spool.push(line)?;
        bar.iter().for_each(|bar| bar.inc(1));
    }
    Ok(spool)
}

#[cfg(unix)]
fn is_piped_to() -> bool {
    use rustix::fs::FileType;

    rustix::fs::fstat(io::stdin()).is_ok_and(|stdin| {
        let kind = FileType::from_raw_mode(stdin.st_mode);
        matches!(kind, FileType::Fifo | FileType::RegularFile)
    })
}

#[cfg(windows)]
fn is_piped_to() -> bool {
    !io::IsTerminal::is_terminal(&io::stdin())
}

fn receipt_line(receipt: Receipt, as_json: bool) -> Result<String> {
    Ok(if as_json {
        serde_json::to_string(&json::Receipt::from(receipt))? + "\n"
    } else {
        format!("{}\n", receipt.id)
    })
}

pub(super) fn print_receipt(receipt: Receipt, as_json: bool) -> Result<()> {
    if !receipt.created && !as_json {
        output::note("note: this was put before, so nothing new was stored");
    }
    Output::with(|out| out.bytes(receipt_line(receipt, as_json)?.as_bytes())).context(COMMITTED)
}
