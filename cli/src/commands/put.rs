//! `outbox put`

use std::io;

use anyhow::{Context, Result};
use storage_core::{
    AnyStore, NewJob, OnWaiting, Outbox, Owner, Receipt, StoreExt, Transactor, When,
};

use super::flags::Options;
use super::put_flags::{Coalescing, Expiry};
use crate::input::{Lines, Payload, Source, Spool};
use crate::output::{self, Output, json, progress, text};

/// The most that one call to the store takes of `--lines`, which bounds memory.
const CHUNK_JOBS: usize = 1000;
const CHUNK_BYTES: usize = 1 << 20;

/// Put a job, or one for each line of a file, and print the ids
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  outbox put email.send '{\"to\":\"ada@example.com\"}'
  outbox put report.build --file request.json --delay 5m --key report-2030-01
  outbox put search.reindex doc-7 --coalesce doc-7 --delay 10s --max-wait 1m
  outbox put code.send 493021 --expires-in 5m --drop-expired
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
    #[arg(long, conflicts_with = "coalesce")]
    key: Option<String>,

    /// Label it with a tenant or a subscriber, for filters
    #[arg(long)]
    group: Option<String>,

    #[command(flatten)]
    options: Options,

    #[command(flatten)]
    coalescing: Coalescing,

    #[command(flatten)]
    expiry: Expiry,

    /// Print {"id","created"} for each job, and "coalesced" with --coalesce
    #[arg(long)]
    json: bool,
}

impl Put {
    pub(super) fn run(self, store: &AnyStore) -> Result<()> {
        // A bad flag should not have to wait for the end of a pipe.
        self.check_flags()?;
        if let Some(source) = &self.lines {
            return self.put_lines(store, source);
        }
        if !self.payload.is_given() && is_piped_to() {
            output::note("note: the payload is empty; to read standard input, give `--file -`");
        }
        let receipt = store.put(self.job(self.payload.read()?))?;
        print_receipt(receipt, self.json, self.coalescing.has_key())
    }

    fn check_flags(&self) -> Result<()> {
        self.coalescing.check()?;
        self.expiry.check()?;
        let job = self.job(Vec::new());
        let checked = job.check();
        // The store's message knows no flags.
        if checked.is_err() && job.due(When::NOW).check().is_ok() {
            let (expiry, due) = (self.expiry.flag(), self.options.due_flag());
            return checked.with_context(|| format!("{expiry} does not fit {due}"));
        }
        Ok(checked?)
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
        self.expiry.apply(self.coalescing.apply(job))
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
        let mut coalesced = 0;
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
                    coalesced += u64::from(receipt.coalesced.is_some());
                    let line = receipt_line(receipt, self.json, self.coalescing.has_key())?;
                    printout.push(line.as_bytes())?;
                }
            }
        })?;
        drop(bar);
        if coalesced > 0 && !self.json {
            let lines = text::count(coalesced, "line");
            output::note(format!("note: {lines} coalesced with a waiting job"));
        }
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
pub(super) const COMMITTED: &str = "the put is committed, but its result was not printed";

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

fn receipt_line(receipt: Receipt, as_json: bool, has_coalescing_key: bool) -> Result<String> {
    Ok(if as_json {
        serde_json::to_string(&json::Receipt::new(receipt, has_coalescing_key))? + "\n"
    } else {
        format!("{}\n", receipt.id)
    })
}

pub(super) const PUT_BEFORE: &str = "note: this was put before, so nothing new was stored";

/// What a put did, unless it simply added a job.
fn remark(receipt: Receipt) -> Option<&'static str> {
    Some(match (receipt.coalesced, receipt.created) {
        (None, true) => return None,
        (None, false) => PUT_BEFORE,
        (Some(_), true) => {
            "note: the waiting job had another schema version, priority, group or ordering key, \
             so it was cancelled and this one takes its place"
        }
        (Some(OnWaiting::Keep), _) => "note: the waiting job was kept, so nothing new was stored",
        (Some(OnWaiting::Update), _) => "note: the waiting job was updated, and keeps its due time",
        (Some(_), _) => "note: the waiting job's content and due time were replaced",
    })
}

pub(super) fn print_receipt(
    receipt: Receipt,
    as_json: bool,
    has_coalescing_key: bool,
) -> Result<()> {
    if let Some(remark) = remark(receipt).filter(|_| !as_json) {
        output::note(remark);
    }
    let line = receipt_line(receipt, as_json, has_coalescing_key)?;
    Output::with(|out| out.bytes(line.as_bytes())).context(COMMITTED)
}
