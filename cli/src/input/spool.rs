//! Parking records on disk, so that a transaction never waits for a pipe.

use std::io::{self, BufReader, BufWriter, Read, Seek, Write};

use anyhow::{Context, Result};
use tempfile::SpooledTempFile;

const IN_MEMORY_BYTES: usize = 1 << 20;

/// Records that are written once and read back in order. Past 1 MiB they move to a file that has no
/// name, and so vanishes with the process.
pub(crate) struct Spool {
    file: BufWriter<SpooledTempFile>,
    len: u64,
}

impl Spool {
    pub(crate) fn new() -> Self {
        Self {
            file: BufWriter::new(SpooledTempFile::new(IN_MEMORY_BYTES)),
            len: 0,
        }
    }

    pub(crate) fn len(&self) -> u64 {
        self.len
    }

    pub(crate) fn push(&mut self, record: &[u8]) -> Result<()> {
        self.len += 1;
        self.file
            .write_all(&record.len().to_ne_bytes())
            .and_then(|()| self.file.write_all(record))
            .with_context(unusable)
    }

    pub(crate) fn replay(self) -> Result<impl Iterator<Item = Result<Vec<u8>>>> {
        let file = self.file.into_inner().map_err(io::Error::from);
        let mut file = BufReader::new(file.with_context(unusable)?);
        file.rewind().with_context(unusable)?;
        Ok((0..self.len).map(move |_| read_record(&mut file).with_context(unusable)))
    }
}

fn read_record(file: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut length = [0; size_of::<usize>()];
    file.read_exact(&mut length)?;
    let mut record = vec![0; usize::from_ne_bytes(length)];
    file.read_exact(&mut record)?;
    Ok(record)
}

fn unusable() -> String {
    format!(
        "cannot keep a temporary file in {:?} (set TMPDIR to a folder with room)",
        std::env::temp_dir()
    )
}
