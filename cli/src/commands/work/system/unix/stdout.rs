//! What is wrong with the worker's standard output, if anything.
//!
//! Commands inherit it and write to it themselves, so the worker sees none of their write errors.
//! Instead it examines the stream, without writing a byte.

use std::fmt;
use std::io::{self, IsTerminal};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{FileType, OFlags, Stat, fcntl_getfl, fstat, fstatvfs};
use rustix::io::{Errno, retry_on_intr};
use rustix::process::{Resource, geteuid, getrlimit};

/// A file system refuses writes while it still reports a little room.
const LAST_BYTES: u64 = 1 << 20;

/// Why no write to standard output can succeed.
pub(crate) enum Fault {
    Closed,
    ReadOnly,
    DiskFull,
    SizeLimit,
    Device(Errno),
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("standard output ")?;
        match self {
            Self::Closed => f.write_str("is closed"),
            Self::ReadOnly => f.write_str("is not open for writing"),
            Self::DiskFull => f.write_str("is a file on a full disk"),
            Self::SizeLimit => f.write_str("is a file that has reached `ulimit -f`"),
            Self::Device(error) => write!(f, "cannot be written: {error}"),
        }
    }
}

pub(crate) fn fault() -> Option<Fault> {
    let stdout = io::stdout();
    if events().intersects(PollFlags::ERR | PollFlags::HUP) {
        return Some(Fault::Closed);
    }
    if fcntl_getfl(&stdout).ok()? & OFlags::RWMODE == OFlags::RDONLY {
        return Some(Fault::ReadOnly);
    }
    let stat = fstat(&stdout).ok()?;
    match FileType::from_raw_mode(stat.st_mode) {
        FileType::RegularFile => file_fault(&stat),
        // A device such as /dev/full refuses even an empty write. A terminal could block on one.
        FileType::CharacterDevice if !stdout.is_terminal() => {
            rustix::io::write(&stdout, &[]).err().map(Fault::Device)
        }
        _ => None,
    }
}

fn file_fault(stat: &Stat) -> Option<Fault> {
    let size_limit = getrlimit(Resource::Fsize).current;
    if size_limit.is_some_and(|limit| stat.st_size.unsigned_abs() >= limit) {
        return Some(Fault::SizeLimit);
    }
    let disk = fstatvfs(io::stdout()).ok()?;
    let free = match geteuid().is_root() {
        true => disk.f_bfree,
        false => disk.f_bavail,
    };
    let has_few_bytes = free.saturating_mul(disk.f_frsize) < LAST_BYTES;
    let has_small_share = free.saturating_mul(100) < disk.f_blocks;
    (has_few_bytes && has_small_share).then_some(Fault::DiskFull)
}

/// How often standard output was full while a command ran.
#[derive(Default)]
pub(crate) struct Congestion {
    samples: u64,
    full: u64,
}

impl Congestion {
    pub(crate) fn sample(&mut self) {
        self.samples += 1;
        self.full += u64::from(events().is_empty());
    }

    pub(crate) fn explains_a_timeout(&self) -> bool {
        2 * self.full > self.samples
    }

    /// On a non-blocking stream, a write that would have to wait fails instead.
    pub(crate) fn explains_a_failure(&self) -> bool {
        let is_non_blocking = |flags: OFlags| flags.contains(OFlags::NONBLOCK);
        self.full > 0 && fcntl_getfl(io::stdout()).is_ok_and(is_non_blocking)
    }
}

fn events() -> PollFlags {
    let stdout = io::stdout();
    let mut streams = [PollFd::new(&stdout, PollFlags::OUT)];
    match retry_on_intr(|| poll(&mut streams, Some(&Timespec::default()))) {
        Ok(_) => streams[0].revents(),
        Err(_) => PollFlags::OUT,
    }
}
