//! Which worker is meant.

use std::fmt;
use std::sync::Arc;

use crate::Result;
use crate::encoding::{Decoder, Encoder};
use crate::job::id::random;

/// Names one [`Worker`](crate::worker::Worker), for its life. It is random, and prints as eight
/// hexadecimal digits.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WorkerId(pub(crate) u32);

impl fmt::Display for WorkerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{:08x}", self.0))
    }
}

impl fmt::Debug for WorkerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// A worker, and where to look for it or for its log.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct WorkerIdentity {
    /// Its id.
    pub id: WorkerId,
    /// The name of its host.
    pub host: Arc<str>,
    /// The id of its process.
    pub pid: u32,
}

impl WorkerIdentity {
    /// For a new worker in this process.
    pub(crate) fn new() -> Result<Self> {
        Ok(Self {
            id: WorkerId(random()? as u32),
            host: gethostname::gethostname().to_string_lossy().into(),
            pid: std::process::id(),
        })
    }

    pub(crate) fn write(&self, out: &mut Vec<u8>) {
        out.u32(self.id.0).u32(self.pid).bytes(&*self.host);
    }

    pub(crate) fn read(input: &mut Decoder<'_>) -> Option<Self> {
        Some(Self {
            id: WorkerId(input.u32()?),
            pid: input.u32()?,
            host: input.text()?.into(),
        })
    }
}
